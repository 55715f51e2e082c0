cimport cython

cdef long long _SEEDS, _FIRST, _SECOND, _UNDO_FIRST, _UNDO_SECOND

ctypedef unsigned long long u64

cdef u64 _32_BITS, _POOL_START, _POOL_FACTOR, _STATE_START, _STATE_FACTOR, _MIX_OWN, _MIX_OTHER

@cython.final
cdef class SeedPool:
    cdef u64[4] _pool
    cdef u64 _key, _factor, _given
    @cython.locals(place=int, source=int)
    cdef fill(self, entropy)
    @cython.locals(place=int)
    cdef void add(self, u64 word) noexcept
    cdef u64 next_word(self) noexcept
    cdef inline u64 _hash(self, u64 word) noexcept
    cdef inline void _mix(self, int place, u64 word) noexcept

@cython.locals(pool=SeedPool)
cdef _derive(entropy, tuple key)

@cython.locals(ahead=cython.longlong)
cpdef episode_seed(seed, later)
cdef long long _shuffle(long long value, long long first, long long second) except -1
