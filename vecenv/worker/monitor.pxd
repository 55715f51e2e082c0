cimport cython
from vecenv.table.field cimport Field

cdef long long MARK_STRIDE

@cython.final
cdef class GameMonitor:
    cdef public dict failures, logs
    cdef set _notified
    cdef readonly object config
    cdef readonly dict supervised
    cdef Field _mark_field
    cdef long long* _mark
    cdef double _entered_at
    cdef object _on_change, _registering, _watching, _watched, _news
    cpdef void mark(self, long long env, int phase) noexcept
    cpdef enter(self, long long env, int phase)
