pip install -q -c constraints.txt torch==2.13.0
# DI-engine caps setuptools below what torch needs, so its other dependencies are named here.
pip install -q -c constraints.txt --no-deps DI-engine
pip install -q -c constraints.txt DI-toolkit DI-treetensor URLObject easydict einops enum-tools \
  flask gym gymnasium hickle matplotlib mpire numpy pynng pyyaml redis requests responses sniffio \
  tabulate tensorboardX trueskill wandb werkzeug yapf
