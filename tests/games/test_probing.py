"""Games that declare their spaces late, and what is said when vecenv's own questions fail."""

import gymnasium
import numpy as np
import pytest
from conformance import play
from games import Counter
from gymnasium import spaces
from published_games import PAIR, Catch, Cells, Squad, pair

import vecenv
from vecenv.errors import FailureCode


class LateGymnasium(gymnasium.Env):
    resets = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space, self.action_space = PAIR, spaces.Discrete(2)
        self.resets += 1
        return pair(self.resets, self.np_random.integers(99)), {}

    def step(self, action):
        return pair(0, 0), 0.0, False, False, {}


class LateProperty(LateGymnasium):
    @property
    def action_space(self):
        if not self.resets:
            raise RuntimeError("call reset() first")
        return spaces.Discrete(2)

    @action_space.setter
    def action_space(self, space):
        pass


class LateRllib(LateGymnasium):
    possible_agents, observation_space, action_space = ("a",), None, None

    def reset(self, *, seed=None, options=None):
        return {"a": super().reset(seed=seed)[0]}, {}


class LatePettingZoo:
    """Not even its roster is there."""

    resets = 0

    def observation_space(self, agent):
        return self.board

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.possible_agents, self.board, self.resets = ["a"], PAIR, self.resets + 1
        return {"a": pair(self.resets, np.random.default_rng(seed).integers(99))}, {}

    step = LateGymnasium.step


def wrapped():
    return gymnasium.wrappers.TimeLimit(LateGymnasium(), 5)


@pytest.mark.parametrize("game", [LateGymnasium, LateProperty, LateRllib, LatePettingZoo, wrapped])
def test_the_reset_that_brings_the_spaces_is_the_first_episodes(game):
    with vecenv.make(game, 2, workers=0, seed=[3, 4]) as envs:
        drawn = [np.random.default_rng(seed).integers(99) for seed in (3, 4)]
        assert envs.reset().obs[:, 0].tolist() == [[1, drawn[0]], [1, drawn[1]]]
        assert envs.reset(seed=[4, 3]).obs[:, 0].tolist() == [[2, drawn[1]], [2, drawn[0]]]


def test_spaces_that_come_with_the_seed_as_in_harls_smacv2():
    class Late(Squad):
        get_env_info = None

        def __init__(self):
            pass

        def seed(self, seed):
            Squad.__init__(self)

    with vecenv.make(Late, workers=0) as envs:
        assert play(envs, 3)[-1].done.all()


def test_a_state_space_that_comes_with_the_reset_is_used():
    class Late(Counter):
        state_space = None

        def reset(self, seed=None, options=None):
            self.state_space = spaces.Box(0, 9, (2,), np.uint8)
            return super().reset(seed, options)

        def state(self):
            return np.uint8([self.t, self.state_space.high[0]])

    with vecenv.make(Late, workers=0) as envs:
        assert envs.reset().state.dtype == np.uint8


def refusal(game):
    """The first line of the error."""
    with pytest.raises(vecenv.GameError) as caught, vecenv.make(game, workers=0) as envs:
        play(envs, 1)
    assert caught.value.failure.code is FailureCode.PROBE
    return str(caught.value).partition("\n")[0]


class Pot(Counter):
    state_space = spaces.Box(0, 255, (4, 4, 3), np.uint8)

    def state(self):
        return [{"WORLD.RGB": np.zeros((4, 4, 3), np.uint8)}] * 2


class Undeclared(Pot):
    state_space = None


class Raising(Undeclared):
    def state(self):
        raise KeyError("world")


class NoSpace(Pot):
    state_space = (4, "by", 4)


class MissingPart(Cells):
    state_space = spaces.Dict(map=PAIR)

    def state(self):
        return {"chart": pair(0, 0)}


class WrongShare(Squad):
    def get_state(self):
        return [np.zeros(5)] * 3


@pytest.mark.parametrize("game", [Pot, Undeclared, Raising, NoSpace, MissingPart, WrongShare])
def test_a_state_that_cannot_be_had_names_the_way_round(game):
    line = refusal(game)
    assert "vecenv " in line and "state=False" in line and "Correct" not in line
    with vecenv.make(game, workers=0, state=False) as envs:
        assert play(envs, 3)[-1].done.all()


def test_a_method_action_masks_that_is_for_something_else():
    class Picky(LateGymnasium):
        def action_masks(self, player):
            return [1, 1]

    assert "action_masks to None" in refusal(Picky)
    with vecenv.make(type("Cured", (Picky,), {"action_masks": None}), workers=0) as envs:
        assert envs.reset().avail_actions.all()


def test_spaces_that_never_come():
    class Never(LatePettingZoo):
        def action_space(self, agent):
            raise KeyError(agent)

    line = refusal(Never)
    assert "vecenv could not read Never as a game of PettingZoo: KeyError: 'a'" in line


def test_a_reset_that_was_to_bring_the_spaces_raises():
    class Broken(LateGymnasium):
        def reset(self, *, seed=None, options=None):
            raise OSError("no map")

    assert "OSError('no map')" in refusal(Broken)


def test_a_lost_program_in_that_reset_is_still_a_fault():
    builds = []

    class Flaky(LateGymnasium):
        def reset(self, *, seed=None, options=None):
            builds.append(seed)
            if len(builds) == 1:
                raise vecenv.GameFault("gone")
            return super().reset(seed=seed)

    with vecenv.make(Flaky, workers=0) as envs:
        assert envs.reset().alive.all() and len(builds) >= 2


def test_rewards_by_agent_from_a_game_taken_for_one_agent():
    class Team(LateGymnasium):
        def step(self, action):
            return pair(0, 0), {"a": 1.0}, False, False, {}

    class Players(Catch):
        def pay(self, action):
            return [1.0, 2.0]

    assert "possible_agents" in refusal(Team)
    assert "reward_spec()" in refusal(Players)
