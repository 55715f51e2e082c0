cimport cython
from vecenv.supervisor.interrupts cimport Hold, process_id
from vecenv.runner.scheduler cimport Scheduler

@cython.final
cdef class CallGuard:
    cdef public object unfinished
    cdef int depth
    cdef Scheduler _scheduler
    cdef object _backend, _owner
    cpdef settle(self)

@cython.final
cdef class _Call:
    cdef CallGuard _guard
    cdef Hold _hold
