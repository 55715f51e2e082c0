cimport cython

cdef Py_ssize_t ALIVE, ACTING

@cython.final
cdef class FieldReader:
    cdef readonly object layout, padding, plain
    cdef readonly dict groups
    cdef dict _places, _nest_obs
    cdef object _nest_state, _state_places
    cpdef obs(self, list frame, name)
    cpdef avail(self, list frame, name)
    cpdef state(self, list frame)
