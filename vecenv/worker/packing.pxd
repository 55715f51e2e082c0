cimport cython
from vecenv.table.table cimport GroupFields, Table
from vecenv.table.rules cimport Said
from vecenv.table.field cimport Field, values_of
from vecenv.worker.snapshot cimport snapshot

cdef Py_ssize_t WHOLE_ROW
cdef object _NUMPY_BOOL, Timestep

@cython.final
cdef class _Tickets:
    cdef dict objects
    cdef object _numbers
    cdef object ticket_for(self, value)

@cython.final
cdef class _Target:
    cdef object name
    cdef Field field
    cdef list keys
    cdef list[_Target] parts
    cdef bint _is_object
    cdef _Tickets _tickets
    cdef store(self, Py_ssize_t row, Py_ssize_t item, value)
    cdef clear(self, Py_ssize_t row, Py_ssize_t item)

@cython.final
cdef class _GroupTargets:
    cdef GroupFields group
    cdef bint mask_is_in_obs, has_mask_entry, takes_arrays
    cdef object mask_reader
    cdef _Target obs, mask

@cython.final
cdef class Packer:
    cdef dict objects
    cdef Table _table
    cdef Said _said
    cdef Field _rewards, _terminated, _truncated
    cdef list[_GroupTargets] _groups
    cdef bint _one_group, _keeps_survivors
    cdef Field _shared_reward, _shared_flag
    cdef _Target _state
    cdef pack(self, timestep, Py_ssize_t row, Py_ssize_t frame)
    cdef _pack_observations(self, _GroupTargets targets, obs, Py_ssize_t row)
    cdef _pack_masks(self, _GroupTargets targets, masks, Py_ssize_t row)
    @cython.locals(fields=list[Field])
    cdef _pack_branch_masks(self, _GroupTargets targets, masks, obs, Py_ssize_t row)
    cdef object _per_agent(self, values, what)
    cdef _pack_rewards(self, Py_ssize_t row, rewards)
    cdef _pack_flags(self, Field field, Py_ssize_t row, flags, what)

cdef _store(Field field, Py_ssize_t row, Py_ssize_t item, value, what)
cdef _store_for_agent(_Target target, GroupFields group, Py_ssize_t row, Py_ssize_t member, value)
cdef bint _store_each_or_shared(Field each, Py_ssize_t row, Field shared, value, what) except -1
cdef _store_numbers(Field field, Py_ssize_t row, values, what)
cdef Py_ssize_t _length(value) except -2
