cimport cython
from vecenv.table.field cimport build
from vecenv.games.common.global_state cimport GlobalState

cdef type Timestep

cdef class GymnasiumSteps:
    cdef public object env, old, mask_method
    cdef public GlobalState global_state
    cdef public bint has_masks, has_state
    cdef tuple _play(self, action)
    cdef _masks(self, info)

cdef class SingleAgentSteps(GymnasiumSteps):
    @cython.locals(ends=bint, cut=bint)
    cdef _show(self, tuple result)

cdef class TupleSteps(GymnasiumSteps):
    cdef public list idle_actions
    cdef public object own_limit, pack
    cdef public bint may_be_one_agent
    cdef long long _steps
