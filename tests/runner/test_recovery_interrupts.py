"""Going on after a KeyboardInterrupt."""

import contextlib
import itertools
import random
import signal
import sys
import threading
import traceback

import numpy as np
import pytest
from fault_games import (
    EPISODE,
    Clock,
    T,
    make,
    step,
)
from processes import until

from vecenv import NotSteppingError
from vecenv.backends.local import handover
from vecenv.runner import control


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


@pytest.mark.parametrize("method", ["read", "write"])
def test_an_interrupt_that_loses_a_message_does_not_hang(method, monkeypatch):
    original = getattr(handover.SocketPipe, method)

    def interrupt(pipe, *data):
        if data or original(pipe):
            monkeypatch.setattr(handover.SocketPipe, method, original)
            raise KeyboardInterrupt
        return b""

    monkeypatch.setenv("VECENV_PORTABLE", "1")  # only that pipe is Python, and can be patched
    with make(Clock, 2, step_timeout_s=None) as envs:
        envs.reset()
        monkeypatch.setattr(handover.SocketPipe, method, interrupt)
        with pytest.raises(KeyboardInterrupt):
            step(envs)
        assert not envs.reset().obs[:, 0, T].any()
        assert np.array_equal([step(envs).obs[:, 0, T] for _ in range(2)], [[1, 1], [2, 2]])


def test_interrupts_at_random_moments_cost_only_a_reset(mode):
    rng = random.Random(0)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with make(lambda: Clock(length=10**9), 4, workers=2, max_restarts=10**6) as envs:
            for _ in range(25):
                control.cancel_pending(envs)
                assert not envs.reset().obs[:, 0, T].any()
                with contextlib.suppress(KeyboardInterrupt):
                    signal.setitimer(signal.ITIMER_VIRTUAL, rng.uniform(0.001, 0.005))
                    for t in itertools.count(1):
                        assert (step(envs).obs[:, 0, T] == t).all()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
