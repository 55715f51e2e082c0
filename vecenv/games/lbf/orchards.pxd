cimport cython
from vecenv.games.built_in.instances cimport Instances
from vecenv.games.built_in.luck cimport Luck
from vecenv.table.field cimport Field

ctypedef long long i64

cdef i64 _NORTH, _SOUTH, _WEST, _EAST, _LOAD, _TRIES

cdef class Orchards(Instances):
    cdef public double penalty
    cdef readonly Field things
    cdef Field _obs, _totals, _bounds, _scratch
    cdef i64 _side, _sight, _foods, _count, _player_width, _top, _left, _bottom, _right
    cdef bint _is_coop, _normalises, _sees_all, _has_time_limit
    cdef i64* _order
    cdef i64* _targets
    cdef i64* _loads
    cdef int begin(self, Py_ssize_t row, Luck luck, bint is_fresh) except -1
    @cython.locals(y=i64, x=i64)
    @cython.final
    cdef _place_players(self, i64* things, Luck luck)
    @cython.locals(y=i64, x=i64, level=i64, total=i64, food=i64, stop=i64, is_taken=bint)
    @cython.final
    cdef i64 _place_foods(self, i64* things, Luck luck) except -1
    @cython.locals(total=i64, rank=i64)
    @cython.final
    cdef i64 _weakest_three(self, i64* things) noexcept
    @cython.locals(is_won=bint)
    cdef int play(self, Py_ssize_t row, Py_ssize_t position, bint at_limit) except -1
    @cython.locals(anyone=bint, claims=i64, to_y=i64, to_x=i64)
    @cython.final
    cdef bint _move(self, i64* things, Field actions, Py_ssize_t position) except -1
    @cython.locals(strength=i64, is_helping=i64, share=double)
    @cython.final
    cdef void _load(self, i64* things, double* rewards, i64 total) noexcept
    @cython.locals(at=i64, start=i64, other=i64)
    @cython.final
    cdef void _observe(self, i64* things, float* obs) noexcept
    @cython.locals(seen=i64)
    @cython.final
    cdef inline i64 _show(
        self, i64* things, i64 thing, float* obs, i64 to, i64 spare, i64 width
    ) noexcept

cdef void _put(i64* things, i64 thing, i64 y, i64 x, i64 level) noexcept
cdef i64 _distance(i64* things, i64 thing, i64 y, i64 x) noexcept
@cython.locals(found=bint)
cdef bint _is_at(i64* things, i64 first, i64 stop, i64 y, i64 x) noexcept
cdef i64 _copy(i64* things, i64 first, i64 stop, float* obs, i64 at) noexcept
