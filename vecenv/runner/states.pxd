cimport cython
from vecenv.spec.seeding cimport episode_seed
from vecenv.table.field cimport Flat, build, find_runs, new_longs, take_rows
from vecenv.table.table cimport Table, pick

cdef int _NO_EPISODE, _RUNNING, _FINISHED, _CUT, _ENDED, _NEXT_READY, _STEP, _SAME_STEP, _DISABLED

@cython.final
cdef class EnvStates:
    cdef readonly object episode, work, mode, awaited, counted, is_over, seeds_episodes, has_record
    cdef readonly object block, index, upcoming, serials, failures, playing, answered, shown
    cdef readonly object everyone
    cdef readonly list seeds, asked
    cdef object _record_index, _steps, _all_runs, _latest, _latest_runs, _parted, _parted_runs
    cdef list _record_seeds, _unused_seeds
    cdef Table _table
    cpdef attach(self, Table table, steps, list unused_seeds)
    cdef _runs(self, envs)
    cpdef answered_by(self, envs)
    @cython.locals(count=Py_ssize_t, env=Py_ssize_t, start=Py_ssize_t, stop=Py_ssize_t, found=cython.uchar)
    cpdef Py_ssize_t count(self, envs, column, unsigned char value) except -1
    cpdef select(self, envs, column, unsigned char value)
    @cython.locals(count=Py_ssize_t, place=Py_ssize_t)
    cdef _places(self, envs, column, unsigned char value)
    cpdef bint are_running(self, envs) except -1
    cpdef Py_ssize_t count_busy(self, envs) except -1
    @cython.locals(env=Py_ssize_t)
    cdef _fill(self, envs, column, unsigned char value)
    cpdef await_step(self, envs, int mode, bint counted, long long block)
    @cython.locals(
        past_first=Py_ssize_t, past_second=Py_ssize_t, best=Py_ssize_t, first=Py_ssize_t,
        other=Py_ssize_t, place=Py_ssize_t, run=Py_ssize_t, env=Py_ssize_t, row=Py_ssize_t,
    )
    cpdef aim(self, envs, rows)
    cpdef note_steps(self, envs)
    @cython.locals(count=Py_ssize_t)
    cpdef end_steps(self, envs)
    cpdef end_resets(self, envs)
    cpdef begin(self, Py_ssize_t env, long long index, seed)
    @cython.locals(env=Py_ssize_t, key=Py_ssize_t, block=int, last_frames=dict, has_standbys=bint)
    cpdef tuple show(self, envs)
    cdef dict _show_unusual(self, envs)
    cdef _cut(self, Py_ssize_t env)
    cdef Py_ssize_t _show_final(self, Py_ssize_t env) except -1
    cpdef take_records(self, envs, list tags)
