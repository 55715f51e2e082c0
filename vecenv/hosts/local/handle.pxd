cimport cython
from vecenv.hosts.local.packets cimport PacketReader

@cython.final
cdef class WorkerHandle:
    cdef public object rows, outstanding, restarts, named, fd, tree
    cdef public bint retired, hung_up, given_up
    cdef bint _has_killed
    cdef public bytearray unsent
    cdef object _settings, _socket, _status, _pipe, _bell, _resources
    cdef object _last_seen, _deadline, _missed, _last_mark, _stack, _explained_by
    cdef PacketReader _reader
    cdef long long _answered
    cdef list _ahead
