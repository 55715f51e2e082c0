cimport cython
from vecenv.table.buffers cimport Buffers
from vecenv.spec.figures cimport judge, read_figure
from vecenv.worker.reply cimport Reply
from vecenv.spec.seeding cimport episode_seed
from vecenv.worker.episode_rules cimport EnvProgress, EpisodeRules
from vecenv.worker.game_calls cimport Games
from vecenv.worker.global_generators cimport Loan
from vecenv.worker.monitor cimport GameMonitor
from vecenv.worker.packing cimport RawStep
from vecenv.worker.snapshot cimport snapshot

cdef int _IDLE, _RESET, _STEP

@cython.final
cdef class Stepper:
    cdef readonly GameMonitor monitor
    cdef readonly object store
    cdef object _config, _context, _over_memory_limit, _on_episodes, _family, _streams
    cdef Reply _reply
    cdef Loan _loan
    cdef list _env_ids
    cdef tuple _summed, _agents, _last_stepped
    cdef list[EnvProgress] _stepped
    cdef long long _episodes_per_game
    cdef bint _resets_at_once, _keeps_every_info, _keeps_last_info, _retiring
    cdef bint _seeds_episodes, _checks_finite
    cdef Buffers _buffers
    cdef RawStep _raw
    cdef EpisodeRules _rules
    cdef Games _games
    cdef dict[object, EnvProgress] _progress
    cdef dict _failures
    cdef _execute(self, command)
    cdef _catch_up(self, command)
    @cython.locals(any_ended=bint, progress=EnvProgress)
    cdef _step(self, tuple envs)
    cdef object _next_seed(self, EnvProgress progress)
    cdef _require_games(self, envs, int phase)
    cdef bint _has_failed(self, EnvProgress progress) except -1
    cdef bint _show(self, EnvProgress progress, int phase) except -1
    cdef bint _advance(self, EnvProgress progress) except -1
    cdef _hide(self, EnvProgress progress, Py_ssize_t row)
    cdef _check_finite(self, EnvProgress progress, Py_ssize_t row)
    cdef _add_figures(self, EnvProgress progress)
    cdef _keep_info(self, dict kept, EnvProgress progress)
    cdef _finish(self, EnvProgress progress, Py_ssize_t row)
    @cython.locals(progress=EnvProgress)
    cdef _reset(self, list[EnvProgress] asked, list given_seeds)
    cdef _begin(self, EnvProgress progress)
