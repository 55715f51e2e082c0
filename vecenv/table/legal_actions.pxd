cimport cython
from vecenv.table.buffers cimport Buffers, GroupFields
from vecenv.table.field cimport Field, is_run

@cython.final
cdef class _ActionLeaf:
    cdef GroupFields group
    cdef object leaf, idle
    cdef Field target, staged, _bounds
    cdef Py_ssize_t width
    cdef bint is_choice, is_float
    cdef long long* starts
    cdef long long* counts

@cython.final
cdef class ActionStore:
    cdef Buffers _buffers
    cdef Field _shown_slots, _own_counts
    cdef bint _check_masks
    cdef object _clip_to
    cdef list[_ActionLeaf] _leaves
    cpdef write(self, list arrays, tuple envs)
    cdef Py_ssize_t _shown_row(self, Py_ssize_t env) except -1
    cdef _stage_slowly(self, _ActionLeaf leaf, values, tuple envs)
    cdef _check_own(
        self, _ActionLeaf leaf, values, Py_ssize_t position, Py_ssize_t env, Py_ssize_t member
    )
    @cython.locals(masked=bint)
    cdef _check(self, _ActionLeaf leaf, values, Py_ssize_t position, Py_ssize_t env)

cdef _is_masked(_ActionLeaf leaf, row, member)
cdef _refusal(_ActionLeaf leaf, actions, env, member, problem)
