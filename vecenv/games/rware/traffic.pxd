cimport cython
from vecenv.games.built_in.luck cimport Luck
from vecenv.table.field cimport Field

ctypedef long long i64

cdef int _NOBODY

@cython.final
cdef class Traffic:
    cdef i64 _robots
    cdef Field _by_robot, _by_cell
    cdef i64* starts
    cdef i64* targets
    cdef i64* _goals
    cdef i64* _lengths
    cdef i64* _moves
    cdef i64* _occupants
    cdef i64* _tails
    @cython.locals(member=i64)
    cdef void settle(self, Luck luck, i64 step) noexcept
    @cython.locals(found=bint)
    cdef inline bint _is_crowded(self) noexcept
    @cython.locals(length=i64, other=i64)
    cdef inline void _queue(self, i64 robot, Luck luck, i64 step) noexcept
