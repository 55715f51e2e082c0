cimport cython

@cython.final
cdef class Delivery:
    cdef readonly list records, ended, faulted
    cdef readonly dict infos, reset_infos
