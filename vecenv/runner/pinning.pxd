cimport cython

cdef int SLOTS_PER_ENV, WORKING_SLOTS

@cython.final
cdef class PinnedSlots:
    cdef list _lent
    cdef public int pinned_by_fork
    cdef object __weakref__
    @cython.locals(bits=int, loan=tuple)
    cpdef int bits(self) except -1
    cdef bint can_pin(self, int slot) except -1
    cdef pin(self, int slot, lent)
