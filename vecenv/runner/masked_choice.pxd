cimport cython
from vecenv.table.field cimport Field

@cython.locals(envs=Py_ssize_t, agents=Py_ssize_t, width=Py_ssize_t, best=Py_ssize_t, top=double)
cpdef choose_masked(masks, long long start, rng)
