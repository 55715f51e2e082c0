cdef set _IMMUTABLE
cdef int _DEEPEST

cpdef snapshot(value, int depth=*)
