cimport cython
from libc.stdint cimport uint32_t, uint64_t

cdef struct BellWords:
    uint32_t count
    uint32_t asleep
    uint64_t rung_at_ns

@cython.final
cdef class Bell:
    cdef object _memory
    cdef BellWords* _words
    cpdef uint32_t count(self) noexcept
    cpdef void ring(self) noexcept
    cpdef double since_ring_s(self) noexcept
    cpdef bint yield_until_ring(self, uint32_t seen, double timeout_s) noexcept
    cpdef bint sleep_until_ring(self, uint32_t seen, double timeout_s) except -1
