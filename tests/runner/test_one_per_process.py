"""A game whose library has one state for the whole process."""

import os
import sys
import types

import gymnasium
import numpy as np
import pytest
from processes import kill

import vecenv
from vecenv.hosts.local.host import LocalHost
from vecenv.transforms import FrameStack


class Clock(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 99, (2,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.pid = os.getpid()

    def look(self, passed):
        os.environ["CLOCK"] = str(passed and int(os.environ["CLOCK"]) + 1)
        return np.float32([int(os.environ["CLOCK"]), self.np_random.random()])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(0), {}

    def step(self, action):
        return self.look(1), 0.0, False, False, {}


class Singleton(Clock):
    one_per_process = True


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setenv("CLOCK", "0")


def play(envs):
    envs.reset()
    return envs.step(envs.sample_actions()).obs


@pytest.mark.parametrize("workers", [None, 1])
def test_each_env_gets_a_worker_and_the_values_that_it_would_have_had(workers):
    with vecenv.make(Clock, 4, workers=4, seed=1) as envs:
        expected = play(envs)
    wrapped = lambda: gymnasium.wrappers.TimeLimit(Singleton(), 9)  # noqa: E731
    with vecenv.make(wrapped, 4, workers=workers, seed=1) as envs:
        assert np.array_equal(play(envs), expected) and (expected[..., 0] == 1).all()
        assert [info.env_ids for info in envs.processes()] == [(0,), (1,), (2,), (3,)]
        assert not envs.stats.faults and not any(info.restarts for info in envs.processes())
        kill(envs.get_attr("pid")[0])
        assert envs.step(envs.sample_actions()).faulted.tolist() == [True, False, False, False]
        assert len(set(envs.get_attr("pid"))) == 4


def test_it_is_seen_through_a_transform_and_may_be_rebuilt_in_its_worker():
    lose = vecenv.faults.Inject("lose", step=1, env_ids=0, once=True)
    with vecenv.make(Singleton, 2, workers=1, transforms=[FrameStack(2), lose]) as envs:
        pids = envs.get_attr("pid")
        play(envs)
        assert len(envs.stats.faults) == 1 and envs.get_attr("pid") == pids and len(set(pids)) == 2


def test_settings_without_enough_workers_are_refused(monkeypatch):
    with pytest.raises(vecenv.ConfigError, match=r"only one Singleton .* worker of its own"):
        vecenv.make(Singleton, 2, workers=0)
    monkeypatch.setattr(LocalHost.__init__, "__defaults__", (2,))
    with pytest.raises(vecenv.ConfigError, match="allow that many workers"):
        vecenv.make(Singleton, 3, workers=1)


def test_two_runners_cannot_both_have_one_in_the_trainers_process():
    with vecenv.make(Singleton, workers=0), pytest.raises(vecenv.GameError, match="another runner"):
        vecenv.make(Singleton, workers=0)
    with vecenv.make(Singleton, workers=0) as envs:
        assert play(envs)[0, 0, 0] == 1


def test_libsumo_is_known_but_only_for_the_games_that_use_it(monkeypatch):
    libsumo = types.ModuleType("libsumo")
    libsumo.start = print
    monkeypatch.setitem(sys.modules, "libsumo", libsumo)
    vecenv.make(Clock, 2, workers=0).close()
    monkeypatch.setitem(globals(), "traci", libsumo)
    with pytest.raises(vecenv.ConfigError, match="one_per_process"):
        vecenv.make(Clock, 2, workers=0)
