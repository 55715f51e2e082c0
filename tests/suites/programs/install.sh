# SUMO and ViZDoom, whose wheels hold the programs. SuperSuit is for the benchmark.
pip install -q -c constraints.txt eclipse-sumo libsumo sumo-rl sumolib traci vizdoom supersuit
