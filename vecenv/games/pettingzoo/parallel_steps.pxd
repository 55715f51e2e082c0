cimport cython
from vecenv.table.field cimport build
from vecenv.games.common.agent_dicts cimport AgentDicts, entry
from vecenv.games.common.global_state cimport GlobalState

cdef type Timestep

@cython.final
cdef class ParallelSteps:
    cdef AgentDicts _dicts
    cdef list _roster, _present
    cdef GlobalState _state
    @cython.locals(
        all_listed=bint, end=bint, cut=bint, is_listed=bint, flagged=bint, late=bint, is_last=bint
    )
    cpdef read(self, listed, result)
