# The oldest versions that vecenv supports, which are SMAC's and xuance's pins.
pip install -q -c constraints.txt grpcio gymnasium numpy protobuf prometheus-client
# The other end of every connection: a second environment, with the versions of `make test`.
python -m venv "$VIRTUAL_ENV/newest"
"$VIRTUAL_ENV/newest/bin/pip" install -q -c ../../../constraints.txt -e ../../.. \
  grpcio-health-checking grpcio-reflection pytest
