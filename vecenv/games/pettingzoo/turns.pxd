cimport cython
from vecenv.table.field cimport build
from vecenv.games.common.agent_dicts cimport AgentDicts, entry
from vecenv.games.common.global_state cimport GlobalState

cdef type Timestep
cdef double _ROUNDING

@cython.final
cdef class Payments:
    cdef list _roster, _totals, _paid
    cdef bint _keeps_totals, _clears_rewards
    cdef list at_reset(self, totals)
    @cython.locals(before=list, reward=double)
    cdef after_move(self, list rewards, totals)
    cdef on_turn(self, list rewards, totals, Py_ssize_t index)
    @cython.locals(owed=double, reward=double)
    cdef _make_up(self, list rewards, Py_ssize_t index, double total)

cdef double _number(value) except? -1

@cython.final
cdef class Turns:
    cdef AgentDicts _dicts
    cdef GlobalState _state
    cdef Payments _payments
    cdef list _roster, _gone, _opening
    cdef bint _asks_last
    cdef object _env, _old
    cdef Py_ssize_t _mover, _moves, _limit
    cdef _totals(self)
    cdef _ask_last(self, list seen, list rewards, dict infos)
    cdef _show(self, list rewards, totals, int moves)
