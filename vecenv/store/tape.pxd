cimport cython
from vecenv.table.field cimport Field

cdef long long _MOST_STEPS, _MOST_BYTES, _TAPE_BYTES

@cython.final
cdef class Tape:
    cdef readonly object env, index, seed, obstacle
    cdef public object built_with
    cdef public object options
    cdef public dict attributes
    cdef bytearray _played
    cdef Py_ssize_t _used
    cdef readonly Py_ssize_t step_bytes
    cdef list _requests
    cdef readonly long long steps
    cdef readonly long long size_bytes
    cdef public long long held_bytes, serial
    cdef public bint ended, is_live
    cpdef reserve(self, Py_ssize_t more_bytes)
    @cython.locals(start=Py_ssize_t, field=Field)
    cpdef add_step(self, list actions, Py_ssize_t row)
    @cython.locals(place=int)
    cpdef add_digest(self, unsigned long long digest)
    cdef bint _has_room(self, long long more_bytes) except -1
