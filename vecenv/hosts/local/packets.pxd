cimport cython

cdef Py_ssize_t _WORD

@cython.final
cdef class PacketReader:
    cdef bytearray _pending
    @cython.locals(start=Py_ssize_t, first=Py_ssize_t, end=Py_ssize_t, word=cython.ulonglong, tag=int)
    cpdef list feed(self, bytes data)
