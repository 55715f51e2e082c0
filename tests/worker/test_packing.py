"""Odd values from games are stored exactly, and cost only themselves a slow copy."""

import collections

import numpy as np
import pytest
from games import Branches, Counter, Sum
from gymnasium import spaces

import vecenv
from vecenv.compiled import COMPILED
from vecenv.spec import conversion


def shown(obs, dtype):
    class Fixed(vecenv.Game):
        spec = vecenv.GameSpec("a", spaces.Box(0, 1, (2,), dtype), spaces.Discrete(2))

        def reset(self, seed, options):
            return vecenv.Timestep([obs])

        step = None

    with vecenv.make(Fixed, workers=0) as envs:
        return envs.reset().obs[0, 0].tolist()


def test_a_large_int_beside_a_float_is_not_rounded():
    assert shown([2**53 + 1, 1.0], np.int64) == [2**53 + 1, 1]


def test_a_large_int_is_rounded_once():
    value = np.array([2**54 + 2**30 + 1, 0])
    assert shown(value, np.float32) == value.astype(np.float32).tolist()


def test_an_overflow_gets_numpys_warning():
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert shown([1e300, 0.0], np.float32) == [np.inf, 0]


def test_a_subclass_of_dict_is_read_through_its_own_method():
    class Tenfold(dict):
        def __getitem__(self, key):
            return 10 * super().__getitem__(key)

    class Scaled(Counter):
        def step(self, actions):
            obs, rewards, *rest = super().step(actions)
            return obs, Tenfold(rewards), *rest

    with vecenv.make(Scaled, workers=0) as envs:
        envs.reset()
        assert envs.step([[1, 2]]).rewards.tolist() == [[10, 20]]


def test_a_key_that_empties_its_dict_when_compared_does_no_harm():
    class Hostile(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            self.home.clear()
            return True

    class Emptying(vecenv.Game):
        part = spaces.Box(0, 9, (1,))
        spec = vecenv.GameSpec("a", spaces.Dict(x=part, y=part), spaces.Discrete(2))

        def reset(self, seed, options):
            key = Hostile("y")
            key.home = {"x": np.ones(1, np.float32), key: np.ones(1, np.float32)}
            return vecenv.Timestep([key.home])

        step = None

    with vecenv.make(Emptying, workers=0) as envs, pytest.raises(vecenv.GameError, match="entries"):
        envs.reset()


@pytest.fixture
def slow_copies(monkeypatch):
    """Every value that reaches `convert`, which asks this of each."""
    values, original = [], conversion._may_be_rounded
    monkeypatch.setattr(
        conversion, "_may_be_rounded", lambda *given: values.append(given[0]) or original(*given)
    )
    return values


@pytest.mark.skipif(not COMPILED, reason="the Python twin leaves lists to numpy")
@pytest.mark.parametrize(
    "game",
    [
        "mock:battle",
        "mock:football",
        "gym:CartPole-v1",
        "gym:Pendulum-v1",
        "gym:lbforaging:Foraging-8x8-2p-1f-v3",
        "pettingzoo:simple_spread",
        "pettingzoo:simple_tag",
        "pettingzoo:connect_four",
    ],
)
def test_real_games_need_no_slow_copy_through_deaths_and_endings(game, slow_copies):
    with vecenv.make(game, 2, workers=0, seed=0, max_episode_steps=60) as envs:
        envs.reset()
        slow_copies.clear()  # each game's first state is checked against its space
        while envs.stats.summary()["episodes"] < 3:
            envs.step(envs.sample_actions())
    assert slow_copies == []


@pytest.mark.skipif(not COMPILED, reason="the Python twin leaves lists to numpy")
def test_an_odd_value_alone_is_copied_slowly(slow_copies):
    class OddState(Counter):
        def state(self):
            return range(2) if vecenv.current_env_id() == 1 else super().state()

    with vecenv.make(OddState, 3, workers=0) as envs:
        envs.reset()
        slow_copies.clear()
        assert envs.step([[1, 1]] * 3).state.tolist() == [[0, 1]] * 3
    assert slow_copies == [range(2)]


def test_other_mappings_are_read_as_a_plain_loop_would():
    class Loose(Counter):
        def step(self, actions):
            obs, _, ends, cuts, infos = super().step(actions)
            rewards = collections.defaultdict(lambda: -1.0, a=2.0)
            return obs, rewards, ends, cuts, {**infos, "b": collections.UserDict(infos["b"])}

    with vecenv.make(Loose, workers=0) as envs:
        envs.reset()
        batch = envs.step([[1, 2]])
    assert batch.rewards.tolist() == [[2, -1]]
    assert batch.avail_actions.tolist() == [[[True, False, True]] * 2]


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("kind", [np.matrix, memoryview])
def test_a_whole_team_may_come_in_anything_that_numpy_reads(kind):
    class Team(vecenv.Game):
        spec = vecenv.GameSpec("ab", spaces.Box(0, 1, (2,)), spaces.Discrete(2))
        step = None

        def reset(self, seed, options):
            return vecenv.Timestep(kind(np.eye(2)))

    with vecenv.make(Team, workers=0) as envs:
        assert envs.reset().obs.tolist() == [[[1, 0], [0, 1]]]


def test_a_batched_games_infos_may_be_a_tuple():
    class Tupled(Sum):
        def step(self, rows, actions):
            super().step(rows, actions)
            return tuple({"row": int(row)} for row in rows)

    with vecenv.make(Tupled, 2, workers=0, infos="all") as envs:
        envs.reset()
        assert list(envs.step([[1, 1]] * 2).infos) == [{"row": 0}, {"row": 1}]


@pytest.mark.parametrize("masks", [{"a": None, "b": None}, [None], 1])
def test_branch_masks_that_are_not_one_per_agent_are_an_error(masks):
    class Odd(Branches):
        def step(self, actions):
            return super().step(actions)._replace(avail_actions=masks)

    with (
        vecenv.make(Odd, workers=0) as envs,
        pytest.raises(vecenv.GameError, match="one per agent"),
    ):
        envs.reset()
