# The last PettingZoo that has waterworld, which needs a pymunk from before 7.
pip install -q -c constraints.txt magent2 minigrid pettingzoo pymunk scipy
# A gym whose envs have seed(). It caps cloudpickle below what vecenv needs, and runs with any.
pip install -q -c constraints.txt --no-deps gym
