"""Going on after a KeyboardInterrupt."""

import contextlib
import gc
import itertools
import logging
import os
import random
import signal
import sys
import threading
import traceback

import psutil
import pytest
from fault_games import (
    EPISODE,
    Clock,
    Fragile,
    T,
    pids,
    send,
    step,
)
from making import make
from processes import until

import vecenv
from vecenv import NotSteppingError
from vecenv.runner.runner import engine_of

pytestmark = pytest.mark.slow

HOME = os.path.dirname(vecenv.__file__)


def sending():
    """A worker can be at work before the caller has left the call that woke it."""
    stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
    return any(frame.f_code.co_name in ("send", "submit") for frame, _ in stack)


@contextlib.contextmanager
def interrupted_when(condition):
    def interrupt():
        until(lambda: condition() and not sending())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR2)

    previous = signal.signal(signal.SIGUSR2, signal.default_int_handler)
    thread = threading.Thread(target=interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            thread.start()
            yield
    finally:
        thread.join()
        signal.signal(signal.SIGUSR2, previous)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("where", ["step", "call"])
def test_after_an_interrupt_a_reset_is_needed_and_enough(where, workers, tmp_path):
    class Waiter(Clock):
        def step(self, actions):
            (tmp_path / "stepping").touch()
            until((tmp_path / "go").exists)
            return super().step(actions)

    with make(Waiter, 1, workers=workers) as envs:
        envs.reset()
        with interrupted_when((tmp_path / "stepping").exists):
            step(envs) if where == "step" else envs.call("step", None)
        (tmp_path / "go").touch()
        with pytest.raises(NotSteppingError, match="reset"):
            step(envs)
        assert envs.reset().obs[0, 0, [EPISODE, T]].tolist() == [2, 0]
        assert [step(envs).obs[0, 0, T] for _ in range(3)] == [1, 2, 3]
        assert not envs.stats.faults


@contextlib.contextmanager
def signalled_at(moment, repeated):
    """Sends SIGINT at that call or return within vecenv, and if `repeated` at all later ones."""
    moments, process, sent = itertools.count(), os.getpid(), []

    def hook(frame, event, _):
        inside = frame.f_code.co_filename.startswith(HOME) and os.getpid() == process
        # Closing a generator expression runs no code, so a real signal cannot strike there.
        inside = inside and frame.f_code.co_name != "<genexpr>"
        if inside and (now := next(moments)) >= moment and (repeated or now == moment):
            sent.append(now)
            signal.raise_signal(signal.SIGINT)

    with contextlib.suppress(KeyboardInterrupt):
        try:
            sys.setprofile(hook)  # Python removes it when it raises
            yield sent
        finally:
            sys.setprofile(None)
        assert not sent, "an interrupt was swallowed"


def every_moment(repeated, growth=1.0):
    """Gives a context for each moment in turn, until one comes too late."""
    moment, sent = 0, True
    gc.collect()  # Python ignores an interrupt in the finalizer of a runner that was left open
    while sent:

        @contextlib.contextmanager
        def context(moment=moment):
            nonlocal sent
            with signalled_at(moment, repeated) as sent:
                yield

        yield context()
        moment = int(moment * growth) + 1
    assert moment > 3


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("method", ["recv", "step_wait"])
def test_an_interrupted_wait_gives_the_same_batch_when_called_again(method, workers, repeated):
    with make(lambda: Fragile(length=1), workers=workers, max_restarts=10**6) as envs:
        wait = envs.step_wait if method == "step_wait" else lambda: envs.recv(2)
        envs.reset()
        for rounds, interrupted in enumerate(every_moment(repeated, 1.1), 1):
            envs.step_async([[0, 0], [0, 0]])
            batch = None
            with interrupted:
                batch = wait()
            try:
                batch = batch or wait()
            except NotSteppingError:  # it struck in a game in this process, or on the way out
                envs.reset()
                continue
            assert batch.done.all() and not batch.faulted.any() and batch.rewards.all()
            assert [each.env for each in batch.episodes] == [0, 1]
            assert batch.infos == [{"battle_won": True}] * 2
            assert not workers or envs.stats.summary()["episodes"] == 2 * rounds


CALLS = {
    "step": step,
    "repair": lambda envs: envs.step([[1, 1], [0, 0]]),
    "send": lambda envs: send(envs, [1]),
    "reset": lambda envs: envs.reset(env_ids=[0]),
    "set_attr": lambda envs: envs.set_attr("speed", 0),
    "processes": lambda envs: envs.processes(),
}


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("call", CALLS)
def test_after_an_interrupt_anywhere_a_reset_is_enough(call, workers, repeated):
    with make(lambda: Fragile(length=2), workers=workers, max_restarts=10**6) as envs:
        envs.reset()
        before = pids(envs, "worker")
        for interrupted in every_moment(repeated, 1.2):
            with interrupted:
                CALLS[call](envs)
            engine_of(envs).cancel()
            assert not envs.reset().obs[:, 0, T].any()
            first, second = step(envs), step(envs)
            assert (first.obs[:, 0, T] == 1).all() and not first.done.any()
            assert (second.final_obs[:, 0, T] == 2).all() and len(second.episodes) == 2
        assert pids(envs, "worker") == before
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize("call", ["make", "close"])
def test_an_interrupted_make_or_close_leaves_no_worker(call, repeated):
    before = psutil.Process().children(recursive=True)
    for interrupted in every_moment(repeated, 1.7):
        envs = make(Clock) if call == "close" else None
        with interrupted:
            envs = envs.close() if envs else make(Clock)
        if envs is not None:
            envs.close()
        until(lambda: psutil.Process().children(recursive=True) == before)


def test_letting_go_of_a_closed_runner_runs_no_code_that_could_swallow_an_interrupt():
    with make(Clock) as envs:
        envs.reset()
        batch = step(envs)
    gc.collect()
    with signalled_at(0, repeated=True) as sent:
        del envs, batch
        gc.collect()
    assert not sent


def test_two_interrupts_at_the_end_of_make_leave_no_worker(monkeypatch):
    def interrupt(*_):
        signal.raise_signal(signal.SIGINT)

    # The warning that a limit has no effect comes once the games are built.
    monkeypatch.setattr(logging.getLogger("vecenv"), "filters", [interrupt])
    close = vecenv.Runner.close
    monkeypatch.setattr(vecenv.Runner, "close", lambda envs: interrupt() or close(envs))
    before = psutil.Process().children(recursive=True)
    with pytest.raises(KeyboardInterrupt) as kept:  # as a notebook keeps it, and the runner with it
        make("mock:battle", max_episode_steps=10**6)
    assert psutil.Process().children(recursive=True) == before, kept


def test_interrupts_at_random_moments_cost_only_a_reset(mode):
    rng = random.Random(0)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with make(lambda: Clock(length=10**9), 4, workers=2, max_restarts=10**6) as envs:
            for _ in range(25):
                assert not envs.reset().obs[:, 0, T].any()
                with contextlib.suppress(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_VIRTUAL, rng.uniform(0.001, 0.005))
                    for t in itertools.count(1):
                        assert (step(envs).obs[:, 0, T] == t).all()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


@contextlib.contextmanager
def handled_by(handler):
    previous = signal.signal(signal.SIGUSR2, handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGUSR2, previous)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_handler_may_look_at_the_runner_during_a_step(workers):
    class Caller(Clock):
        def step(self, actions):
            os.kill(trainer, signal.SIGUSR2)
            return super().step(actions)

    trainer, seen = os.getpid(), []
    with (
        make(Caller, 1, workers=workers) as envs,
        handled_by(lambda *_: seen.append(envs.observe())),
    ):
        envs.reset()
        assert [step(envs).obs[0, 0, T] for _ in range(2)] == [1, 2] and seen


def test_games_in_this_process_get_their_own_signals_at_once_even_in_close():
    def time_is_up(*_):
        raise TimeoutError

    class Searcher(Clock):
        def search(self):
            try:
                signal.raise_signal(signal.SIGUSR2)
            except TimeoutError:
                stopped.append(self.env_id)

        def step(self, actions):
            self.search()
            return super().step(actions)

        close = search

    stopped = []
    with handled_by(time_is_up), make(Searcher, workers=0) as envs:
        envs.reset()
        step(envs)
    assert stopped == [0, 1, 0, 1]
