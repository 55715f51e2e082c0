pip install -q -c constraints.txt torch==2.13.0
# xuance also declares torchvision, OpenCV and moviepy, which multi-agent training never imports.
pip install -q -c constraints.txt --no-deps xuance
# Its MPE needs a PettingZoo that still has pettingzoo.mpe.
pip install -q -c constraints.txt gymnasium numpy pettingzoo pygame-ce pyglet pyyaml scipy \
  tensorboard tqdm wandb
