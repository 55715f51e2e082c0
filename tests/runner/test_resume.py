"""`on_fault="resume"`: a run with faults is the run without them, or says why not."""

import contextlib
import functools
import re

import numpy as np
import pytest
from fault_games import Fragile
from journal_games import (
    MODES,
    Cued,
    OwnMap,
    SeededOnce,
    Trap,
    Unrepeatable,
    Walk,
    kill_worker,
    play,
    run,
    whole,
)

import vecenv
from vecenv.faults import Inject
from vecenv.spec.seeding import episode_seed

RESUME = {"on_fault": "resume", "start_method": "fork"}


def killing(every=3, also=lambda envs, step: None):
    def before_step(envs, step):
        also(envs, step)
        if step % every == 0:
            kill_worker(envs, step % envs.num_envs)

    return before_step


def faulted_rows(seen):
    return np.array([entry[1][9] for entry in seen if len(entry) == 2]).sum(0).tolist()


def reasons(caplog):
    return [text for text in caplog.messages if "cannot be resumed" in text]


def meddle(envs, step):
    if step == 5:
        envs.reset(options={"start": 4}, env_ids=[0, 3])
    if step in (9, 22):
        envs.set_attr("bonus", step / 2)


@pytest.mark.slow
@pytest.mark.parametrize("standby", [0, 1])
@pytest.mark.parametrize("autoreset", MODES)
def test_killed_workers_change_nothing(autoreset, standby):
    settings = {"autoreset": autoreset, "infos": "all", **RESUME}
    *expected, none = run(Walk, 4, 30, meddle, workers=0, **settings)
    *got, resumed = run(Walk, 4, 30, killing(3, meddle), workers=2, standby=standby, **settings)
    assert got == expected and none == 0 and resumed >= 10


@pytest.mark.parametrize("autoreset", MODES)
def test_a_game_may_be_lost_at_every_step(autoreset, tmp_path):
    game, settings = functools.partial(Cued, tmp_path / "cue"), {"workers": 0, **RESUME}
    *expected, _ = run(game, 1, autoreset=autoreset, max_restarts=1, **settings)
    cue = lambda envs, step: (tmp_path / "cue").touch()  # noqa: E731
    assert run(game, 1, 40, cue, autoreset=autoreset, max_restarts=1, **settings) == (*expected, 40)


@pytest.mark.parametrize("game", ["mock:battle", "mpe:simple_spread", "gym:CartPole-v1", OwnMap])
def test_games_of_every_kind_resume(game):
    *expected, _ = run(game, 4, 40, workers=0, **RESUME)
    assert run(game, 4, 40, killing(7), workers=2, **RESUME) == (*expected, 12)


def test_a_call_in_the_episode_is_made_again():
    def push(envs, step):
        envs.call("push", step)

    assert run(Walk, 2, 20, killing(3, push), **RESUME)[:2] == run(Walk, 2, 20, push, **RESUME)[:2]


def test_an_episode_with_a_call_that_has_failed_is_not_trusted(caplog):
    def fail_and_kill(envs, step):
        if step == 2:
            with pytest.raises(vecenv.GameError, match="TypeError"):
                envs.call("push", "far")
            kill_worker(envs)

    _, summary, resumed = run(Walk, 1, 6, fail_and_kill, **RESUME)
    assert (summary["faults"], resumed) == (1, 0)
    assert "'push' has failed in the middle of it" in reasons(caplog)[0]


def test_a_request_finds_the_game_where_it_was_and_leaves_the_batch_alone():
    with vecenv.make(Walk, 2, workers=1, copy=False, seed=0, **RESUME) as envs:
        batch = play(envs, envs.reset(), 3)[1]
        before, places = whole(batch), envs.get_attr("place")
        kill_worker(envs)
        assert envs.get_attr("place") == places and whole(batch) == before
        assert envs.stats.summary()["resumed"] == 2


@pytest.mark.parametrize("standby", [0, 1])
@pytest.mark.parametrize("autoreset", MODES)
def test_a_game_that_does_not_repeat_gets_an_ordinary_fault(autoreset, standby, caplog):
    def kill(envs, step):
        if step == 2:
            kill_worker(envs)

    settings = {"autoreset": autoreset, "standby": standby, **RESUME}
    seen, summary, resumed = run(Unrepeatable, 1, 20, kill, **settings)
    assert (faulted_rows(seen), summary["faults"], resumed) == ([1], 1, 0)
    assert reasons(caplog) == [
        "env 0's episode cannot be resumed: the game does not repeat, and shows something else at "
        "step 1"
    ]


def test_a_game_that_is_seeded_once_does_not_begin_its_episodes_again():
    def kill(envs, step):
        if step == 25:
            kill_worker(envs)

    seen, summary, _ = run(SeededOnce, 1, 60, kill, workers=1, **RESUME)
    firsts = [entry[1][0][0][0][1] for entry in seen[1:] if entry[1][0][0][0][0] == 0]
    assert summary["faults"] == 1 and len(set(firsts)) == len(firsts) > 5


def test_an_episode_that_kills_its_game_again_is_cut_and_its_neighbours_are_not(caplog):
    seen, summary, resumed = run(Trap, 3, 3, workers=1, game_kwargs={"kills": True}, **RESUME)
    expected = run(Walk, 3, 3, workers=0, **RESUME)[0]
    assert faulted_rows(seen) == [0, 1, 0] and summary["faults"] == 1 and resumed >= 2
    assert seen[-1][1][0][::2] == expected[-1][1][0][::2]
    assert reasons(caplog) == [
        "env 1's episode cannot be resumed: it has killed its game twice at one step"
    ]


@pytest.mark.parametrize("kind", ["crash", "lose"])
def test_of_a_batched_game_only_the_row_that_kills_it_is_cut(kind):
    trap = Inject(kind, step=3, env_ids=2)
    seen, _, _ = run("mpe:simple_spread", 4, 4, workers=1, transforms=[trap], **RESUME)
    assert faulted_rows(seen) == [0, 0, 1, 0]


def test_a_request_to_a_batched_game_bars_resuming(caplog):
    def meddle_and_kill(envs, step):
        if step == 2:
            envs.set_attr("max_cycles", 10)
            kill_worker(envs)

    seen, _, _ = run("mpe:simple_spread", 2, 4, meddle_and_kill, workers=1, **RESUME)
    assert faulted_rows(seen) == [1, 1]
    assert "'max_cycles' has reached a batched game" in reasons(caplog)[0]


@pytest.mark.parametrize("standby", [0, 1])
@pytest.mark.parametrize("autoreset", MODES)
def test_a_seed_that_kills_every_reset_is_passed_over(autoreset, standby):
    kwargs = {"kills": True, "bad_seed": episode_seed(7, 1)}
    settings = {"autoreset": autoreset, "standby": standby, "seed": [7], **RESUME}
    with vecenv.make(Trap, game_kwargs=kwargs, **settings) as envs:
        play(envs, envs.reset(), 30)
        assert [each.index for each in envs.stats.episodes if each.index][:2] == [2, 3]
        assert envs.stats.summary()["faults"] == 1


@pytest.mark.parametrize(
    ("steps", "ballast"), [(2, 17 << 20), pytest.param(100_001, 0, marks=pytest.mark.slow)]
)
def test_an_episode_that_has_outgrown_the_journal_is_cut(steps, ballast, caplog):
    with vecenv.make(lambda: Fragile(length=10**9), workers=0, **RESUME) as envs:
        envs.reset()
        envs.set_attr("ballast", bytes(ballast))
        for _ in range(steps):
            envs.step([[0, 0]])
        assert envs.step([[1, 0]]).faulted.all()
    assert re.search("outgrown the journal's 100,000 steps or 16 MiB", reasons(caplog)[0])


def test_an_interrupt_in_a_replay_leaves_an_ordinary_fault(tmp_path):
    class Interrupted(Cued):
        def step(self, actions):
            if not self.t and interrupts:
                raise interrupts.pop()
            return super().step(actions)

    interrupts = []
    with vecenv.make(lambda: Interrupted(tmp_path / "cue"), workers=0, **RESUME) as envs:
        play(envs, envs.reset(), 2)
        interrupts.append(KeyboardInterrupt)
        (tmp_path / "cue").touch()
        with pytest.raises(KeyboardInterrupt):
            envs.step(envs.sample_actions())
        assert faulted_rows(play(envs, envs.reset(), 12)[0]) == [0]
        assert envs.stats.summary()["faults"] == 1


@pytest.mark.parametrize("where", ["__init__", "reset", "push", "step"])
def test_a_game_that_raises_in_the_replay_gets_an_ordinary_fault(where, tmp_path, caplog):
    def failing(self, *args):
        with contextlib.suppress(FileNotFoundError):
            if not (tmp_path / "lose").exists():
                (tmp_path / "raise").unlink()
                raise ValueError("on cue")
        return getattr(Cued, where)(self, *args)

    game = functools.partial(type("Moody", (Cued,), {where: failing}), tmp_path / "lose")
    with vecenv.make(game, workers=0, **RESUME) as envs:
        envs.reset()
        envs.call("push", 1)
        envs.step([[0, 0]])
        (tmp_path / "lose").touch()
        (tmp_path / "raise").touch()
        assert faulted_rows(play(envs, envs.observe(), 1)[0]) == [1]
        assert faulted_rows(play(envs, envs.observe(), 20)[0]) == [0]
        assert [envs.stats.summary()[key] for key in ("faults", "resumed")] == [1, 0]
    (reason,) = reasons(caplog)
    assert re.search("in the replay, the game raised in .*ValueError: on cue", reason)


def test_a_game_that_is_lost_after_an_error_does_not_replay_the_failed_episode():
    with vecenv.make(Trap, 2, game_kwargs={"step": 1}, workers=1, **RESUME) as envs:
        envs.reset()
        with pytest.raises(vecenv.GameError, match="trapped"):
            envs.step([[0, 0]] * 2)
        (before,) = envs.processes()
        kill_worker(envs)
        assert envs.reset().obs[:, 0, 0].tolist() == [0, 0] and not envs.stats.faults
        (after,) = envs.processes()
    assert (after.kind, after.env_ids) == ("worker", (0, 1)) and after.pid != before.pid
