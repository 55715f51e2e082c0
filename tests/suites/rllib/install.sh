pip install -q -c constraints.txt torch==2.13.0
pip install -q -c constraints.txt "ray[rllib]" mpe2
