cimport cython
from vecenv.table.buffers cimport Buffers
from vecenv.table.field cimport Field
from vecenv.worker.reply cimport Reply
from vecenv.runner.env_state cimport EnvState
from vecenv.store.tape cimport Tape

@cython.final
cdef class Journal:
    cdef readonly list tapes
    cdef object _finished
    cdef public bint is_batched
    cdef Buffers _buffers
    cdef object _report, _request
    cdef bytes _pickled
    cdef long long _finished_bytes
    cdef list _object_places, _measured
    cdef list[Field] _frames, _final
    @cython.locals(tape=Tape)
    cdef begin(self, EnvState state, built_with, Reply reply)
    @cython.locals(tape=Tape, env=Py_ssize_t)
    cdef note(self, EnvState state, Reply reply)
    cdef _finish(self, Tape tape, returns)
    @cython.locals(size=cython.longlong)
    cdef _count(self, Tape tape)
    cdef Py_ssize_t _measure_new(self, Tape tape, Tape earlier) except -1
    cdef _note_request(self, Tape tape, request)
    cdef _spoil_all(self, obstacle)
    @cython.locals(tape=Tape)
    cdef object fail(self, EnvState state, built_with, failure, Reply reply)
    @cython.locals(field=Field, actions=bytes)
    cpdef bytes read_actions(self, Py_ssize_t env)
    @cython.locals(total=cython.ulonglong, row=Py_ssize_t, has_ended=bint, field=Field)
    cpdef unsigned long long digest(self, Py_ssize_t env, bint of_step, Reply reply) except? 0
