cimport cython
from vecenv.table.buffers cimport Buffers
from vecenv.table.field cimport take_rows
from vecenv.runner.delivery cimport Delivery
from vecenv.runner.slots cimport SlotTable, borrow_rows

@cython.final
cdef class Presenter:
    cdef public object latest
    cdef readonly long long version
    cdef Buffers _buffers
    cdef SlotTable _slots
    cdef object _reader, _objects
    cdef bint _copy
    cdef list _labels, _results
    cpdef present(self, tuple envs, Delivery delivery)
