cimport cython
from vecenv.hosts.local.waiter cimport Waiter

@cython.final
cdef class FutexChannel:
    cdef object _pipe, _bell, _runners, _poller, _home, _current_cpu
    cdef Waiter _waiter
    cdef bytes _early
    cdef bytes _read_or_wait(self, seen)
