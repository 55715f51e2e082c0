pip install -q -c constraints.txt torch==2.13.0  # for the engines' tensors
pip install -q -c constraints.txt jaxmarl pgx
