cimport cython
from vecenv.spec.seeding cimport SeedPool

ctypedef unsigned long long u64

cdef u64 _32_BITS, _64_BITS, _FACTOR_HIGH, _FACTOR_LOW

@cython.final
cdef class Luck:
    cdef readonly bint is_seeded
    cdef bint _has_spare
    cdef u64 _high, _low, _step_high, _step_low, _spare
    cpdef double uniform(self) noexcept
    cpdef u64 below(self, u64 count) noexcept
    @cython.locals(place=cython.longlong, mask=cython.longlong, other=cython.longlong)
    cdef void permutation(self, long long count, long long* out) noexcept
    @cython.locals(place=cython.longlong)
    cdef void sample(
        self, long long among, long long count, long long* out, unsigned char* marks
    ) noexcept
    cdef u64 aside(self, u64 key) noexcept
    cdef inline u64 _next_32(self) noexcept
    cdef inline u64 _next_64(self) noexcept
    cdef inline void _advance(self) noexcept
    cdef inline void _set_incremented(self, u64 high, u64 low) noexcept
    @cython.locals(pool=SeedPool)
    cpdef seed(self, seed)

cdef u64 _two_words(SeedPool pool) noexcept
cdef u64 _overflow(u64 a, u64 b) noexcept
