cimport cython
from vecenv.table.field cimport Field

@cython.final
cdef class _State:
    cdef list[Field] parts
    cdef object held

@cython.final
cdef class _Generator:
    cdef readonly object twister
    cdef object _get_object, _set_object, holds
    cdef list[Field] parts
    cdef Field _mark_field
    cdef long long* _mark
    cdef _State common
    cdef object held(self)
    cdef long long mark(self) noexcept
    cdef save(self, _State state)
    cdef load(self, _State state, bint is_untouched=*)

@cython.final
cdef class Loan:
    cdef list[_State] _kept

cdef list[_Generator] _generators
cdef list[Loan] _loans
cdef set _unmet

@cython.final
cdef class _Stream:
    cdef _Generator generator
    cdef _State state, _as_built
    cdef long long _mark
    cdef bint is_drawn
    cdef seed(self, seed)
    cdef keep_as_built(self)
    cdef return_to_built(self)
    cdef enter(self, bint is_untouched)
    cdef leave(self)
    cdef bint _is_replaced(self) except -1

@cython.final
cdef class OwnGenerators:
    cdef list[_Stream] _streams
    cdef object _seed, _built_with
    cdef bint _by_episode
    cpdef seed(self, seed)
    cpdef enter(self, bint follows_game=*)
    cpdef leave(self)
    cdef _add_streams(self)
    @cython.locals(drawn=bint)
    cpdef bint is_drawn(self) except -1
