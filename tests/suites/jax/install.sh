pip install -q -c constraints.txt jaxmarl pgx
