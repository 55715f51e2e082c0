cimport cython
from vecenv.core.buffers cimport Buffers, GroupFields, copy_frame
from vecenv.core.field cimport Field, take_rows
from vecenv.stepper.episode_rules cimport EnvProgress
from vecenv.stepper.monitor cimport GameMonitor
from vecenv.stepper.packing cimport Packer, RawStep

cdef int _RESET, _STEP

cdef class Games:
    cdef readonly dict by_env
    cdef GameMonitor _monitor
    cdef Buffers _buffers
    cdef RawStep _raw
    cpdef attach(self, Buffers buffers, RawStep raw)
    cdef reset(self, list[EnvProgress] envs, list seeds, list options)
    cdef step(self, list[EnvProgress] envs)
    cdef show(self, EnvProgress progress, Py_ssize_t row)

@cython.final
cdef class _ActionReader:
    cdef GroupFields group
    cdef object _nest
    cdef list _as_ints
    cdef read_into(self, list actions, EnvProgress progress)
    cdef list _leaves(self, Py_ssize_t env, Py_ssize_t member)

cdef class PerEnvGames(Games):
    cdef dict _sources, _env_with_source
    cdef Packer _packer
    cdef list[_ActionReader] _readers
    cpdef attach(self, Buffers buffers, RawStep raw)
    cdef reset(self, list[EnvProgress] envs, list seeds, list options)
    cdef step(self, list[EnvProgress] envs)
    cdef list _actions_of(self, EnvProgress progress)
    cdef show(self, EnvProgress progress, Py_ssize_t row)

cdef class SharedBatchedGame(Games):
    cdef readonly object game
    cdef object _first, _nest_actions
    cdef dict _instance_of, _infos
    cdef bint _attached
    cdef list[Field] _frame, _results
    cpdef attach(self, Buffers buffers, RawStep raw)
    cdef reset(self, list[EnvProgress] envs, list seeds, list options)
    cdef step(self, list[EnvProgress] envs)
    cdef _run(self, tuple envs, int phase, method, tuple arguments)
    @cython.locals(instance=Py_ssize_t)
    cdef show(self, EnvProgress progress, Py_ssize_t row)
