cimport cython

@cython.final
cdef class ActionSplitter:
    cdef object _reader, _layout
    cdef tuple _row_shape

cdef _checked(value, tuple expected, tuple path)
