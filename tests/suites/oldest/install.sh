# The oldest versions that vecenv supports, which are SMAC's, xuance's and pogema's pins.
pip install -q -c constraints.txt grpcio gymnasium numpy protobuf prometheus-client
# Games from before Gymnasium. This PettingZoo declares Python 3.10 as its newest, but runs on later.
pip install -q -c constraints.txt --ignore-requires-python gym pettingzoo pygame-ce rlcard
# The other end of every connection: a second environment, with the versions of `make test`.
python -m venv "$VIRTUAL_ENV/newest"
