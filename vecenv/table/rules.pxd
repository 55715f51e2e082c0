cimport cython
from vecenv.table.field cimport Field, Flat, copy_rows, copy_run, is_run, new_longs
from vecenv.table.table cimport GroupFields, Outlet, Table

cdef int ABSENT, LEFT, DEAD, ALIVE, UNSAID, GOES_ON, OVER
cdef unsigned char IN_EPISODE, COUNTS, SHOWN, TERMINATED, TRUNCATED, SHOWN_ALIVE, MAY_ACT
cdef object _VERDICTS

@cython.final
cdef class Said:
    cdef readonly object rewards, terminated, truncated, done, keeps_survivors
    cdef readonly list[Field] fields
    cdef public list frame
    cdef public Py_ssize_t first
    cdef note(self, Py_ssize_t row, done, bint keeps_survivors)
    cpdef clear(self, rows)

@cython.final
cdef class Rules:
    cdef readonly object lengths, limits, ended, acting
    cdef readonly dict stuck
    cdef readonly list not_finite
    cdef Table _table
    cdef Said _said
    cdef object _episodes, _verdicts, _played, _returns, _ending, _hidden, _idle
    cdef Outlet _outlet
    cdef Py_ssize_t _tile
    @cython.locals(is_alive=bint, are_whole=bint)
    cpdef begin(self, rows)
    cpdef tuple split(self, rows)
    @cython.locals(count=Py_ssize_t, start=Py_ssize_t, are_whole=bint)
    cpdef advance(self, rows)
    cdef _fetch(self, rows, frames, bint are_whole)
    @cython.locals(size=Py_ssize_t, place=Py_ssize_t, said=int)
    cdef _judge(self, rows, frames, bint are_whole)
    @cython.locals(anyone=int, is_over=bint, has_ended=bint)
    cdef Py_ssize_t _find_ends(self, rows, frames, Py_ssize_t count) except -1
    @cython.locals(verdict=int)
    cdef _end(self, Py_ssize_t row, Py_ssize_t frame, bint cut_short)
    @cython.locals(size=Py_ssize_t, place=Py_ssize_t, at=Py_ssize_t, reward=double)
    cdef _write_results(self, rows, bint are_whole)
    @cython.locals(size=Py_ssize_t, place=Py_ssize_t, acts=cython.uchar)
    cdef _show(self, rows, frames, bint are_whole)
    @cython.locals(
        size=Py_ssize_t, place=Py_ssize_t, acts=int, num_hidden=Py_ssize_t, num_idle=Py_ssize_t,
        column=Py_ssize_t, field=Field,
    )
    cdef _hide(self, GroupFields group, rows, frames, bint are_whole)
    cpdef Py_ssize_t record(self, rows, bint resets) except -1

cdef void _copy_bit(
    unsigned char* flags, Py_ssize_t to, unsigned char* verdicts, Py_ssize_t start, Py_ssize_t size,
    unsigned char bit
) noexcept
