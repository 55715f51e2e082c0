# The games' own clients, to play against the mock servers. Neither game is installed.
pip install -q -c constraints.txt "ray[rllib]" grpcio malmoenv
