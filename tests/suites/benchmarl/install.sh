# BenchMARL needs an older TorchRL than the torch suite has.
pip install -q -c constraints.txt torch==2.13.0
# It also declares torchvision and av, which it needs only to write videos.
pip install -q -c constraints.txt --no-deps benchmarl
pip install -q -c constraints.txt torchrl hydra-core tqdm
