cimport cython
from vecenv.core.named_tuples cimport build
from vecenv.games.common.agent_dicts cimport AgentDicts
from vecenv.games.common.global_state cimport read_state

cdef type Timestep

@cython.final
cdef class Turns:
    cdef AgentDicts _dicts
    cdef list _roster, _gone
    cdef object _env, _state, _state_space, _old
    cdef bint _anyone_left
    cdef Py_ssize_t _mover
    cdef _show(self, list rewards, int moves)
