"""A game that samples its own action space, as for a random opponent, repeats with its seed."""

import copy

import gymnasium
import numpy as np
import pytest
from conformance import play
from gymnasium import spaces
from pettingzoo import ParallelEnv

import vecenv

MANY = 10**6


class Duel(gymnasium.Env):
    observation_space = spaces.Discrete(MANY)

    def __init__(self, space=None):
        self.action_space = spaces.Discrete(MANY) if space is None else space

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.move(), {}

    def step(self, action):
        return self.move(), 0.0, False, False, {}

    def move(self):
        return self.action_space.sample()


class Nested(Duel):
    def __init__(self):
        super().__init__(spaces.Dict(move=spaces.Discrete(MANY)))

    def move(self):
        return self.action_space.sample()["move"]


class ByMethod(ParallelEnv):
    possible_agents = agents = ("a",)

    def __init__(self):
        self.space = spaces.Discrete(MANY)

    def action_space(self, agent):
        return self.space

    observation_space = action_space

    def reset(self, seed=None, options=None):
        return {"a": self.space.sample()}, {}

    def step(self, actions):
        return self.reset()[0], {}, {}, {}, {}


def moves(game, seeds, **settings):
    with vecenv.make(game, len(seeds), seed=seeds, **{"workers": 0, **settings}) as envs:
        return np.stack([batch.obs[:, 0] for batch in play(envs, 5)], 1).tolist()


@pytest.mark.parametrize("game", [Duel, Nested, ByMethod])
def test_each_env_repeats_with_its_own_seed(game):
    first, second = moves(game, [1, 2])
    assert first != second and len(set(first)) == len(first)
    assert moves(game, [2]) == [second]


@pytest.mark.parametrize(
    "settings", [{}, {"workers": 1}, {"journal": True, "max_episode_steps": 2}]
)
def test_envs_that_share_a_space_do_not_disturb_each_other(settings):
    shared = spaces.Discrete(MANY)
    assert moves(lambda: Duel(shared), [1, 2], **settings)[1:] == moves(Duel, [2], **settings)


def test_a_space_that_the_game_has_seeded_is_left_alone():
    own = spaces.Discrete(MANY, seed=3)
    expected = [own.sample() for _ in range(6)]
    assert moves(lambda: Duel(spaces.Discrete(MANY, seed=3)), [1]) == [expected]


def test_copies_of_a_space_still_differ():
    space = spaces.Discrete(MANY)
    moves(lambda: Duel(space), [1])
    one, other = copy.deepcopy(space), copy.deepcopy(space)
    assert [one.sample() for _ in range(3)] != [other.sample() for _ in range(3)]


def test_the_runners_spaces_leave_the_callers_generator_alone():
    with vecenv.make(Duel, workers=0) as envs:
        envs.reset()
        before = np.random.get_state()[2]
        envs.spec.action_space.sample()
        assert np.random.get_state()[2] == before
