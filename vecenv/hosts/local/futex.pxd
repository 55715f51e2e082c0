cimport cython
from libc.stdint cimport uint32_t

cdef struct BellWords:
    uint32_t count
    uint32_t asleep
    uint32_t wake_at  # the count that a sleeper waits for
    uint32_t cpu  # the waiter's, plus one

@cython.final
cdef class Bell:
    cdef object _memory
    cdef BellWords* _words
    cpdef uint32_t count(self) noexcept
    cpdef void ring(self) noexcept
    cpdef void note_cpu(self) noexcept
    cpdef bint waiter_is_here(self) noexcept
    cpdef double yield_until_ring(self, uint32_t seen, double timeout_s, Bell other) noexcept
    cpdef bint sleep_until_ring(self, uint32_t seen, double timeout_s, uint32_t rings) except -1
