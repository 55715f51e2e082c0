cimport cython
from vecenv.store.tape cimport Tape
from vecenv.table.field cimport Field, Flat, copy_rows, digest_rows, new_longs
from vecenv.table.table cimport Table, pick

cdef long long _DIGEST_BITS

@cython.final
cdef class Journal:
    cdef list _tapes
    cdef Py_ssize_t _step_bytes, _turns, _stride, _ring_size
    cdef readonly object report
    cdef object _finished, _objects, _request
    cdef object _ring_digests, _next, _waiting
    cdef bint _is_batched
    cdef Table _table
    cdef bytes _pickled
    cdef long long _finished_bytes
    cdef list _measured
    cdef list[Field] _frames, _final, _ring
    @cython.locals(tape=Tape, at=Py_ssize_t)
    cdef _written(self, Py_ssize_t env)
    @cython.locals(earlier=Tape)
    cpdef adopt(self, Py_ssize_t env, Tape tape)
    @cython.locals(tape=Tape, place=Py_ssize_t)
    cpdef begin(self, tapes, rows)
    @cython.locals(tape=Tape, after=Py_ssize_t)
    cpdef note_steps(self, envs, playing, serials)
    @cython.locals(ended=Py_ssize_t, place=Py_ssize_t)
    cdef _digests(self, rows, bint of_step)

cdef bint _is_open(Tape tape) except -1
cdef _zeros(Py_ssize_t count)
