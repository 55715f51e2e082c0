# The last PettingZoo that has waterworld, which needs a pymunk from before 7.
pip install -q -c constraints.txt dm-env magent2 minigrid pettingzoo pymunk scipy
# A gym whose envs have seed(). It caps cloudpickle below what vecenv needs, and runs with any.
pip install -q -c constraints.txt --no-deps gym
# These two ask for pygame, whose files would overwrite those of pygame-ce.
pip install -q -c constraints.txt aenum matplotlib numba pandas shapely svgpath2mpl
pip install -q -c constraints.txt --no-deps mobile-env multigrid
