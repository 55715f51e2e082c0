cimport cython
from vecenv.table.field cimport Field

@cython.final
cdef class GroupFields:
    cdef readonly object layout
    cdef readonly Py_ssize_t size, num_actions
    cdef readonly list[Field] obs, actions, branch_masks
    cdef list _idle_masks
    cdef readonly Field masks
    cdef Field _indices
    cdef Py_ssize_t _idle_column
    cdef long long* indices
    cdef leave_only_idle_action(self, Py_ssize_t row, Py_ssize_t member)

@cython.final
cdef class Buffers:
    cdef readonly object layout
    cdef readonly Py_ssize_t num_envs, num_agents
    cdef readonly list[Field] frames, final, results, actions
    cdef readonly Field alive, acting, in_episode, rewards, terminated, truncated, done
    cdef readonly list[GroupFields] groups
    cdef Field _targets
    cdef unsigned char* target_slots
    cdef Py_ssize_t row_of(self, Py_ssize_t env, Py_ssize_t slot) except -1
    cpdef Py_ssize_t target_row(self, Py_ssize_t env) except -1
    cpdef tuple target_rows(self, tuple envs)
    cpdef clear_results(self, Py_ssize_t env)
    cdef keep_as_final(self, Py_ssize_t env, Py_ssize_t row)
    cdef clear_acting(self, Py_ssize_t row)

cpdef copy_frame(list[Field] target, Py_ssize_t row, list[Field] source, Py_ssize_t source_row)
