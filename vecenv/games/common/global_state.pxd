cimport cython

@cython.final
cdef class GlobalState:
    cdef object _method, _given, _last_good
    cpdef read(self, bint is_last)
