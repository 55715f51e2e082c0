cimport cython

cdef long long _SEEDS, _FIRST, _SECOND, _UNDO_FIRST, _UNDO_SECOND

@cython.locals(ahead=cython.longlong)
cpdef episode_seed(seed, later)
cdef long long _shuffle(long long value, long long first, long long second) except -1
