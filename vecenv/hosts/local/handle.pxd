cimport cython
from vecenv.hosts.local.packets cimport PacketReader

@cython.final
cdef class WorkerHandle:
    cdef readonly set envs
    cdef readonly object outstanding, restarts, fd, tree
    cdef public bint retired, hung_up, given_up
    cdef readonly bytearray unsent
    cdef PacketReader _reader
    cdef long long _answered
    cdef bytes _sent_ahead
    cdef object _config, _last_seen, _deadline, _socket, _pipe, _bell, _status, _resources
    cdef object _missed, _last_mark, _stack, _explained_by
    cdef bint is_here(self) except -1
    @cython.locals(written=Py_ssize_t)
    cpdef send(self, bytes data)
    cpdef list exchange(self)
