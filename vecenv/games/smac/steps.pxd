cimport cython
from vecenv.table.field cimport Field
from vecenv.table.field cimport build
from vecenv.games.common.global_state cimport GlobalState

cdef type Timestep

@cython.final
cdef class MaskReader:
    cdef Field _masks, _alive
    cdef Py_ssize_t _agents, _actions
    cpdef tuple read(self, given)

cdef class SmacSteps:
    cdef readonly object env, limit, state_space
    cdef readonly MaskReader masks
    cdef readonly GlobalState global_state
    cdef public long long steps
