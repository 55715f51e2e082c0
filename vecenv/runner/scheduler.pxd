cimport cython
from vecenv.table.buffers cimport Buffers
from vecenv.supervisor.interrupts cimport deliver
from vecenv.worker.reply cimport Reply
from vecenv.table.tally cimport Recorder
from vecenv.runner.delivery cimport Delivery
from vecenv.runner.env_state cimport EnvState, State
from vecenv.runner.journal.journal cimport Journal
from vecenv.runner.slots cimport SlotTable

cdef State NO_EPISODE, RUNNING, CUT, FINISHED, ENDED, NEXT_READY, NOT_AWAITED, AWAITED
cdef State IDLE, IN_FLIGHT, BACKOFF, BUILDING, RESETTING

@cython.final
cdef class Scheduler:
    cdef readonly list[EnvState] states
    cdef readonly Buffers buffers
    cdef readonly SlotTable slots
    cdef readonly object objects, bounds, unlike_specs
    cdef object _backend, _config, _recovery, _game, _last_step, _logs, _standby_seeds
    cdef readonly list own_specs
    cdef public Journal journal
    cdef public bint closed, counts_play
    cdef Recorder _recorder
    cdef bint _resets_at_once, _never_resets, _has_had_failures, _faults_together, _is_first_ready

    @cython.locals(state=EnvState)
    cpdef list start_reset(self, tuple envs, seeds, options)
    cpdef Delivery finish_reset(self, tuple envs, list earlier)
    cpdef check_open(self)
    cpdef check_idle(self, tuple envs)
    cpdef check_can_step(self, tuple envs)
    @cython.locals(env=Py_ssize_t)
    cdef bint _are_ready_to_step(self, tuple envs) except -1
    @cython.locals(env=Py_ssize_t, resting=Py_ssize_t)
    cpdef step(self, tuple envs)
    cdef _begin_again(self, tuple prepared)
    cpdef start_call(self, tuple envs, requests)
    cpdef list finish_call(self, tuple envs, requests)
    cpdef abandon(self, tuple envs)
    cpdef take_back(self, tuple envs, Delivery delivery)
    @cython.locals(env=Py_ssize_t)
    cpdef tuple having(self, State wanted, tuple envs)
    cpdef wait_for(self, tuple envs)
    cpdef tuple wait_for_some(self, tuple envs, Py_ssize_t count, timeout_s)
    @cython.locals(env=Py_ssize_t, ended=bint)
    cpdef Delivery hand_over(self, tuple envs)
    cdef _cut_episode(self, EnvState state)
    cdef list _take_answers(self, tuple envs)

    cpdef finish_abandoned(self, tuple envs)
    @cython.locals(env=Py_ssize_t)
    cdef Py_ssize_t _missing(self, tuple envs, Py_ssize_t count, bint or_failed) except -1
    cdef _wait(self, tuple envs, Py_ssize_t count, bint or_failed, timeout_s)
    @cython.locals(env=Py_ssize_t)
    cdef _raise_error(self, tuple envs)
    cdef _fail_lost_commands(self)
    cdef bint _poll(self, timeout_s, Py_ssize_t wanted) except -1

    cdef _build(self, tuple envs, State work)
    cdef _begin_episodes(self, tuple envs, options, State work)
    @cython.locals(envs=tuple, env=Py_ssize_t)
    cdef _issue(self, command, State work)
    @cython.locals(envs=tuple, env=Py_ssize_t, failures=dict)
    cdef object _commit(self, Reply reply)
    cdef _note_request(self, EnvState state, request, Reply reply)
    cdef _number_episode(self, EnvState state, Reply reply)
    cdef object _stop_episode(self, EnvState state, failure, Reply reply)
    cdef object _built_with(self, EnvState state)
    @cython.locals(state=EnvState)
    cdef _keep_news(self, Reply reply)
    cdef bint _continue_repair(self, EnvState state) except -1
    cdef object _fail(self, EnvState state, failure)
