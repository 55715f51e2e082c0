cimport cython
from vecenv.games.built_in.instances cimport Instances
from vecenv.games.built_in.luck cimport Luck
from vecenv.games.rware.traffic cimport Traffic
from vecenv.table.field cimport Field

ctypedef long long i64
ctypedef unsigned char u8

cdef int _FORWARD, _LEFT, _RIGHT, _TOGGLE, _SHELF, _WANTED, _ROBOT, _HEADING_SHIFT
cdef int _CELL, _HEADING, _LOAD, _OWED, _RECORD

cdef class Floors(Instances):
    cdef public i64 patience
    cdef i64 _sight, _requests, _border, _width, _area, _shelves, _goal_count
    cdef bint _shares, _has_stages
    cdef Field _obs, _floors, _robots, _idle_steps, _places, _standing, _looks, _scratch, _marks
    cdef Field _inside, _goals, _new_floor, _new_shelves, _rack_at, _ahead, _signs, _turns
    cdef Traffic _traffic
    cdef int begin(self, Py_ssize_t row, Luck luck, bint is_fresh) except -1
    @cython.locals(cell=i64, is_loaded=bint, is_barred=bint, goes=i64)
    cdef int play(self, Py_ssize_t row, Py_ssize_t position, bint at_limit) except -1
    @cython.locals(robot=i64)
    @cython.final
    cdef i64 _robot_at(self, i64* robots, i64 cell) noexcept
    @cython.locals(turn=i64)
    @cython.final
    cdef int _drive(
        self, Py_ssize_t row, u8* floor, i64* robots, Field actions, Py_ssize_t position
    ) except -1
    @cython.final
    cdef int _toggle(self, Py_ssize_t row, u8* floor, i64* robots, i64 robot) except -1
    @cython.locals(passed=i64, shelf=i64)
    @cython.final
    cdef int _deliver(self, Py_ssize_t row, u8* floor, i64* robots, i64 goal) except -1
    @cython.locals(at=i64)
    @cython.final
    cdef int _observe(self, u8* floor, i64* robots, float* obs) except -1
    @cython.locals(a=float, b=float, c=float, d=float, e=float, f=float, g=float)
    @cython.final
    cdef inline void _report(self, float* obs, i64 at, float* looks, i64 look) noexcept
