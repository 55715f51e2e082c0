cimport cython

cdef unsigned long long _SEEDS

@cython.locals(place=cython.ulonglong)
cpdef object episode_seed(seed, long long later)
cdef unsigned long long _shuffle(
    unsigned long long value, unsigned long long first, unsigned long long second
) except? 0
