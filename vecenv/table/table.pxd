cimport cython
from vecenv.table.field cimport Field, Flat, copy_rows, new_longs

@cython.final
cdef class GroupFields:
    cdef readonly object layout, agents
    cdef readonly Py_ssize_t size, num_actions
    cdef readonly list[Field] obs, actions, branch_masks
    cdef readonly Field masks
    cdef list _idle_masks
    cdef Py_ssize_t _idle_column
    cdef long long* indices
    cdef leave_only_idle_action(self, Py_ssize_t frame, Py_ssize_t member)

@cython.final
cdef class Table:
    cdef readonly object layout, targets, finished
    cdef readonly Py_ssize_t num_rows, num_agents
    cdef readonly list[Field] frames, final, results, record, actions
    cdef readonly Field alive, acting, in_episode, rewards, terminated, truncated, done
    cdef readonly Field lengths, players, outcomes, returns, figures, reported
    cdef readonly list[GroupFields] groups
    cpdef targets_of(self, rows)
    cpdef copy_out(self, list frame, list results, places, rows)
    cpdef clear_results(self, Py_ssize_t row)
    cpdef keep_as_final(self, Py_ssize_t row, Py_ssize_t frame)
    cdef show_final(self, Py_ssize_t frame, Py_ssize_t row)
    cdef clear_acting(self, Py_ssize_t frame)

cpdef pick(column, rows)
