cimport cython
from vecenv.games.built_in.luck cimport Luck
from vecenv.table.field cimport Field

cdef class Instances:
    cdef Py_ssize_t agents
    cdef Field rewards, _terminated, _truncated, _steps
    cdef long long* steps
    cdef list[Luck] luck
    cdef list[Field] actions
    cdef int begin(self, Py_ssize_t row, Luck luck, bint is_fresh) except -1
    cdef int play(self, Py_ssize_t row, Py_ssize_t position, bint at_limit) except -1
    @cython.final
    cdef int flag(self, Py_ssize_t row, bint terminated, bint truncated) except -1
    @cython.locals(chosen=Field, is_fresh=bint)
    cpdef reset(self, rows, list seeds)
    @cython.locals(chosen=Field)
    cpdef step(self, rows, list actions, long long limit)
