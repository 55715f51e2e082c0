# Runs in this folder with the peers' environment active. All runners share its numpy and games.
# What one peer needs in another version goes in a folder of its own, which only that peer sees.
pip install -q -c constraints.txt pip numpy
pip install -q -c constraints.txt torch==2.13.0
pip install -q -c constraints.txt gym gymnasium lazy-loader mpe2 pettingzoo psutil pyglet pyyaml \
  scipy supersuit tensorboard torchrl tqdm wandb accelerate pydantic

own=$VIRTUAL_ENV/own
rm -rf "$own"
pip install -q --no-deps --target "$own/gymnasium" gymnasium==1.4.0
# These two also declare packages for training, such as JAX, that their vector envs never import.
pip install -q --no-deps --target "$own/xuance" xuance==1.4.4
pip install -q --no-deps --target "$own/agilerl" agilerl==2.58.0 tensordict==0.13.0
python unpack_pufferlib.py "$own/pufferlib"
