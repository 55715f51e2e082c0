# pogema pins Gymnasium 0.28.1, and this PettingZoo is the last that allows it.
pip install -q -c constraints.txt omegaconf pettingzoo pogema
# What CleanRL and nmmo pin. A test puts this folder first on the path.
pip install -q --no-deps --target "$VIRTUAL_ENV/gymnasium-0.29" gymnasium==0.29.1
