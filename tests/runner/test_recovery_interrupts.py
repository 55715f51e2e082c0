"""Going on after a KeyboardInterrupt."""

import contextlib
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
from vecenv.backends.local import handle, packets


def sending():
    """A worker can be at work before the caller has left the call that woke it."""
    stack = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
    return any(frame.f_code.co_name == "submit" for frame, _ in stack)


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


@pytest.mark.parametrize(
    ("owner", "method"), [(packets.Unframer, "feed"), (handle.WorkerHandle, "send")]
)
def test_an_interrupt_that_loses_a_message_does_not_hang(owner, method, monkeypatch):
    def interrupt(*args):
        monkeypatch.undo()
        raise KeyboardInterrupt

    with make(Clock, 2, step_timeout_s=None) as envs:
        envs.reset()
        monkeypatch.setattr(owner, method, interrupt)
        with pytest.raises(KeyboardInterrupt):
            step(envs)
        assert not envs.reset().obs[:, 0, T].any()
        assert np.array_equal([step(envs).obs[:, 0, T] for _ in range(2)], [[1, 1], [2, 2]])
