cimport cython
from vecenv.table.field cimport build
from vecenv.table.field cimport Field
from vecenv.games.common.agent_dicts cimport AgentDicts

cdef type Timestep

cpdef fetch(env, name, dict info)
cpdef bint is_cut(terminated, truncated) except -1

@cython.final
cdef class Ledger:
    cdef object _env, _old, _state, _everyone
    cdef AgentDicts _dicts
    cdef bint _masks_as_info, _boxed
    cdef list _open_masks, _values, _seen, _masks
    cdef long long _steps
    cdef Field _numbers
    cdef list _write(self, Py_ssize_t row, by_agent, what)
    @cython.locals(info=dict, alive=object, state=object, masks=object)
    cdef _show(self, obs, bint over, bint cut, given)

@cython.final
cdef class LedgerReader:
    cdef tuple _agents
    cdef dict _nobody, _everyone
    cpdef tuple results(self, ledgers)
    cpdef list infos(self, ledgers, list masks, list states)
    cdef dict _numbers(self, Field ledgers, Py_ssize_t env, Py_ssize_t row)
    @cython.locals(by_agent=dict, first=bint)
    cdef dict _flags(self, Field ledgers, Py_ssize_t env, Py_ssize_t row)

cdef _drop_if_none(dict info, name)
