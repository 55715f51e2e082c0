cimport cython

cdef type _ARRAY

cpdef bint _share_a_buffer(state, before) except -1

@cython.final
cdef class GlobalState:
    cdef object _method, _unchecked_space, _given, _last_good
    cdef bint _reuses
    cpdef read(self, bint is_last)
