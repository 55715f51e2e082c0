cimport cython
from vecenv.table.field cimport Field, Flat, copy_rows, copy_run, new_longs

@cython.final
cdef class GroupFields:
    cdef readonly object layout, agents
    cdef readonly Py_ssize_t size, num_actions
    cdef readonly list[Field] obs, actions, branch_masks
    cdef readonly Field masks
    cdef list _idle_masks
    cdef long long* indices
    @cython.locals(field=Field)
    cdef leave_only_idle_action(self, items, Py_ssize_t count)

@cython.final
cdef class Table:
    cdef readonly object layout, targets, finished, shelf
    cdef readonly Py_ssize_t num_rows, num_agents
    cdef readonly list[Field] frames, final, results, record, actions
    cdef readonly Field alive, acting, in_episode, rewards, terminated, truncated, done
    cdef readonly Field lengths, absent, outcomes, returns, figures, reported
    cdef readonly list[GroupFields] groups
    cpdef targets_of(self, rows)
    cpdef clear_results(self, Py_ssize_t row)
    cpdef keep_as_final(self, Py_ssize_t row, Py_ssize_t frame)
    cdef show_final(self, Py_ssize_t frame, Py_ssize_t row)
    cdef clear_acting(self, Py_ssize_t frame)

@cython.final
cdef class Outlet:
    cdef Table _table
    cdef object _places
    cdef list _frame, _results, _final
    @cython.locals(are_given=bint)
    cpdef open(self, tuple sections, rows, places)
    cpdef close(self)
    cpdef copy(self, rows, bint are_whole=*)
    cpdef copy_final(self, rows)

cpdef pick(column, rows)
