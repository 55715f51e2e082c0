cimport cython
from vecenv.store.tape cimport Tape
from vecenv.table.field cimport Field, Flat
from vecenv.table.table cimport Table

@cython.final
cdef class Journal:
    cdef readonly list tapes
    cdef readonly object report
    cdef object _finished, _objects, _request
    cdef bint _is_batched
    cdef Table _table
    cdef bytes _pickled
    cdef long long _finished_bytes
    cdef list _measured
    cdef list[Field] _frames, _final
    cpdef begin(self, Tape tape, Py_ssize_t row)
    @cython.locals(tape=Tape)
    cpdef note_steps(self, envs, playing, serials)
    @cython.locals(size=cython.longlong)
    cdef _count(self, Tape tape)
    @cython.locals(total=cython.ulonglong, frame=Py_ssize_t, has_ended=bint, field=Field)
    cpdef unsigned long long digest(self, Py_ssize_t row, bint of_step) except? 0
