pip install -q -c constraints.txt ray mpe2
