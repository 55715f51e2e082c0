cimport cython

@cython.final
cdef class State:
    cdef readonly object name
    cdef int _bit, _successors
    cpdef State then(self, State successor)

@cython.locals(place=int)
cdef _link(list[State] states)

@cython.final
cdef class EnvState:
    cdef readonly object env
    cdef readonly State episode, request, work
    cdef object error, fault_cause, record, info, reset_info, answer, unclaimed
    cdef public object options
    cdef dict attributes
    cpdef set_episode(self, State state)
    cpdef set_request(self, State state)
    cpdef set_work(self, State state)
    cpdef bint is_awaited(self) except -1
    cpdef bint is_busy(self) except -1
