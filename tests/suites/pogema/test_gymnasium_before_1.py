"""vecenv beside Gymnasium 0.28.1. The last test runs the others again beside 0.29.1."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from conformance import assert_same, contents
from gymnasium import spaces, wrappers
from gymnasium.experimental import vector as experimental
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnvWrapper
from making import make
from vector_envs import assert_equal

import vecenv
from vecenv import ConfigError, GameError
from vecenv.adapters.gymnasium import wrap
from vecenv.spec.spaces import OpaqueSpace
from vecenv.spec.wrappers import owner
from vecenv.transforms import FrameStack, PreviousStep
from vecenv.values import plain

IS_0_28 = gymnasium.__version__ == "0.28.1"
KINDS = [SyncVectorEnv, AsyncVectorEnv, experimental.SyncVectorEnv, experimental.AsyncVectorEnv]


class Corridor(gymnasium.Env):
    """Nested spaces and infos, a mask from a method, and a length that can be set."""

    action_space = spaces.Discrete(3)
    length = 2

    def __init__(self, high=1.0):
        place = spaces.Tuple([spaces.MultiDiscrete([9, 2]), spaces.Discrete(9)])
        self.observation_space = spaces.Dict(noise=spaces.Box(0, high, (2,)), place=place)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length + int(self.np_random.integers(3))
        return self.view(), {"first": self.left}

    def step(self, action):
        self.left -= 1
        return self.view(), float(action), not self.left, False, {"deep": {"left": self.left}}

    def view(self):
        place = np.array([self.left, 1]), self.left
        return {"noise": self.np_random.random(2, np.float32), "place": place}


class Masked(Corridor):
    def action_masks(self):
        return np.arange(3) != self.left % 3


def corridor():
    return wrappers.TimeLimit(Corridor(), 3)


def masked():
    return wrappers.TimeLimit(Masked(), 3)


def counted_pole():
    """As CleanRL's `make_env` builds it."""
    return wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1", max_episode_steps=14))


def play(env):
    env.action_space.seed(0)
    results = [env.reset(seed=5)] + [env.step(env.action_space.sample()) for _ in range(40)]
    env.close()
    return results


def test_recognising_a_wrapped_game_warns_of_nothing():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with vecenv.make("gym:CartPole-v1", workers=0) as envs:
            envs.reset()
    assert [str(each.message) for each in caught if "wrappers" in str(each.message)] == []


@pytest.mark.parametrize(
    ("factory", "wrapper"),
    [
        (counted_pole, lambda env: env),
        (counted_pole, wrappers.NormalizeObservation),
        (counted_pole, wrappers.NormalizeReward),
        (corridor, VectorEnvWrapper),
        (corridor, wrappers.RecordEpisodeStatistics),
        (corridor, wrappers.VectorListInfo),
    ],
)
def test_the_adapter_equals_sync_vector_env(factory, wrapper):
    ours, theirs = wrap(make(factory, 3, workers=1)), SyncVectorEnv([factory] * 3)
    assert ours.observation_space == theirs.observation_space
    assert ours.action_space == theirs.action_space
    assert_equal(play(wrapper(ours)), play(wrapper(theirs)))
    assert ours.runner.closed and ours.runner.stats.summary()["episodes"] > 6


def test_each_agent_gets_a_final_observation_and_a_final_info():
    env = wrap(make("mock:battle", workers=0, max_episode_steps=1))
    env.reset()
    info = env.step(env.action_masks().argmax(axis=1))[4]
    assert [obs.shape for obs in info["final_observation"]] == [(30,)] * 6
    assert [each["dead_allies"] for each in info["final_info"]] == [0] * 6
    env.close()


def test_the_adapter_has_each_games_bounds():
    env = wrap(make(Corridor, game_kwargs=[{"high": 1.0}, {"high": 2.0}], workers=0))
    assert env.observation_space["noise"].high.tolist() == [[1, 1], [2, 2]]
    assert env.observation_space.contains(env.reset()[0])
    env.close()


def played(game, *transforms, **settings):
    with make(game, 2, *transforms, seed=[1, 2], workers=1, **settings) as envs:
        seen = [contents(envs.reset())]
        seen += [contents(envs.step(envs.sample_actions())) for _ in range(30)]
        assert envs.stats.summary()["episodes"] >= 2
        return seen


@pytest.mark.parametrize("kind", KINDS)
def test_a_vector_env_plays_as_its_single_envs(kind):
    assert_same(played(lambda num_envs: kind([corridor] * num_envs)), played(corridor))


@pytest.mark.parametrize("kind", KINDS)
def test_a_vector_env_refuses_next_step(kind):
    with pytest.raises(ConfigError, match='pass autoreset="same_step"'):
        make(lambda num_envs: kind([corridor] * num_envs), autoreset="next_step")


@pytest.mark.parametrize("kind", KINDS)
def test_masks_and_attributes_are_read_through_the_wrappers_in_a_vector_env(kind):
    with make(lambda num_envs: kind([masked] * num_envs), workers=1) as envs:
        batch = envs.reset()
        left = envs.get_attr("left")
        assert batch.avail_actions[:, 0].argmin(axis=1).tolist() == [n % 3 for n in left]
        with pytest.raises(GameError, match="no_such_thing"):
            envs.get_attr("no_such_thing")
        envs.step(envs.sample_actions())
        assert envs.get_attr("left") == [n - 1 for n in left] and not envs.stats.faults


@pytest.mark.parametrize("kind", KINDS)
def test_a_setting_reaches_the_games_in_a_vector_env(kind):
    with make(lambda num_envs: kind([corridor] * num_envs), workers=1) as envs:
        envs.set_attr("length", 6)
        assert envs.reset().obs["place"][1].min() >= 6


def test_make_vec_and_a_wrapped_vector_env_play_as_single_envs():
    def counted(num_envs):
        return wrappers.RecordEpisodeStatistics(gymnasium.vector.make("CartPole-v1", num_envs))

    expected = played("gym:CartPole-v1", infos="none")
    for build in (counted, lambda num_envs: gymnasium.make_vec("CartPole-v1", num_envs, "sync")):
        assert_same(played(build, infos="none"), expected)


def test_a_registration_reaches_a_spawned_worker_and_attributes_reach_its_game():
    gymnasium.register("Corridor-v0", lambda high: Corridor(high), kwargs={"high": 2.0})
    with make("gym:Corridor-v0", 1, start_method="spawn") as envs:
        envs.set_attr("length", 6)
        assert envs.reset().obs["place"][1].item() >= 6


def test_looking_through_wrappers_does_not_warn():
    env = corridor()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert owner(env, "no_such_thing") is owner(env, "length") is env.unwrapped


def test_a_multi_discrete_space_is_transformed_and_checked():
    assert len(played(corridor, PreviousStep(), FrameStack(2))) == 31
    assert vecenv.check(corridor).sound


@pytest.mark.parametrize(
    ("one", "other", "joined"),
    [
        (spaces.MultiDiscrete([3]), spaces.MultiDiscrete([3, 3]), spaces.MultiDiscrete([3, 3])),
        (spaces.Box(0, 1, (2,), np.uint8), spaces.Box(0, 1, (2,)), spaces.Box(0, 1, (2,))),
    ],
)
def test_padding_tells_apart_spaces_that_gymnasium_takes_for_equal(one, other, joined):
    class Pair(vecenv.Game):
        spec = vecenv.GameSpec(["a", "b"], [one, other], spaces.Discrete(2))

        def reset(self, seed, options):
            return vecenv.Timestep([np.ones(one.shape), np.ones(other.shape)])

        step = reset

    with make(Pair, 1, workers=0, pad=True) as envs:
        obs = envs.reset().obs
    assert (obs.shape[2:], obs.dtype) == (joined.shape, joined.dtype)


def from_a_newer_server(kind, **fields):
    text, blobs = plain.encode(fields)
    text = f'{{"$": "space", "kind": "{kind}", "fields": {text}}}'
    return plain.decode(text, blobs, from_server=True)


def test_a_newer_servers_space_is_built_or_refused_with_the_reason():
    nvec = np.array([2, 3])
    assert from_a_newer_server("OneOf", spaces=[]) == OpaqueSpace("OneOf")
    built = from_a_newer_server("MultiDiscrete", nvec=nvec, start=0 * nvec, dtype="<i8")
    assert built == plain.decode(*plain.encode(built), from_server=True)
    assert built == spaces.MultiDiscrete(nvec)
    with pytest.raises(ConfigError, match=r"cannot have the dtype .* install a later Gymnasium"):
        from_a_newer_server("Discrete", n=2, start=0, dtype="|i1")
    if IS_0_28:
        with pytest.raises(ConfigError, match=r"cannot have the start \[2 3\]"):
            from_a_newer_server("MultiDiscrete", nvec=nvec, start=nvec, dtype="<i8")


@pytest.mark.skipif(not IS_0_28, reason="this is the run that it starts")
def test_the_same_beside_0_29():
    path = [str(Path(sys.prefix, "gymnasium-0.29")), *filter(None, [os.getenv("PYTHONPATH")])]
    script = "import gymnasium, pytest; assert gymnasium.__version__ == '0.29.1'; "
    script += f"raise SystemExit(pytest.main(['-q', {__file__!r}]))"
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(path)}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0
