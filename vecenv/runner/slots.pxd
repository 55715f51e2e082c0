cimport cython
from vecenv.core.buffers cimport Buffers, copy_frame
from vecenv.core.field cimport Field, is_run, take_rows
from vecenv.runner.pinning cimport PinnedSlots

cdef int SLOTS_PER_ENV

@cython.final
cdef class SlotTable:
    cdef Buffers _buffers
    cdef readonly Field shown
    cdef long long* _shown
    cdef PinnedSlots _pins
    cdef Field _counter
    cdef Py_ssize_t _fewest_to_lend
    cdef list _least_envs_to_lend
    cdef Py_ssize_t _shown_row(self, Py_ssize_t env) except -1
    @cython.locals(env=Py_ssize_t, pinned=int, best=int, second=int, slot=int)
    cpdef choose_targets(self, tuple envs)
    cdef show_target(self, Py_ssize_t env)
    @cython.locals(taken=int, spare=int)
    cdef show_fault(self, Py_ssize_t env, bint show_next_episode)
    cdef tuple _shown_rows(self, tuple envs)
    cpdef list copy_frames(self, tuple envs)
    cpdef list borrow_frames(self, tuple envs)
    @cython.locals(place=Py_ssize_t)
    cpdef list own_frames(self, tuple envs)
    @cython.locals(start=Py_ssize_t, env=Py_ssize_t)
    cdef Py_ssize_t _first_of_run(self, tuple envs) except -2

cpdef list borrow_rows(list[Field] fields, tuple rows)
