cimport cython

@cython.final
cdef class Waiter:
    cdef readonly object bell
    cdef object _other
    cdef bint _may_yield, _expects_ring
    cdef double _credit_s, _last_wait_ended
    @cython.locals(began=double, ended=double, lost_s=double, credit_s=double, rung=bint)
    cpdef bint wait(self, seen, double timeout_s, bint core_is_free, rings) except -1
