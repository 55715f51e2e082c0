cimport cython
from vecenv.table.field cimport build
from vecenv.table.field cimport Field
from vecenv.games.common.agent_dicts cimport AgentDicts

cdef type Timestep

cpdef fetch(env, name, dict info)
cpdef bint is_cut(terminated, truncated) except -1

@cython.final
cdef class Ledger:
    cdef object _env, _old, _state
    cdef AgentDicts _dicts
    cdef bint _masks_as_info, _boxed
    cdef list _open_masks, _everyone
    cdef long long _steps
    cdef Field _numbers
    cdef _write(self, Py_ssize_t row, list values, what)
    @cython.locals(info=dict, alive=object, state=object, masks=object)
    cdef _show(self, obs, bint over, bint cut, given)

cdef _drop_if_none(dict info, name)
