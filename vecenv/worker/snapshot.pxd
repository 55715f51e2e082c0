cdef set _IMMUTABLE
cdef int _DEEPEST

cpdef snapshot(value, bint is_info=*, int depth=*)
