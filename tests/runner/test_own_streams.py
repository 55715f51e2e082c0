"""Each env has a random stream of its own in place of a generator that the caller passes."""

import dataclasses
import itertools
import random

import numpy as np
import pytest
from given_games import ROUTES, Shows, shown, started

import vecenv
from vecenv.faults import Inject

GENERATORS = [
    np.random.default_rng,
    lambda seed: np.random.Generator(np.random.Philox(seed)),
    np.random.RandomState,
    random.Random,
]


def draw(generator):
    return generator.random()


def draws(route, given, read=draw, **settings):
    """Over several episodes, with a restart among them."""
    with started(route, given, read, 3, length=2, **{"seed": 0, **settings}) as envs:
        values = [shown(envs, action) for action in (0, 0, 0, 0, 1, 0, 0)]
    return np.ravel(values[:4] if route == "call" else values).tolist()


@pytest.mark.parametrize("route", ROUTES)
def test_streams_differ_never_repeat_and_do_not_depend_on_the_workers(route):
    values = draws(route, np.random.default_rng(0), workers=0)
    assert len(set(values)) == len(values)
    assert draws(route, np.random.default_rng(0), workers=2, start_method="fork") == values
    assert draws(route, np.random.default_rng(1), workers=0) != values
    assert draws(route, np.random.default_rng(0), workers=0, seed=1) != values


@dataclasses.dataclass
class Sampler:
    parts: dict

    def draw(self):
        return sum(part() for part in self.parts["of"])


def test_generators_of_every_kind_are_found_however_they_are_held():
    def given():
        a, b, c, d = (build(0) for build in GENERATORS)
        return Sampler({"of": [a.random, lambda g=b: g.random(), c.rand, d.random]}).draw

    values = draws("game_kwargs", given(), lambda call: call(), workers=0)
    assert len(set(values)) == len(values)
    assert draws("game_kwargs", given(), lambda call: call(), workers=2) == values


@pytest.mark.parametrize("build", GENERATORS)
def test_a_seed_repeats_the_stream_and_the_callers_generator_is_left_alone(build):
    generator = build(0)
    with started("game_kwargs", generator, draw, workers=0) as envs:
        first, other, again = (envs.reset(seed=seed).obs.ravel().tolist() for seed in (1, 2, 1))
    assert first == again and len({*first, *other}) == 4
    assert generator.random() == build(0).random()


def test_what_lies_beside_a_generator_in_a_closure_stays_shared():
    built, generator = [], random.Random(0)

    def build():
        built.append(generator.random())
        return Shows(draw)

    vecenv.make(build, 3, workers=0).close()
    assert len(set(built)) == 3


SCRIPTS_GAME = """
class Game(Shows):
    rival = np.random.default_rng(1)

    def __init__(self):
        super().__init__(None)

    def roll(self):
        return dice.random(), self.rival.random()
"""


@pytest.mark.parametrize("settings", [{}, {"start_method": "fork"}])
def test_the_generators_of_a_scripts_class_differ_between_workers_and_repeat(settings):
    script = {"__name__": "__main__", "Shows": Shows, "np": np, "dice": random.Random(0)}
    exec(SCRIPTS_GAME, script)

    def rolls():
        with vecenv.make(script["Game"], 4, workers=2, seed=0, **settings) as envs:
            return np.ravel(envs.call("roll")).tolist()

    values = rolls()
    assert len(set(values)) == 8 and rolls() == values
    assert script["dice"].random() == random.Random(0).random()


def test_the_global_generators_stay_those_of_each_worker():
    given = random.uniform, np.random.rand
    with started("game_kwargs", given, len, workers=2) as envs:
        drawn = envs.call("use", lambda given: (given[0](0, 1), given[1]()))
    assert len(set(np.ravel(drawn))) == 4


@pytest.mark.parametrize("route", ["game_kwargs", "reset", "set_attr"])
def test_a_journal_replays_a_later_episode(route):
    def play(**settings):
        generator = np.random.default_rng(0)
        with started(route, generator, draw, length=3, seed=0, workers=0, **settings) as envs:
            return [shown(envs) for _ in range(8)]

    loss = Inject("lose", episode=2, step=2, once=True)
    assert play(on_fault="resume", transforms=[loss]) == play(journal=True)


def test_a_checkpoint_goes_on_with_the_streams():
    settings = {"length": 3, "workers": 0, "journal": True}
    with started("game_kwargs", random.Random(0), draw, **settings) as envs:
        for _ in range(4):
            shown(envs)
        state, expected = envs.state_dict(), [shown(envs) for _ in range(4)]
    with started("game_kwargs", random.Random(0), draw, **settings) as envs:
        envs.load_state_dict(state)
        assert [shown(envs) for _ in range(4)] == expected


def test_standbys_have_streams_of_their_own():
    with started("closure", random.Random(0), draw, length=1, standby=1, start_method="fork") as e:
        values = np.ravel([shown(e) for _ in range(4)])
    assert len(set(values)) == len(values)


@pytest.mark.parametrize("route", ["game_kwargs", "closure", "reset", "set_attr", "call"])
def test_an_iterator_is_shared_in_one_process_and_refused_for_workers(route):
    with started(route, itertools.count(), next, workers=0) as envs:
        assert np.diff(shown(envs) + shown(envs)).tolist() == [1, 1, 1]
    with pytest.raises(vecenv.ConfigError, match=r"an iterator, the builtins.list_iterator"):
        started(route, iter([1, 2]), next, start_method="fork")
