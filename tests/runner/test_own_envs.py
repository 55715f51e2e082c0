"""Nothing that one env has or does leaks into another."""

import dataclasses
import multiprocessing
import operator
import random
import threading

import gymnasium
import numpy as np
import pytest
from conformance import play
from fault_games import Clock
from games import Counter, Roster

import vecenv
from vecenv.faults import Inject
from vecenv.values.copying import own_copy


class Hidden(gymnasium.Env):
    """A wrapper that is none of Gymnasium's, and has its own name for what it wraps."""

    def __init__(self, inner):
        self._inner = inner
        self.observation_space, self.action_space = inner.observation_space, inner.action_space

    def reset(self, seed=None, options=None):
        return self._inner.reset(seed=seed)

    def step(self, action):
        return self._inner.step(action)


class Derived(Hidden):
    def step(self, action):
        return super().step(action)


class Listed(Hidden):
    def __init__(self, inner):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.tasks = [inner]

    def step(self, action):
        return self.play(action)

    def play(self, action):
        return self.tasks[0].step(action)


@pytest.mark.parametrize(
    ("build", "wrap"),
    [
        (lambda: gymnasium.make("CartPole-v1"), gymnasium.wrappers.RecordEpisodeStatistics),
        *[(lambda: gymnasium.make("CartPole-v1"), kind) for kind in (Hidden, Derived, Listed)],
        (Clock, vecenv.GameWrapper),
    ],
)
def test_a_shared_game_is_refused_however_it_is_wrapped(build, wrap):
    shared = build()
    with pytest.raises(vecenv.GameError, match="same object as for env 0"):
        vecenv.make(lambda: wrap(shared), 2, workers=0)
    vecenv.make(lambda: wrap(build()), 2, workers=0).close()


def test_envs_may_share_a_game_that_they_only_read():
    class Reader(Hidden):
        def step(self, action):
            return super().step(action % self.template.action_space.n)

    def build():
        env = Reader(gymnasium.make("CartPole-v1"))
        env.template = template
        return env

    template = gymnasium.make("CartPole-v1")
    with vecenv.make(build, 2, workers=0) as envs:
        assert len(play(envs, 1)[-1]) == 2


@dataclasses.dataclass
class Settings:
    levels: list


class Hoarder(Clock):
    def __init__(self, config):
        super().__init__()
        self.config = config
        config["list"].append(1)
        config["object"].levels.append(1)
        config["array"] += 1

    def counts(self, more):
        more.append(1)
        config = self.config
        return len(config["list"]), len(config["object"].levels), config["array"].sum(), len(more)


@pytest.mark.parametrize("workers", [0, 1])
def test_each_game_gets_its_own_options_and_arguments_after_a_restart_too(workers):
    config = {"list": [], "object": Settings([]), "array": np.zeros(1)}
    settings = {"workers": workers, "start_method": "fork", "game_kwargs": {"config": config}}
    with vecenv.make(
        Hoarder, 3, transforms=[Inject("lose", step=1, env_ids=1)], **settings
    ) as envs:
        assert play(envs, 1)[-1].faulted[1]
        assert envs.call("counts", []) == [(1, 1, 1, 1)] * 3
    assert not config["list"]


def test_what_is_there_to_be_shared_is_not_copied():
    table = np.zeros(3)
    table.flags.writeable = False
    config = {"list": [], "object": Settings([]), "array": np.zeros(1)}
    config |= {"lock": threading.Lock(), "table": table}
    with vecenv.make(Hoarder, 2, workers=0, game_kwargs={"config": config}) as envs:
        for own in envs.get_attr("config"):
            assert own["lock"] is config["lock"] and own["table"] is table
            assert own["list"] == [1]


def test_shared_memory_and_streams_stay_shared_within_an_object_that_is_copied():
    memory = np.frombuffer(multiprocessing.RawArray("d", 1))
    shared = [memory, multiprocessing.RawValue("d"), np.random.default_rng(0), iter(range(9))]
    own = own_copy(original := Settings(shared))
    assert own.levels is not original.levels
    assert all(map(operator.is_, own.levels, shared))


def test_an_object_that_cannot_be_copied_is_never_given_half_built():
    locked = Settings([threading.Lock()])
    for order in (1, -1):
        outer, inner = own_copy([Settings([locked]), locked][::order])[::order]
        assert inner is locked and outer.levels[0] is locked


class Scale(vecenv.GameWrapper):
    factor = 1

    def step(self, actions):
        shown = self.game.step(actions)
        return shown._replace(rewards=np.multiply(shown.rewards, self.factor))

    def times(self, number):
        return number * self.factor


@pytest.mark.parametrize("game", [Clock, Counter])
def test_attributes_and_calls_reach_a_transform_after_a_restart_too(game):
    transforms = [Scale, Inject("lose", step=1, once=True)]
    with vecenv.make(game, 2, workers=0, transforms=transforms) as envs:
        envs.set_attr("factor", 5, env_ids=1)
        assert play(envs, 1)[-1].faulted.all()
        assert envs.get_attr("factor") == [1, 5] and envs.call("times", 2) == [2, 10]
        assert envs.step([[1, 1], [1, 1]]).rewards.tolist() == [[1, 1], [5, 5]]
        assert envs.get_attr("t") == [1, 1]


class Gambler(Clock):
    """Env 1 shows global random numbers. Env 0 only seeds the global generators."""

    def __init__(self, seed):
        super().__init__(length=99)
        self.reseed(seed)

    def reseed(self, seed):
        if seed is not None:
            random.seed(seed)
            np.random.seed(seed)

    def reset(self, seed, options):
        self.reseed(seed)
        return super().reset(seed, options)

    def step(self, actions):
        self.speed = random.random() + np.random.random() if self.env_id else 0
        return super().step(actions)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_restart_leaves_another_envs_global_generators_alone(workers):
    def luck(*transforms):
        settings = {"workers": workers, "start_method": "fork", "transforms": transforms}
        with vecenv.make(Gambler, 2, seed=0, **settings) as envs:
            return [batch.obs[1, 0, -1] for batch in play(envs, 5)], len(envs.stats.faults)

    calm, _ = luck()
    assert luck(Inject("lose", step=2, env_ids=0, once=True)) == (calm, 1)
    assert len(set(calm)) == 6


def test_mean_return_is_over_those_who_played():
    with vecenv.make(Roster, workers=0, max_episode_steps=2) as envs:
        assert play(envs, 2)[-1].episodes[0].returns == (2, 2, 0)
        assert envs.stats.summary()["mean_return"] == envs.stats.recent()["mean_return"] == 2
        assert vecenv.evaluate(envs, envs.sample_actions, episodes=1)["mean_return"] == 2
