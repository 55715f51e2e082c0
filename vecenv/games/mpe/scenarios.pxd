cimport cython
from vecenv.games.built_in.luck cimport Luck
from vecenv.games.mpe.maths cimport exp
from vecenv.games.mpe.world cimport World

cdef Py_ssize_t _draw_landmark(World world, Luck luck) except -1
cdef void _note_colour(
    World world, Py_ssize_t at, Py_ssize_t width, Py_ssize_t bright, double high, double low
) noexcept
cdef Py_ssize_t _goal(World world, Py_ssize_t note) noexcept
cdef void _note_place(World world, Py_ssize_t at, Py_ssize_t body) noexcept
cdef double _straying(World world, Py_ssize_t agent) noexcept
@cython.locals(count=Py_ssize_t)
cdef Py_ssize_t _touches(World world, Py_ssize_t body, Py_ssize_t first, Py_ssize_t stop) noexcept

cdef class Simple(World):
    cdef score(self, double* rewards)

cdef class Spread(World):
    cdef double _local_ratio
    cdef score(self, double* rewards)

cdef class Adversary(World):
    cdef choose_goals(self, Luck luck)
    cdef take_notes(self)
    cdef score(self, double* rewards)

cdef class Push(World):
    cdef choose_goals(self, Luck luck)
    cdef take_notes(self)
    cdef score(self, double* rewards)

cdef class Crypto(World):
    cdef choose_goals(self, Luck luck)
    @cython.locals(spoke=bint)
    cdef double _error(self, Py_ssize_t agent) noexcept
    cdef score(self, double* rewards)

cdef class Reference(World):
    cdef double _local_ratio
    cdef choose_goals(self, Luck luck)
    cdef score(self, double* rewards)

cdef class SpeakerListener(World):
    cdef choose_goals(self, Luck luck)
    cdef score(self, double* rewards)

cdef class Tag(World):
    cdef Py_ssize_t _hunters
    @cython.locals(catches=Py_ssize_t)
    cdef score(self, double* rewards)

cdef class WorldComm(World):
    cdef Py_ssize_t _hunters, _forests, _first_food, _first_forest, _sight_at
    @cython.locals(sees=bint, inside=int)
    cdef take_notes(self)
    @cython.locals(together=bint, hidden=bint, first=bint, second=bint)
    @cython.final
    cdef inline bint _in_sight(self, Py_ssize_t agent, Py_ssize_t other) noexcept
    @cython.locals(catches=Py_ssize_t)
    cdef score(self, double* rewards)
