cimport cython
from vecenv.table.field cimport Field, Flat, copy_rows, is_run, new_longs
from vecenv.table.table cimport GroupFields, Table

cdef int ABSENT, LEFT, DEAD, ALIVE, UNSAID, GOES_ON, OVER
cdef bytes _BECOMES, _COUNTS, _SHOWN

@cython.final
cdef class Said:
    cdef readonly object rewards, terminated, truncated, done, keeps_survivors
    cdef readonly list[Field] fields
    cdef note(self, Py_ssize_t row, done, bint keeps_survivors)
    cpdef clear(self, rows)

@cython.final
cdef class Rules:
    cdef readonly object lengths, limits, ended, acting
    cdef readonly dict stuck
    cdef readonly list not_finite
    cdef Table _table
    cdef Said _said
    cdef object _episodes, _presence, _played, _shown, _returns
    cpdef begin(self, rows)
    cpdef tuple split(self, rows)
    @cython.locals(
        anyone_remains=bint, anyone_truncated=bint, is_over=bint, has_ended=bint, is_alive=bint,
        end=bint, cut=bint, counts=bint, line=int, becomes=int,
    )
    cpdef advance(self, rows)
    cdef _end(self, Py_ssize_t row, Py_ssize_t frame, bint cut_short)
    cdef _hide(self, GroupFields group, rows)
    cpdef Py_ssize_t record(self, rows, bint resets) except -1
