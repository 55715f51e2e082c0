cimport cython
from vecenv.table.field cimport Field

# Many are kept, and the collector would visit them all. None can be part of a cycle.
@cython.no_gc
cdef class Tape:
    cdef readonly object env, index, seed, options, obstacle
    cdef public object built_with
    cdef public dict attributes
    cdef bytearray _played
    cdef Py_ssize_t _used
    cdef readonly Py_ssize_t step_bytes
    cdef public list requests
    cdef readonly long long steps
    cdef readonly long long size_bytes
    cdef public long long held_bytes, counted_bytes
    cdef public long long serial
    cdef public bint ended, is_live
    @cython.locals(start=Py_ssize_t, field=Field)
    cpdef add_step(self, list actions, Py_ssize_t row)
    @cython.locals(place=int)
    cpdef add_digest(self, unsigned long long digest)
    cdef bint _has_room(self, long long more_bytes) except -1
