cimport cython

cdef class Tape:
    cdef readonly object env, index, seed, built_with, options, obstacle
    cdef readonly dict attributes
    cdef public bytearray actions
    cdef public object digests
    cdef public list requests
    cdef public long long steps
    cdef readonly long long size_bytes
    cdef public bint ended, is_live
    cpdef add_step(self, bytes actions)
    cpdef add_digest(self, digest)
    cdef bint _has_room(self, long long more_bytes) except -1
