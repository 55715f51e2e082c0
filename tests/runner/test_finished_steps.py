"""A step that has ended its episode is delivered, whatever becomes of the game afterwards."""

import functools
import random

import pytest
from fault_games import EPISODE, Clock, Clocks, T, assert_won, send, step
from gymnasium.spaces import Discrete, Text
from making import make

import vecenv
from vecenv.episode_log import EpisodeLog, read_log
from vecenv.faults import Inject

SHORT = functools.partial(Clock, 2)


def in_second_reset(kind, env=1, once=True):
    return Inject(kind, phase="reset", episode=2, env_ids=env, once=once)


def test_it_survives_without_a_futex_too(mode):
    with make(SHORT, 2, in_second_reset("crash"), workers=1) as envs:
        envs.reset()
        step(envs)
        assert_won(step(envs), 0, 2)


@pytest.mark.parametrize(("game", "kind"), [(Clock, "crash"), (Clocks, "crash"), (Clocks, "lose")])
def test_a_neighbour_in_mid_episode_is_still_cut(game, kind):
    with make(game, 2, in_second_reset(kind), workers=1) as envs:
        envs.reset()
        send(envs, [1])
        envs.recv()
        batch = [step(envs) for _ in range(3)][-1]
        assert_won(batch, 1, 4)
        assert batch.faulted[0] and batch.final_obs[0, 0, T] == 2


@pytest.mark.parametrize("game", [Clock, Clocks])
def test_in_next_step_mode_a_win_survives_its_neighbours_reset(game):
    with make(game, 2, in_second_reset("crash"), workers=1, autoreset="next_step") as envs:
        envs.reset()
        send(envs, [1])
        envs.recv()
        batch = [step(envs) for _ in range(4)][-1]
        assert_won(batch, 0, 4)
        assert batch.obs[:, 0, T].tolist() == [4, 0] and not batch.acting[0].any()
        batch = step(envs)
        assert batch.obs[:, 0, T].tolist() == [0, 1] and not batch.done.any()
        assert envs.stats.summary()["episodes"] == 2


class Lucky(Clock):
    def show(self, **fields):
        self.speed = random.SystemRandom().random()
        return super().show(**fields)


@pytest.mark.parametrize(("game", "once"), [(SHORT, False), (functools.partial(Lucky, 2), True)])
def test_it_survives_when_resuming_fails(game, once, caplog):
    with make(game, 2, in_second_reset("crash", once=once), on_fault="resume") as envs:
        envs.reset()
        step(envs)
        batch = step(envs)
        assert_won(batch, 1, 2)
        assert batch.infos[1] == {"battle_won": True} and batch.obs[1, 0, EPISODE] == 1
    assert "env 1's episode cannot be resumed" in caplog.text


def test_it_survives_a_standby_that_cannot_be_reset():
    class Fussy(Clock):
        def reset(self, seed, options):
            if seed == options["fatal"]:
                raise vecenv.GameFault("not with this seed")
            return super().reset(seed, options)

    with make(SHORT, 1, workers=0, journal=True) as envs:
        envs.reset()
        second = [step(envs) for _ in range(4)][-1].episodes[0].seed
    with make(functools.partial(Fussy, 2), 1, standby=1, journal=True) as envs:
        envs.reset(options={"fatal": second})
        step(envs)
        assert_won(step(envs), 0, 2)
        assert envs.stats.summary()["faults"]


class Speaker(vecenv.Game):
    spec = vecenv.GameSpec(["a", "b"], Text(9), Discrete(2))

    def reset(self, seed, options):
        return vecenv.Timestep(["hello"] * 2)

    def step(self, actions):
        return vecenv.Timestep(["goodbye"] * 2, terminated=True, info={"essay": "x" * 2**21})


def test_its_objects_and_a_large_info_survive():
    with make(Speaker, 2, in_second_reset("crash"), workers=1) as envs:
        envs.reset()
        for _ in range(2):  # with the fault, and without
            batch = step(envs)
            assert (batch.final_obs == "goodbye").all() and (batch.obs == "hello").all()
            assert [len(info["essay"]) for info in batch.infos] == [2**21] * 2


def test_an_episode_that_an_error_keeps_from_view_is_counted_and_logged(tmp_path):
    with (
        make(SHORT, 2, in_second_reset("raise"), workers=0) as envs,
        EpisodeLog(envs, tmp_path / "log.jsonl") as log,
    ):
        envs.reset()
        step(envs)
        with pytest.raises(vecenv.GameError, match="injected"):
            step(envs)
        log.write(envs.reset())
        assert [envs.stats.summary()[key] for key in ("episodes", "steps")] == [2, 4]
    assert [each["env"] for each in read_log(tmp_path / "log.jsonl", type="episode")] == [0, 1]
