"""What a fault looks like to the trainer, wherever and whenever it strikes."""

import dataclasses
import functools
import itertools
import logging
import os
import signal
import sys
import threading

import psutil
import pytest
from fault_games import (
    EPISODE,
    LEVEL,
    SEED,
    SPEED,
    Clock,
    Clocks,
    Fragile,
    T,
    make,
    note,
    noted,
    pids,
    send,
    step,
)
from gymnasium.spaces import Box, Discrete
from processes import kill, living, until

import vecenv
from vecenv import GameError, GameFault, NotSteppingError, RestartLimitError
from vecenv.faults import Inject
from vecenv.hosts.local import handle

MODES = ["same_step", "next_step", "disabled"]


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def lose():
    raise GameFault("gone")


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


@pytest.mark.parametrize(("kind", "workers"), [("crash", 2), ("lose", 0)])
@pytest.mark.parametrize("autoreset", MODES)
def test_the_rows_around_a_fault(autoreset, kind, workers):
    fault = Inject(kind, step=3, env_ids=1, once=True)
    with make(functools.partial(Clock, 9), 2, fault, autoreset=autoreset, workers=workers) as envs:
        envs.reset()
        last_good = [step(envs) for _ in range(2)][-1]
        batch = step(envs)
        assert batch.faulted.tolist() == batch.done.tolist() == [False, True]
        assert (batch.final_obs[1] == last_good.obs[1]).all()
        if autoreset != "same_step":
            assert (batch.obs[1] == last_good.obs[1]).all() and not batch.acting[1].any()
        if autoreset == "next_step":
            batch = step(envs)
            assert not (batch.done[1] or batch.faulted[1] or batch.rewards[1].any())
            assert not batch.truncated.any()
        elif autoreset == "disabled":
            with pytest.raises(NotSteppingError, match="env 1"):
                step(envs)
            batch = envs.reset(env_ids=1)
        fresh = batch.obs[-1, 0]
        assert fresh[T] == 0 and batch.acting[-1].all()
        assert fresh[SEED] not in (-1, last_good.obs[1, 0, SEED])
        batch = step(envs)
        assert batch.obs[1, 0, T] == 1 and not batch.done.any()
        assert envs.stats.summary(1)["steps"] == 3


@pytest.mark.parametrize("autoreset", MODES)
def test_a_fault_in_the_reset_between_episodes(autoreset):
    fault = Inject("crash", phase="reset", episode=2, once=True)
    with make(functools.partial(Clock, 2), 1, fault, autoreset=autoreset) as envs:
        envs.reset()
        step(envs)
        batch = step(envs)
        assert batch.done[0] and not batch.faulted[0]
        if autoreset != "same_step":
            batch = step(envs) if autoreset == "next_step" else envs.reset()
            assert not batch.done[0] and not batch.faulted[0]
        assert batch.obs[0, 0, [EPISODE, T]].tolist() == [1, 0]
        summary = envs.stats.summary()
        assert (summary["faults"], summary["episodes"]) == (1, 1)


def test_options_and_attributes_survive_and_the_seed_is_fresh_but_repeatable():
    def seeds_played():
        with make(Clock, 1) as envs:
            envs.set_attr("speed", 5)
            seeds = [envs.reset(options={"level": 7}).obs[0, 0, SEED]]
            for _ in range(2):
                kill(*pids(envs, "worker"))
                view = step(envs).obs[0, 0]
                assert (view[LEVEL], view[SPEED]) == (7, 5)
                seeds.append(view[SEED])
            return seeds

    seeds = seeds_played()
    assert len(set(seeds)) == 3 and seeds == seeds_played()


@pytest.mark.parametrize("phase", ["start", "reset"])
def test_a_fault_in_make_or_reset_is_retried_unseen(phase):
    fault = Inject("crash", phase=phase, env_ids=1, once=True)
    with make(Clock, 2, fault, workers=1, seed=[10, 11]) as envs:
        batch = envs.reset(options={"level": 3})
        assert not batch.faulted.any() and not batch.done.any()
        assert batch.obs[:, 0, LEVEL].tolist() == [3, 3]
        # A seed is given up only if it may be what broke the reset.
        assert (batch.obs[:, 0, SEED] == [10, 11]).tolist() == [True, phase == "start"]
        assert step(envs).obs[:, 0, T].tolist() == [1, 1]
        assert envs.stats.summary()["faults"] == 2


@pytest.mark.parametrize("autoreset", MODES[:2])
def test_a_call_that_kills_the_worker_is_an_error_and_a_fault(autoreset):
    with make(Clock, 2, workers=1, autoreset=autoreset) as envs:
        envs.reset()
        before = step(envs)
        with pytest.raises(GameError, match="SIGKILL in env 1's call") as caught:
            envs.call("run", crash, env_ids=1)
        assert caught.value.env_id == 1
        batch = step(envs)
        assert batch.faulted.all() and (batch.final_obs == before.obs).all()
        assert not batch.rewards.any()
        assert step(envs).obs[:, 0, T].tolist() == [int(autoreset == "same_step")] * 2


def test_a_worker_that_dies_while_the_trainer_is_away():
    with make(Clock, 2) as envs:
        kill(pids(envs, "worker")[0])
        assert until(lambda: envs.processes()[0].state == "exited")
        assert not envs.reset().faulted.any()
        step(envs)
        kill(pids(envs, "worker")[0])
        faulty = envs.stats.summary()["faults"]
        assert envs.get_attr("length") == [4, 4]
        assert envs.stats.summary()["faults"] == faulty + 1 == 2
        assert step(envs).faulted.sum() == 1
        assert not step(envs).faulted.any()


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


def test_a_hang_in_an_auto_reset_names_the_phase_and_shows_the_stack():
    fault = Inject("hang", phase="reset", episode=2)
    with make(functools.partial(Clock, 1), 1, fault, reset_timeout_s=1.5) as envs:
        envs.reset()
        worker = psutil.Process(*pids(envs, "worker"))
        assert step(envs).done[0]
        assert not living([worker])
        fault = envs.stats.faults[-1]
        assert "missed the reset deadline (reset_timeout_s=1.5)" in fault.cause
        assert "faults.py" in fault.detail and "in _fire" in fault.detail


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
    with pytest.raises(GameError, match="pip install it"):
        make(lambda: vecenv.errors.require("absent", "pip install it"), 1, on_error="restart")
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


def test_a_spent_budget_reports_the_exit_status_and_last_output():
    class Quitter(Clock):
        def step(self, actions):
            if self.env_id == 1:
                os.write(2, b"out of cheese\n")
                sys.exit(7)
            return super().step(actions)

    with make(Quitter, 2, workers=1, max_restarts=2) as envs:
        envs.reset()
        assert step(envs).faulted.all() and step(envs).faulted.all()
        with pytest.raises(RestartLimitError, match=r"(?s)status 7.*out of cheese") as caught:
            step(envs)
        assert caught.value.env_id == 1 and envs.closed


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


def test_a_constructor_that_raises_after_a_restart_can_be_tried_again(tmp_path):
    def factory():
        assert not (tmp_path / "broken").exists(), "no licence"
        return Clock()

    with make(factory, 1, Inject("crash", once=True)) as envs:
        envs.reset()
        (tmp_path / "broken").touch()
        with pytest.raises(GameError, match=r"constructor.*no licence"):
            step(envs)
        (tmp_path / "broken").unlink()
        envs.reset()
        assert not step(envs).faulted.any()


def altered_while(cue, game, **changes):
    def factory():
        built = game()
        if cue.exists():
            built.spec = dataclasses.replace(built.spec, **changes)
        return built

    return factory


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        (Clock, {"workers": 1}),
        (Clock, {"workers": 0, "on_error": "restart"}),
        (Clock, {"workers": 0, "on_fault": "resume"}),
        (Clocks, {"workers": 0}),
    ],
)
def test_a_restarted_game_with_other_spaces_is_never_played(game, settings, tmp_path):
    factory = altered_while(tmp_path / "cue", game, action_space=Discrete(3))
    with make(factory, 1, **settings) as envs:
        envs.reset()
        (tmp_path / "cue").touch()
        with pytest.raises(GameError):
            envs.call("run", crash if envs.processes() else lose)
        for _ in range(2):
            with pytest.raises(GameError, match=r"env 0: after a restart.*Discrete\(3\), not"):
                envs.reset()
                envs.reset()
        (tmp_path / "cue").unlink()
        envs.reset()
        assert step(envs).obs[0, 0, T] == 1 and envs.get_attr("spec") == [game.spec]


def test_a_padded_env_must_come_back_with_its_own_spaces(tmp_path):
    wide = altered_while(tmp_path, Fragile, action_space=Discrete(3))
    narrow = altered_while(tmp_path / "cue", Fragile, action_space=Discrete(3))
    with make([wide, narrow], workers=0, pad=True) as envs:
        envs.reset()
        assert envs.step([[1, 0], [1, 0]]).faulted.all()
        (tmp_path / "cue").touch()
        with pytest.raises(GameError, match=r"env 1: after a restart.*Discrete\(3\), not"):
            envs.step([[0, 0], [1, 0]])


@pytest.mark.parametrize("settings", [{"workers": 0}, {"standby": 1}])
def test_a_restarted_game_brings_its_own_bounds(settings, tmp_path):
    first = altered_while(tmp_path, Clock, action_space=Box(0, 1, ()))
    factory = altered_while(tmp_path / "cue", first, action_space=Box(10, 11, ()))
    with make(factory, 1, **settings) as envs:
        envs.reset()
        (tmp_path / "cue").touch()
        with pytest.raises(GameError, match="gone"):
            envs.call("run", lose)
        tens = [envs.sample_actions(envs.reset())[0, 0] // 10 for _ in range(4)]
    assert tens == ([1, 0, 1, 0] if "standby" in settings else [1] * 4)


def test_a_worker_that_cannot_be_launched_is_tried_again(monkeypatch):
    def refuse_once(*args):
        monkeypatch.undo()
        raise BlockingIOError(11, "no more processes")

    with make(Clock, 1, Inject("crash", once=True)) as envs:
        envs.reset()
        monkeypatch.setattr(handle.Launcher, "launch", refuse_once)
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


@pytest.mark.parametrize("autoreset", MODES)
def test_recycling_by_count_cuts_no_episode(autoreset, tmp_path):
    games = [functools.partial(Clock, length, folder=tmp_path) for length in (2, 7)]
    with make(games, 2, workers=1, autoreset=autoreset, recycle_after_episodes=3) as envs:
        envs.reset(options={"level": 2})
        workers, seeds = set(), set()
        for _ in range(24):
            batch = step(envs)
            assert not batch.faulted.any() and (batch.obs[:, 0, LEVEL] == 2).all()
            assert batch.obs[:, 0, EPISODE].max() <= 3
            if autoreset == "disabled" and batch.done.any():
                envs.reset(env_ids=batch.done)
            workers.update(pids(envs, "worker"))
            seeds.update(batch.obs[:, 0, SEED])
        assert len(workers) >= 3 and len(pids(envs, "worker")) <= 2
        per_env = envs.stats.per_env()
    assert [(env["mean_length"], env["faults"]) for env in per_env] == [(2, 0), (7, 0)]
    assert [env["episodes"] for env in per_env] == [8 if autoreset == "next_step" else 12, 3]
    assert len(noted(tmp_path, "closed")) >= len(seeds) >= 5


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
