"""Faults that cut episodes: shared workers, deadlines, errors and the budget.

What holds with standbys and resuming too is in test_fault_stories.py.
"""

import functools
import itertools
import logging
import os
import signal
import threading

import pytest
from fault_games import (
    EPISODE,
    SEED,
    Clock,
    Clocks,
    Fragile,
    T,
    altered_while,
    lose,
    note,
    noted,
    pids,
    send,
    step,
)
from gymnasium.spaces import Discrete
from making import make
from processes import kill, until

import vecenv
from vecenv import GameError, GameFault, NotSteppingError, RestartLimitError
from vecenv.faults import Inject


@pytest.mark.usefixtures("mode")
def test_a_dead_worker_costs_only_its_own_envs(caplog):
    fault = Inject("crash", step=5, env_ids=2, once=True)
    with make(functools.partial(Clock, 9), 4, fault, workers=2, start_method="spawn") as envs:
        envs.reset()
        before = [step(envs) for _ in range(4)][-1]
        batch = step(envs)
        assert batch.faulted.tolist() == batch.done.tolist() == [False, False, True, True]
        assert batch.obs[:, 0, T].tolist() == [5, 5, 0, 0]
        assert batch.rewards[:, 0].tolist() == [1, 1, 0, 0]
        assert batch.truncated[2:].all() and not batch.terminated.any()
        assert (batch.final_obs[2:] == before.obs[2:]).all()
        assert (batch.final_state[2:] == before.state[2:]).all()
        assert batch.episodes == []
        assert "SIGKILL in env 2's step" in batch.infos[3]["fault"]
        assert [info.restarts for info in envs.processes()] == [0, 1]
        for _ in range(9):
            step(envs)
    summary = envs.stats.summary()
    assert (summary["faults"], summary["episodes"], summary["battles_game"]) == (2, 4, 4)
    assert (summary["win_rate"], summary["mean_length"], summary["mean_return"]) == (1, 9, 9)
    assert [fault.env for fault in envs.stats.faults] == [2, 3]
    lines = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
    assert len(lines) == 2 and all("SIGKILL" in line and "\n" not in line for line in lines)


def test_an_idle_env_learns_of_its_fault_when_it_next_steps():
    with make(Clock, 2, Inject("crash", env_ids=0, once=True), workers=1) as envs:
        first = envs.reset()
        send(envs, [0])
        assert envs.recv().faulted.tolist() == [True]
        assert envs.stats.summary()["faults"] == 1
        batch = step(envs)
        assert batch.faulted.tolist() == [False, True]
        assert batch.obs[:, 0, T].tolist() == [1, 0] and (batch.final_obs[1] == first.obs[1]).all()


def test_the_others_keep_stepping_during_a_restart(tmp_path):
    def factory():
        if (tmp_path / "slow").exists():
            until((tmp_path / "go").exists)
        return Clock()

    with make(factory, 2, Inject("crash", env_ids=0, once=True)) as envs:
        envs.reset()
        (tmp_path / "slow").touch()
        send(envs, [0, 1])
        steps_since = 0
        while steps_since < 50:
            assert envs.recv().env_ids.tolist() == [1]
            send(envs, [1])
            steps_since += len(envs.stats.faults)
        (tmp_path / "go").touch()
        assert envs.recv(env_ids=[0, 1]).faulted.tolist() == [True, False]


def test_a_hang_in_c_code_that_holds_the_interpreter_lock():
    class Spinner(Clock):
        def step(self, actions):
            return sum(itertools.repeat(1))

    with make(Spinner, 1, step_timeout_s=0.3, max_restarts=0) as envs:
        envs.reset()
        with pytest.raises(RestartLimitError, match=r"step_timeout_s=0\.3") as caught:
            step(envs)
        assert caught.value.env_id == 0 and envs.closed


def test_hung_workers_are_given_up_together_and_recv_does_not_wait_for_their_stacks(tmp_path):
    class Mute(Clock):
        def step(self, actions):
            signal.signal(signal.SIGUSR1, lambda *_: note(tmp_path, "asked"))
            threading.Event().wait()

    with make(Mute, 3, step_timeout_s=0.1) as envs:
        envs.reset()
        send(envs, [0, 1, 2])
        until(lambda: len(envs.recv(timeout_s=0.01).env_ids) or len(noted(tmp_path, "asked")) == 3)
        assert not envs.stats.faults
        assert envs.recv(3).faulted.all()


def test_a_stopped_worker_misses_its_deadline():
    with make(Clock, 1, step_timeout_s=0.3) as envs:
        envs.reset()
        kill(*pids(envs, "worker"), signal.SIGSTOP)
        assert step(envs).faulted[0]
        (fault,) = envs.stats.faults
        assert "missed the step deadline" in fault.cause and "suspended" in fault.detail


def test_the_deadline_is_for_each_env_not_for_the_worker():
    with make(functools.partial(Clock, step_s=0.1), 32, workers=1, step_timeout_s=2) as envs:
        envs.reset()
        assert not step(envs).faulted.any()


def test_on_error_chooses_between_an_error_and_a_fault():
    with make(Clock, 2, Inject("raise", env_ids=1, once=True), workers=1) as envs:
        envs.reset()
        with pytest.raises(GameError, match="env 1: the game raised in step: RuntimeError"):
            step(envs)
        envs.reset()
        assert not step(envs).faulted.any() and not envs.stats.faults
    fault = Inject("raise", env_ids=1, once=True)
    with make(Clock, 2, fault, workers=1, on_error="restart") as envs:
        envs.reset()
        assert step(envs).faulted.tolist() == [False, True]
        assert "Traceback" in envs.stats.faults[0].detail
        assert envs.processes()[0].restarts == 0


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    "kind",
    [RestartLimitError, NotSteppingError, GameError, vecenv.ActionError, vecenv.ConfigError],
)
def test_our_own_errors_from_game_code_are_game_errors(kind, workers):
    class Nested(Clock):
        def step(self, actions):
            raise kind("from inside")

    with make(Nested, 1, workers=workers) as envs:
        envs.reset()
        with pytest.raises(GameError, match=f"env 0: .*{kind.__name__}: from inside"):
            step(envs)
        assert envs.reset().obs[0, 0, EPISODE] == 2


def test_a_missing_package_is_not_retried(caplog):
    def factory():
        raise vecenv.MissingPackageError("pip install it")

    with pytest.raises(GameError, match="pip install it"):
        make(factory, 1, on_error="restart")
    assert "faulted" not in caplog.text


def test_a_bare_game_fault_says_where_it_came_from():
    class Terse(Clock):
        def step(self, actions):
            raise GameFault

    with make(Terse, 1, workers=0) as envs:
        envs.reset()
        step(envs)
        fault = envs.stats.faults[0]
        assert fault.cause == "in step, the game raised GameFault" and __file__ in fault.detail


def test_a_game_that_never_starts_spends_the_budget_in_make(caplog):
    with pytest.raises(RestartLimitError, match=r"max_restarts=1.*in env 0's start"):
        make(Clock, 1, Inject("crash", phase="start"), max_restarts=1)
    assert caplog.text.count("faulted") == 2


def test_a_finished_episode_refills_the_budget_and_history_is_bounded():
    fault = Inject("lose", episode=2, step=1)
    logging.disable(logging.WARNING)
    try:
        with make(functools.partial(Clock, 1), 20, fault, workers=0, max_restarts=1) as envs:
            envs.reset()
            for _ in range(120):
                step(envs)
    finally:
        logging.disable(logging.NOTSET)
    summary = envs.stats.summary()
    assert summary["faults"] == summary["episodes"] == 1200 > len(envs.stats.faults)


def test_sharing_a_worker_with_the_culprit_costs_no_budget():
    lengths = [functools.partial(Clock, 99), functools.partial(Clock, 1)]
    fault = Inject("crash", episode=2, step=1, env_ids=1)
    with make(lengths, 2, fault, workers=1, max_restarts=1) as envs:
        envs.reset()
        for _ in range(6):
            step(envs)
        assert envs.stats.summary(0)["faults"] == 3


def test_a_padded_env_must_come_back_with_its_own_spaces(tmp_path):
    wide = altered_while(tmp_path, Fragile, action_space=Discrete(3))
    narrow = altered_while(tmp_path / "cue", Fragile, action_space=Discrete(3))
    with make([wide, narrow], workers=0, pad=True) as envs:
        envs.reset()
        assert envs.step([[1, 0], [1, 0]]).faulted.all()
        (tmp_path / "cue").touch()
        with pytest.raises(GameError, match=r"env 1: after a restart.*Discrete\(3\), not"):
            envs.step([[0, 0], [1, 0]])


def test_a_worker_that_cannot_be_launched_is_tried_again(monkeypatch):
    def refuse_once():
        monkeypatch.undo()
        raise BlockingIOError(11, "no more processes")

    with make(Clock, 1, Inject("crash", once=True)) as envs:
        envs.reset()
        monkeypatch.setattr(os, "fork", refuse_once)
        assert step(envs).faulted[0] and step(envs).obs[0, 0, T] == 1
        assert "no more processes" in envs.stats.faults[1].cause


@pytest.mark.parametrize("how", ["crash", "lose", "call"])
def test_a_batched_game_faults_as_a_whole(how):
    factory = Clocks if how == "call" else Inject(how, env_ids=0, once=True).around(Clocks)
    with make(factory, 4, workers=2) as envs:
        first = envs.reset()
        if how == "call":
            with pytest.raises(GameError, match="gone"):
                envs.call("run", lose, env_ids=0)
        send(envs, [0, 2, 3])
        assert envs.recv(3).faulted.tolist() == [True, False, False]
        batch = step(envs)
        assert batch.faulted.tolist() == [False, True, False, False]
        assert batch.obs[:, 0, T].tolist() == [1, 0, 2, 2]
        assert (batch.obs[:, 0, SEED] == first.obs[:, 0, SEED]).tolist() == [0, 0, 1, 1]


def test_a_leaky_game_is_recycled_by_memory():
    with make(Clock, 1, start_method="spawn") as envs:
        limit_mb = envs.processes()[0].memory_bytes / 2**20 + 40
    leak = Inject("leak", phase="reset", leak_mb=5)
    game = functools.partial(Clock, 1)
    with make(game, 1, leak, recycle_above_mb=limit_mb, start_method="spawn") as envs:
        envs.reset()
        episodes_in_a_row = [step(envs).final_obs[0, 0, EPISODE] for _ in range(14)]
        assert 4 <= max(episodes_in_a_row) <= 10
        summary = envs.stats.summary()
        assert (summary["episodes"], summary["battles_won"], summary["faults"]) == (14, 14, 0)
