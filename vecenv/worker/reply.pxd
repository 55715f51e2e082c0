cimport cython

@cython.final
cdef class Reply:
    cdef readonly tuple env_ids
    cdef readonly dict failures, episodes, infos, reset_infos, specs, values, logs, objects
    cpdef tuple news(self)
    cpdef bint is_ordinary(self) except -1
