"$VIRTUAL_ENV/newest/bin/pip" install -q -c ../../../constraints.txt -e ../../.. \
  grpcio-health-checking grpcio-reflection pytest
