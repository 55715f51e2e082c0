cimport cython
from vecenv.runner.states cimport EnvStates
from vecenv.table.field cimport build, is_run, take_rows
from vecenv.table.kernels cimport is_ascending
from vecenv.table.table cimport Table, pick

@cython.final
cdef class Presenter:
    cdef public object latest
    cdef public long long version
    cdef object _envs, _reader, _objects, _blocks, _rows_of
    cdef bint _has_tickets
    cdef EnvStates _states
    cdef Table _table
    cdef dict _filling, _unclaimed
    cdef _hand_over(self, ids)
    cdef _count_episodes(self, ids)
