cimport cython
from vecenv.spec.seeding cimport episode_seed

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
    cdef public object options, built_with
    cdef public dict attributes
    cdef readonly object command, seed
    cdef readonly Py_ssize_t index
    cdef public Py_ssize_t upcoming
    cdef bint is_over, seeds_episodes, is_counted
    cdef readonly bint is_outdated
    cdef readonly set other_calls
    cpdef set_episode(self, State state)
    cpdef set_request(self, State state)
    cpdef set_work(self, State state)
    cpdef bint is_awaited(self) except -1
    cpdef bint is_busy(self) except -1
    cdef bint was_playing(self) except -1
    cpdef object own_entry(self, entries)
    cdef Py_ssize_t next_index(self) except -1
    cdef object next_seed(self)
