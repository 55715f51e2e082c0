# Trainers built on torch. It goes first, so that no other package chooses its version.
pip install -q -c constraints.txt torch==2.13.0
pip install -q -c constraints.txt stable-baselines3 sb3-contrib skrl torchrl mpe2 pettingzoo \
  pygame-ce matplotlib
