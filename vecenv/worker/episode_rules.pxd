cimport cython
from vecenv.table.buffers cimport Buffers, GroupFields
from vecenv.table.field cimport Field
from vecenv.worker.packing cimport RawStep

cdef unsigned char ABSENT, LEFT, DEAD, ALIVE
cdef bytes _BECOMES, _COUNTS, _SHOWN

@cython.final
cdef class EnvProgress:
    cdef Py_ssize_t env
    cdef Field _flags, return_field
    cdef unsigned char* presence
    cdef unsigned char* acting
    cdef unsigned char* played
    cdef double* returns
    cdef long long length, limit, episodes
    cdef dict sums
    cdef object spec, options, seed, timestep
    cdef bint ended

@cython.final
cdef class EpisodeRules:
    cdef Buffers _buffers
    cdef RawStep _raw
    cdef Field _scratch
    cdef unsigned char* _shown
    cdef begin(self, EnvProgress progress, Py_ssize_t row)
    @cython.locals(
        anyone_remains=bint, anyone_truncated=bint, end=bint, cut=bint, is_alive=bint, counts=bint,
        over=bint, becomes=cython.uchar,
        line=Py_ssize_t, reward=double, total=double,
    )
    cdef bint advance(self, EnvProgress progress, Py_ssize_t row) except -1
    @cython.locals(count=Py_ssize_t)
    cdef Py_ssize_t players(self, EnvProgress progress) except -1
    cdef _end(self, EnvProgress progress, Py_ssize_t row, bint cut_short)
    cdef Py_ssize_t hide(self, EnvProgress progress, Py_ssize_t row) except -2

cdef bint _can_act(GroupFields group, Py_ssize_t row, Py_ssize_t member) except -1
