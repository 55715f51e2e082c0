cimport cython

cpdef double mean_return(tuple record) except? -1

@cython.final
cdef class Tally:
    cdef public long long steps, faults, resumed, episodes, length
    cdef public double mean_returns
    cdef public dict outcomes, figures
    cpdef add_episode(self, tuple record)
    cdef merge(self, Tally other)

cdef _add_to(dict totals, dict more)

@cython.final
cdef class Recorder:
    cdef public object family, on_episode
    cdef public bint counts_resumed
    cdef public list[Tally] tallies
    cdef readonly list tags
    cdef public dict by_tag
    cdef public object recent, faults
    cdef public list watchers
    cpdef add_steps(self, Py_ssize_t env, long long count)
    @cython.locals(env=Py_ssize_t, tally=Tally)
    cpdef add_episode(self, tuple record)
    @cython.locals(env=Py_ssize_t)
    cpdef add_fault(self, fault)
    cpdef add_resumed(self, Py_ssize_t env)
