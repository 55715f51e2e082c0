cimport cython
from vecenv.core.named_tuples cimport build
from vecenv.games.common.agent_dicts cimport AgentDicts, entry
from vecenv.games.common.global_state cimport read_state

cdef type Timestep

@cython.final
cdef class ParallelSteps:
    cdef AgentDicts _dicts
    cdef list _roster, _present
    cdef object _state, _state_space
    cdef bint _anyone_left
    @cython.locals(all_listed=bint, end=bint, cut=bint, is_listed=bint, flagged=bint, late=bint)
    cpdef read(self, listed, result)
