cimport cython
from vecenv.table.buffers cimport Buffers
from vecenv.table.field cimport Field
from vecenv.worker.episode_rules cimport EnvProgress
from vecenv.worker.game_calls cimport Games
from vecenv.worker.global_generators cimport OwnGenerators
from vecenv.worker.packing cimport RawStep

cdef int _RESET, _STEP

cdef class SharedBatchedGame(Games):
    cdef readonly object game
    cdef readonly OwnGenerators shared_generators
    cdef object _owner, _out, _infos
    cdef Py_ssize_t _first_env, _count
    cdef bint _attached, _has_drawn, _keeps_survivors
    cdef list _action_parts
    cdef list[Field] _frame
    cdef Field _rewards, _terminated, _truncated, _positions
    cpdef attach(self, Buffers buffers, RawStep raw)
    cdef spec_of(self, EnvProgress progress)
    cdef reset(self, list[EnvProgress] envs, list seeds, list options)
    cdef step(self, list[EnvProgress] envs)
    cdef _give_arrays(self)
    cdef _rows_of(self, list[EnvProgress] envs)
    cdef _run(self, list[EnvProgress] envs, rows, int phase, method, tuple arguments)
    @cython.locals(start=Py_ssize_t, count=Py_ssize_t, env=Py_ssize_t, row=Py_ssize_t)
    cdef _copy_frames(self, list[EnvProgress] envs)
    @cython.locals(own=Py_ssize_t)
    cdef show(self, EnvProgress progress, Py_ssize_t row)
    cdef info_of(self, EnvProgress progress)
