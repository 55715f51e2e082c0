pip install -q -c constraints.txt torch==2.13.0
# AgileRL also declares JAX, cloud clients and games, which multi-agent training never imports.
pip install -q -c constraints.txt --no-deps agilerl agilerl-arena
# It needs peft without declaring it. mpe2 is for the comparison with its own vector env.
pip install -q -c constraints.txt --no-warn-conflicts accelerate dill fastrand flatten-dict h5py \
  lazy-loader minari mpe2 pandas peft pettingzoo pydantic rich tabulate tensordict termcolor wandb
