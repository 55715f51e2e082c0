cimport cython
from vecenv.table.buffers cimport Buffers, GroupFields
from vecenv.table.field cimport Field
from vecenv.supervisor.interrupts cimport Gate
from vecenv.worker.episode_rules cimport EnvProgress
from vecenv.worker.global_generators cimport OwnGenerators
from vecenv.worker.monitor cimport GameMonitor
from vecenv.worker.packing cimport Packer, RawStep

cdef int _RESET, _STEP

cdef class Games:
    cdef readonly dict by_env
    cdef readonly dict[object, OwnGenerators] generators
    cdef GameMonitor _monitor
    cdef Buffers _buffers
    cdef RawStep _raw
    cdef spec_of(self, EnvProgress progress)
    cpdef attach(self, Buffers buffers, RawStep raw)
    cdef reset(self, list[EnvProgress] envs, list seeds, list options)
    cdef step(self, list[EnvProgress] envs)
    cdef show(self, EnvProgress progress, Py_ssize_t row)
    cdef info_of(self, EnvProgress progress)

@cython.final
cdef class _ActionReader:
    cdef GroupFields group
    cdef object _nest
    cdef list _as_ints
    cdef read_into(self, list actions, EnvProgress progress)
    cdef list _leaves(self, Py_ssize_t env, Py_ssize_t member)

cdef class PerEnvGames(Games):
    cdef dict _parts, _env_with_part
    cdef Packer _packer
    cdef list[_ActionReader] _readers
    cpdef attach(self, Buffers buffers, RawStep raw)
    cdef reset(self, list[EnvProgress] envs, list seeds, list options)
    cdef step(self, list[EnvProgress] envs)
    cdef object _reset(self, env, seed, options)
    cdef list _actions_of(self, EnvProgress progress)
    cdef show(self, EnvProgress progress, Py_ssize_t row)
    cdef info_of(self, EnvProgress progress)
