cimport cython

@cython.final
cdef class PacketReader:
    cdef bytearray _pending
    @cython.locals(start=Py_ssize_t, length=Py_ssize_t)
    cpdef list feed(self, bytes data)
