pip install -q -c constraints.txt 'ray[tune]' mpe2
