cimport cython

ctypedef unsigned long long u64

cdef u64 _32_BITS, _64_BITS, _FACTOR_HIGH, _FACTOR_LOW
cdef u64 _POOL_START, _POOL_FACTOR, _STATE_START, _STATE_FACTOR, _MIX_OWN, _MIX_OTHER

@cython.final
cdef class Luck:
    cdef readonly bint is_seeded
    cdef bint _has_spare
    cdef u64 _high, _low, _step_high, _step_low, _spare, _key, _key_factor
    cdef u64[4] _pool
    cpdef double uniform(self) noexcept
    cpdef u64 below(self, u64 count) noexcept
    cdef u64 _next_32(self) noexcept
    cdef u64 _next_64(self) noexcept
    cdef void _advance(self) noexcept
    cdef void _set_incremented(self, u64 high, u64 low) noexcept
    @cython.locals(place=int, source=int)
    cpdef seed(self, seed)
    cdef u64 _hash(self, u64 word) noexcept
    cdef void _mix(self, int place, u64 word) noexcept
    cdef u64 _from_pool(self, int place) noexcept

cdef u64 _overflow(u64 a, u64 b) noexcept
