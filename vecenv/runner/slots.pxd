cimport cython
from vecenv.table.buffers cimport Buffers, copy_frame
from vecenv.table.field cimport Field, is_run, take_rows

cdef int SLOTS_PER_ENV

@cython.final
cdef class SlotTable:
    cdef Buffers _buffers
    cdef readonly Field shown
    cdef long long* _shown
    cdef Field _counter
    cdef list _mask_places, _mask_fields
    cdef Py_ssize_t _shown_row(self, Py_ssize_t env) except -1
    @cython.locals(env=Py_ssize_t, best=int, second=int, slot=int)
    cpdef choose_targets(self, tuple envs)
    cdef show_target(self, Py_ssize_t env)
    cdef cut_episode(self, Py_ssize_t env)
    @cython.locals(spare=int)
    cdef show_final(self, Py_ssize_t env)
    cdef tuple _shown_rows(self, tuple envs)
    cpdef list copy_frames(self, tuple envs)
    cpdef list borrow_frames(self, tuple envs)
    @cython.locals(position=Py_ssize_t)
    cpdef list copy_masks(self, tuple envs)

cpdef list borrow_rows(list[Field] fields, tuple rows)
