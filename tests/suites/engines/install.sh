# Batched engines. torch goes first, so that VMAS does not choose its version.
pip install -q -c constraints.txt torch==2.13.0
pip install -q -c constraints.txt vmas envpool ale-py
