cimport cython
from vecenv.table.field cimport Field
from vecenv.games.built_in.instances cimport Instances
from vecenv.games.built_in.luck cimport Luck
from vecenv.games.mpe.maths cimport exp, log1p, sqrt

cdef int _MOVES
cdef double _STEP_S, _KEPT_SPEED, _STIFFNESS, _SOFTNESS, _OUT_OF_REACH

cdef class World:
    cdef readonly list bodies
    cdef public list placed
    cdef readonly Py_ssize_t agents, count, words, width
    cdef readonly Py_ssize_t places_at, speeds_at, messages_at, notes_at
    cdef Py_ssize_t _pair_count
    cdef Field _traits, _pair_field, _force_field, _rounded
    cdef double* row
    cdef double* sizes
    cdef double* _thrusts
    cdef double* _top_speeds
    cdef double* _moves
    cdef double* _speaks
    cdef double* _forces
    cdef score(self, double* rewards)
    cdef choose_goals(self, Luck luck)
    cdef take_notes(self)
    @cython.final
    cdef inline double distance_squared(self, Py_ssize_t a, Py_ssize_t b) noexcept
    @cython.final
    cdef inline double distance(self, Py_ssize_t a, Py_ssize_t b) noexcept
    @cython.final
    cdef inline bint touch(self, Py_ssize_t a, Py_ssize_t b) noexcept
    @cython.final
    cdef double nearest(self, Py_ssize_t body, Py_ssize_t first, Py_ssize_t stop) noexcept
    @cython.final
    @cython.locals(move=cython.longlong)
    cdef inline void _choose(self, Py_ssize_t agent, long long action) noexcept
    @cython.final
    cdef _steer(self, Py_ssize_t agent, float* action, Py_ssize_t at)
    @cython.final
    cdef int _collide(self) except -1
    @cython.final
    @cython.locals(length=double)
    cdef void _move(self) noexcept

@cython.final
cdef class _Group:
    cdef Py_ssize_t size, obs_width, action_width
    cdef Field obs, _table
    cdef long long* indices
    cdef long long* state_at

cdef class Worlds(Instances):
    cdef readonly World world
    cdef readonly Field rows
    cdef Field _terms, _state, _placed, _spreads
    cdef Py_ssize_t _pair_count, _term_count
    cdef bint _obs_is_state
    cdef list[_Group] _groups
    cpdef select(self, Py_ssize_t row)
    @cython.locals(draw=Py_ssize_t)
    cdef int begin(self, Py_ssize_t row, Luck luck, bint is_fresh) except -1
    cpdef step(self, rows, list actions, long long limit)
    cdef int play(self, Py_ssize_t row, Py_ssize_t position, bint at_limit) except -1
    @cython.final
    cdef _observe(self, Py_ssize_t row)
