"""A game that cannot go on from its first seed gets one at every reset."""

import dataclasses
import random

import engines
import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from journal_games import Walk

import vecenv
from vecenv.games.registry.building import GameBuilder
from vecenv.transforms import FrameStack


class Traffic(gymnasium.Env):
    """Without a seed, it plays its last scenario again."""

    observation_space, action_space = Box(0, 1, (1,), np.float64), Discrete(2)

    def reset(self, seed=None, options=None):
        self.kept = self.kept if seed is None else seed
        return np.array([random.Random(self.kept).random()]), {}

    def step(self, action):
        return np.zeros(1), 0.0, True, False, {}


class FromScratch(vecenv.GameWrapper):
    def __init__(self, game):
        super().__init__(game)
        old = game.spec
        self.spec = vecenv.GameSpec(old.agents, old.observation_space, old.action_space)


def asking(kind, value=True):
    return type("Asking", (kind,), {"seed_every_reset": value})


def named(name):
    return type("Mine", (type(name, (Traffic,), {}),), {})


class Declared(Walk):
    spec = dataclasses.replace(Walk.spec, seed_every_reset=True)


ASKING = {
    "game": (asking(Walk), []),
    "batched game": (asking(engines.Engine), []),
    "env": (lambda: gymnasium.Wrapper(asking(Traffic)()), []),
    "wrapper": (lambda: gymnasium.Wrapper(asking(gymnasium.Wrapper)(Traffic())), []),
    "transform": (Traffic, [asking(vecenv.GameWrapper), FromScratch]),
    "transform in the factory": (lambda: FromScratch(asking(vecenv.GameWrapper)(Walk())), []),
    "spec": (Declared, [FromScratch]),
    "sumo-rl": (named("SumoEnvironment"), [FrameStack(2)]),
    "OpenSpiel": (lambda: gymnasium.Wrapper(named("OpenSpielCompatibilityV0")()), []),
}


@pytest.mark.parametrize("name", ASKING)
def test_any_part_of_a_game_can_ask(name):
    assert GameBuilder(*ASKING[name])(0).spec.seed_every_reset
    assert not Walk.spec.seed_every_reset


@pytest.mark.parametrize("game", [Walk, Traffic, asking(named("SumoEnvironment"), False)])
def test_other_games_go_on_from_their_first_seed(game):
    assert not GameBuilder(game)(0).spec.seed_every_reset


def test_a_batched_game_that_resets_itself_is_refused():
    def game(num_envs):
        return asking(engines.Engine)(num_envs, resets_itself="same_step")

    with pytest.raises(vecenv.VecEnvError, match="resets itself"):
        vecenv.make(game, workers=0)


def test_by_default_each_episode_is_the_one_that_a_journal_would_give():
    def scenarios(**settings):
        with vecenv.make(named("SumoEnvironment"), workers=0, seed=0, **settings) as envs:
            return [envs.reset().obs.item()] + [envs.step([[0]]).obs.item() for _ in range(4)]

    assert len(set(scenarios(journal=True))) == 5
    assert scenarios() == scenarios(journal=True)
