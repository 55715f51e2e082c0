"""Each story of a fault, told once for every way to recover: cutting, a standby and resuming.

What only one of them does is in test_recovery.py, test_standby.py and test_resume.py.
"""

import functools
import os
import sys

import making
import psutil
import pytest
from fault_games import (
    EPISODE,
    LEVEL,
    SEED,
    SPEED,
    Clock,
    Clocks,
    T,
    altered_while,
    assert_won,
    crash,
    lose,
    noted,
    pids,
    step,
)
from gymnasium.spaces import Box, Discrete
from journal_games import MODES, kill_worker
from processes import kill, living, until

from vecenv import GameError, GameFault, NotSteppingError, RestartLimitError
from vecenv.faults import Inject
from vecenv.runner.runner import engine_of

WAYS = {"cut": {}, "standby": {"standby": 1, "workers": None}, "resume": {"on_fault": "resume"}}
every_mode = pytest.mark.parametrize("autoreset", MODES)


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


@pytest.fixture
def make(way):
    """With standbys every game has a worker to itself, whatever `workers` the story asks for."""
    return lambda *arguments, **settings: making.make(*arguments, **settings | WAYS[way])


def counts(envs):
    summary = envs.stats.summary()
    return summary["faults"], summary.get("resumed", 0)


def finish_early_resets(envs):
    """Any call takes in the replies that have come."""
    until(lambda: envs.get_attr("speed") and not engine_of(envs).scheduler._plans.running)


def counted(way, faults):
    return (0, faults) if way == "resume" else (faults, 0)


def neighbours(way):
    """How many other envs are struck, where two ask to share a worker."""
    return int(way != "standby")


def begin_next(envs, batch):
    """The batch that shows the next episode of env 1, after `batch` has ended one."""
    if envs.autoreset == "same_step":
        return batch
    if envs.autoreset == "next_step":
        batch = step(envs)
    else:
        with pytest.raises(NotSteppingError, match=f"env {batch.done.argmax()}"):
            step(envs)
        batch = envs.reset(env_ids=batch.done)
    assert not (batch.done.any() or batch.faulted.any() or batch.truncated.any())
    assert not batch.rewards[-1].any()
    return batch


@every_mode
@pytest.mark.parametrize(("kind", "workers"), [("crash", 2), ("lose", 0)])
def test_a_fault_in_a_step(make, way, autoreset, kind, workers):
    fault = Inject(kind, step=3, env_ids=1, once=True)
    with make(functools.partial(Clock, 9), 2, fault, autoreset=autoreset, workers=workers) as envs:
        envs.reset()
        last_good = [step(envs) for _ in range(2)][-1].obs[1]
        batch = step(envs)
        assert batch.faulted.tolist() == batch.done.tolist() == [False, way != "resume"]
        assert counts(envs) == counted(way, 1)
        if way == "resume":
            assert batch.obs[1, 0, [SEED, T]].tolist() == [last_good[0, SEED], 3]
            return
        (fault,) = envs.stats.faults
        assert fault.env == 1 and ("env 1's step" in fault.cause) == (kind == "crash")
        assert (batch.final_obs[1] == last_good).all()
        if autoreset != "same_step":
            assert (batch.obs[1] == last_good).all() and not batch.acting[1].any()
        fresh = begin_next(envs, batch)
        assert fresh.obs[-1, 0, T] == 0 and fresh.acting[-1].all()
        assert fresh.obs[-1, 0, SEED] not in (-1, last_good[0, SEED])
        batch = step(envs)
        assert batch.obs[1, 0, T] == 1 and not batch.done.any()
        assert envs.stats.summary(1)["steps"] == 3


def win_three(envs):
    """Play `Clock(2)` into its fourth episode, by when a standby too has been reset twice."""
    envs.reset()
    for _ in range(3):
        assert step(envs).obs[:, 0, T].tolist() == [1] * envs.num_envs
        batch = step(envs)
        for row in range(envs.num_envs):
            assert_won(batch, row, 2)
        assert batch.infos == [{"battle_won": True}] * envs.num_envs
        assert not begin_next(envs, batch).obs[:, 0, T].any()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("lose", {"workers": 0}),
        ("raise", {"workers": 0, "on_error": "restart"}),
        *[("crash", {"workers": 1, "autoreset": autoreset}) for autoreset in MODES],
        ("crash", {"workers": 1, "journal": True}),
        ("crash", {"workers": 1, "copy": False}),
    ],
)
def test_a_fault_between_episodes_costs_no_win(make, way, kind, settings):
    fault = Inject(kind, phase="reset", episode=2, env_ids=1, once=True)
    with make(functools.partial(Clock, 2), 3, fault, **settings) as envs:
        win_three(envs)
        assert [envs.stats.summary()[key] for key in ("battles_won", "steps")] == [9, 18]
        assert sum(counts(envs)) == 1 + 2 * neighbours(way) * settings["workers"]
        if way == "cut":  # the second episode was a new game's first
            assert envs.observe().obs[1, 0, EPISODE] == 3


def test_a_hang_between_episodes_names_the_phase_and_shows_the_stack(make, way, caplog):
    fault = Inject("hang", phase="reset", episode=2, env_ids=1, once=True)
    with make(functools.partial(Clock, 2), 2, fault, workers=1, reset_timeout_s=1.5) as envs:
        workers = list(map(psutil.Process, pids(envs, "worker")))
        win_three(envs)
        assert len(living(workers)) == len(workers) - 1
        assert counts(envs) == counted(way, 1 + neighbours(way))
    assert "missed the reset deadline (reset_timeout_s=1.5)" in caplog.text
    if way != "resume":
        (detail,) = [fault.detail for fault in envs.stats.faults if fault.env == 1]
        assert "faults.py" in detail and "in _fire" in detail


@pytest.mark.parametrize("phase", ["start", "reset"])
def test_a_fault_in_make_or_reset_is_retried_unseen(make, way, phase):
    fault = Inject("crash", phase=phase, env_ids=1, once=True)
    with make(Clock, 2, fault, workers=1, seed=[10, 11]) as envs:
        batch = envs.reset(options={"level": 3})
        assert not batch.faulted.any() and not batch.done.any()
        assert batch.obs[:, 0, LEVEL].tolist() == [3, 3]
        if way != "standby":  # there it strikes whichever instance comes first
            # A seed is given up only if it may be what broke the reset.
            is_kept = phase == "start" or way == "resume"
            assert (batch.obs[:, 0, SEED] == [10, 11]).tolist() == [True, is_kept]
        assert step(envs).obs[:, 0, T].tolist() == [1, 1]
        assert not any(step(envs).faulted.any() for _ in range(4))
        assert sum(counts(envs)) == 1 + neighbours(way)


@pytest.mark.parametrize("autoreset", MODES[:2])
def test_a_call_that_kills_the_worker_is_an_error_and_a_fault(make, way, autoreset):
    with make(functools.partial(Clock, 99), 2, workers=1, autoreset=autoreset) as envs:
        envs.reset()
        before = step(envs)
        with pytest.raises(GameError, match="SIGKILL in env 1's call") as caught:
            envs.call("run", crash, env_ids=1)
        assert caught.value.env_id == 1
        batch = step(envs)
        cut = batch.faulted
        assert cut.tolist() == [way == "cut", way != "resume"]
        assert (batch.final_obs[cut] == before.obs[cut]).all() and not batch.rewards[cut].any()
        anew = int(autoreset == "same_step")
        assert step(envs).obs[:, 0, T].tolist() == [anew if is_cut else 3 for is_cut in cut]
        assert not any(step(envs).faulted.any() for _ in range(7))


def test_a_worker_that_dies_while_the_trainer_is_away(make, way):
    with make(Clock, 2) as envs:
        kill(pids(envs, "worker")[0])
        assert until(lambda: envs.processes()[0].state == "exited")
        assert not envs.reset().faulted.any()
        step(envs)
        assert sum(counts(envs)) == 1
        kill(next(info.pid for info in envs.processes() if not info.standby))
        assert envs.get_attr("length") == [4, 4] and sum(counts(envs)) == 2
        assert step(envs).faulted.tolist() == [way != "resume", False]
        assert not step(envs).faulted.any()


def test_options_and_attributes_survive_and_the_seeds_are_repeatable(make, way):
    def seeds_played():
        with make(Clock, 1) as envs:
            envs.set_attr("speed", 5)
            seeds = [envs.reset(options={"level": 7}).obs[0, 0, SEED]]
            for _ in range(2):
                kill_worker(envs)
                view = step(envs).obs[0, 0]
                assert (view[LEVEL], view[SPEED]) == (7, 5)
                seeds.append(view[SEED])
            return seeds

    seeds = seeds_played()
    assert len(set(seeds)) == (1 if way == "resume" else 3) and seeds == seeds_played()


def test_a_game_that_quits_at_every_step_spends_the_budget_and_has_its_last_word(make, way):
    class Quitter(Clock):
        def step(self, actions):
            if self.env_id == 1:
                os.write(2, b"out of cheese\n")
                sys.exit(7)
            return super().step(actions)

    with make(Quitter, 2, workers=1, max_restarts=2) as envs:
        envs.reset()
        assert [step(envs).faulted.tolist() for _ in range(2)] == [[way == "cut", True]] * 2
        with pytest.raises(RestartLimitError, match=r"(?s)status 7.*out of cheese") as caught:
            step(envs)
        assert caught.value.env_id == 1 and envs.closed


def licensed(cue, error):
    def factory():
        if cue.exists():
            raise error("no licence")
        return Clock()

    return factory


def test_a_game_that_can_no_longer_be_built_spends_the_budget(make, tmp_path):
    with make(licensed(tmp_path / "cue", GameFault), 1, max_restarts=2) as envs:
        envs.reset()
        (tmp_path / "cue").touch()
        kill_worker(envs)
        with pytest.raises(RestartLimitError, match=r"env 0 .*no licence"):
            for _ in range(5):  # a standby plays one episode more
                step(envs)
        assert envs.closed


def test_a_constructor_that_raises_names_its_env(make):
    with pytest.raises(GameError, match=r"env 1: .*constructor"):
        make(Clock, 2, Inject("raise", phase="start", env_ids=1))


def test_a_constructor_that_raises_after_a_restart_can_be_tried_again(make, way, tmp_path):
    with make(licensed(tmp_path / "cue", ValueError), 1) as envs:
        envs.reset()
        (tmp_path / "cue").touch()
        kill_worker(envs)
        for _ in range(4 * (way == "standby")):  # the error waits for that instance's turn
            step(envs)
        with pytest.raises(GameError, match=r"constructor.*no licence"):
            step(envs)
        (tmp_path / "cue").unlink()
        assert not envs.reset().obs[0, 0, T] and not envs.reset().obs[0, 0, T]
        assert not step(envs).faulted.any()


def test_an_error_in_a_reset_comes_when_that_episode_is_due(make, way):
    fault = Inject("raise", phase="reset", episode=2, env_ids=1, once=True)
    with make(functools.partial(Clock, 3), 2, fault) as envs:
        envs.reset()
        for _ in range(5 if way == "standby" else 2):
            step(envs)
        finish_early_resets(envs)  # or the other instance's second reset could take the one fault
        with pytest.raises(GameError, match=r"env 1: .*reset") as caught:
            step(envs)
        assert caught.value.env_id == 1 and not envs.reset().obs[:, 0, T].any()
        assert [step(envs).done.all() for _ in range(9)] == [False, False, True] * 3


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        *[(Clock, {"workers": 1, **settings}) for settings in WAYS.values()],
        (Clock, {"workers": 0, "on_error": "restart"}),
        (Clock, {"workers": 0, "on_fault": "resume"}),
        (Clocks, {"workers": 0}),
    ],
)
@pytest.mark.parametrize(
    ("change", "said"),
    [({"action_space": Discrete(3)}, r"Discrete\(3\), not"), ({"agents": "ac"}, r"\['a', 'c'\]")],
)
def test_a_restarted_game_with_other_spaces_is_never_played(game, settings, change, said, tmp_path):
    with making.make(altered_while(tmp_path / "cue", game, **change), 1, **settings) as envs:
        envs.reset()
        (tmp_path / "cue").touch()
        for standby in [info.pid for info in envs.processes() if info.standby]:
            kill(standby)
        with pytest.raises(GameError):
            envs.call("run", crash if envs.processes() else lose)
        for _ in range(4):
            with pytest.raises(GameError, match=rf"env 0: after a restart.*{said}"):
                envs.reset()
                envs.reset()
        (tmp_path / "cue").unlink()
        envs.reset()
        assert step(envs).obs[0, 0, T] == 1 and envs.get_attr("spec") == [game.spec]


def test_a_restarted_game_brings_its_own_bounds(make, way, tmp_path):
    first = altered_while(tmp_path, Clock, action_space=Box(0, 1, ()))
    factory = altered_while(tmp_path / "cue", first, action_space=Box(10, 11, ()))
    with make(factory, 1, workers=0) as envs:
        envs.reset()
        (tmp_path / "cue").touch()
        with pytest.raises(GameError, match="gone"):
            envs.call("run", lose)
        tens = [envs.sample_actions(envs.reset())[0, 0] // 10 for _ in range(4)]
    assert tens == ([1, 0, 1, 0] if way == "standby" else [1] * 4)


@every_mode
def test_recycling_by_count_cuts_no_episode(make, way, autoreset, tmp_path):
    games = [functools.partial(Clock, length, folder=tmp_path) for length in (2, 7)]
    with make(games, 2, workers=1, autoreset=autoreset, recycle_after_episodes=3) as envs:
        envs.reset(options={"level": 2})
        at_first, workers, seeds = len(pids(envs, "worker")), set(), set()
        for _ in range(24):
            batch = step(envs)
            assert not batch.faulted.any() and (batch.obs[:, 0, LEVEL] == 2).all()
            assert batch.obs[:, 0, EPISODE].max() <= 3
            if autoreset == "disabled" and batch.done.any():
                envs.reset(env_ids=batch.done)
            workers.update(pids(envs, "worker"))
            seeds.update(batch.obs[:, 0, SEED])
        assert len(workers) >= at_first + 2 and len(pids(envs, "worker")) <= 2 * at_first
        per_env = envs.stats.per_env()
    assert [(env["mean_length"], env["faults"]) for env in per_env] == [(2, 0), (7, 0)]
    assert [env["episodes"] for env in per_env] == [8 if autoreset == "next_step" else 12, 3]
    if way != "resume":  # whose journal gives every episode a seed
        assert len(noted(tmp_path, "closed")) >= len(seeds) >= 5
