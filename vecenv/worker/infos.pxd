cimport cython
from vecenv.table.field cimport Flat
from vecenv.table.table cimport Table
from vecenv.worker.snapshot cimport snapshot

@cython.final
cdef class InfoReader:
    cdef readonly bint has_sums
    cdef Table _table
    cdef object _monitor, _family, _agents
    cdef tuple _names
    cdef list _last_keys
    cdef dict _sums
    @cython.locals(figures=dict, value=object)
    cdef _judge(self, Py_ssize_t row, info, dict columns, Py_ssize_t at)
    @cython.locals(score=object)
    cdef _outcome(self, Py_ssize_t row, info, dict figures)
