"""An engine on a GPU shelves its frames, and nobody can tell."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from seen import contents

import vecenv
from vecenv.games.batched.storing import store
from vecenv.games.common.naming import WithOptions, placed
from vecenv.games.registry import names
from vecenv.runner.runner import engine_of


class Engine(vecenv.BatchedGame):
    """Row i ends after i + 2 steps, and `b` dies after one. A step may fail after writing."""

    SEEN = spaces.Dict(t=spaces.Box(0, 99, ()), wide=spaces.Box(0, 99, (2, 3), np.uint16))
    spec = vecenv.GameSpec("abc", [SEEN, SEEN, spaces.Box(0, 99, (4,))], spaces.Discrete(2), SEEN)

    def __init__(self, num_envs, fails_at=None):
        self.t, self.steps, self.fails_at = np.zeros(num_envs), 0, fails_at

    def attach(self, out):
        self.out = out

    def reset(self, rows, seeds, options):
        self.t[rows] = 0
        self.show(rows)

    def step(self, rows, actions):
        self.t[rows] += 1
        self.steps += 1
        self.show(rows)
        self.out.terminated[rows] = (self.t[rows] == rows + 2)[:, None]
        if self.steps == self.fails_at:
            raise vecenv.GameFault("lost")

    def show(self, rows):
        own = (self.t[rows] + 10 * rows)[:, None] + [1, 2]  # in float64, which must be converted
        seen = {"t": own, "wide": np.broadcast_to(own[..., None, None], (len(rows), 2, 2, 3))}
        store(self.out.groups["a_b"].obs, rows, None, seen, "obs")
        store(self.out.groups["c"].obs, rows, None, np.tile(own[:, None], 2), "obs")
        store(self.out.state, rows, None, {key: part[:, 0] for key, part in seen.items()}, "state")
        self.out.alive[rows, 1] = self.t[rows] < 1


@pytest.fixture(autouse=True)
def _named(monkeypatch):
    def resolve(name, kwargs):
        return placed(WithOptions(Engine, **kwargs), on_gpu=True)

    monkeypatch.setattr(names, "resolve", resolve)


def is_shelved(envs):
    return bool(engine_of(envs).layout.shelved_places)


@pytest.mark.parametrize("settings", [{}, {"copy": False}, {"state": False}])
@pytest.mark.parametrize("mode", ["same_step", "next_step", "disabled"])
def test_batches_are_those_of_the_same_game_without_a_shelf(mode, settings):
    runs = []
    for game in ("on:gpu", Engine):
        rng, seen = np.random.default_rng(0), []
        given = {"workers": 0, "seed": 0, "autoreset": mode, "game_kwargs": {"fails_at": 9}}
        with vecenv.make(game, 4, **given, **settings) as envs:
            assert is_shelved(envs) == (game == "on:gpu")
            envs.reset()
            for _ in range(60):
                some = rng.permutation(4)[: rng.integers(1, 5)]
                envs.send(np.zeros((len(some), 3), int), some)
                seen += [contents(batch := envs.recv(env_ids=some)), contents(envs.observe())]
                if mode == "disabled" and batch.done.any():
                    seen.append(contents(envs.reset(env_ids=some[batch.done])))
            assert envs.stats.faults
        runs.append(seen)
    assert runs[0] == runs[1]


def test_a_checkpoint_passes_between_runners_with_and_without_a_shelf():
    with vecenv.make("on:gpu", 2, workers=0) as own, vecenv.make("on:gpu", 2, workers=1) as other:
        own.reset()
        first = other.load_state_dict(json.loads(json.dumps(own.state_dict())))
        assert contents(first) == contents(own.load_state_dict(other.state_dict()))


@pytest.mark.parametrize(
    ("settings", "workers", "shelved"),
    [
        ({}, 0, True),
        ({"workers": 2}, 2, False),
        ({"step_timeout_s": 5}, 1, False),
        ({"recycle_after_episodes": 9}, 1, False),
        ({"journal": True}, 1, False),
        ({"check_finite": True, "workers": 0}, 0, False),
        ({"transforms": [lambda game: game]}, 1, False),
    ],
)
def test_an_engine_on_a_gpu_plays_in_the_caller_unless_that_would_lose_something(
    settings, workers, shelved
):
    for transform in settings.get("transforms", ()):
        transform.takes_batched_games = True
    with vecenv.make("on:gpu", 2, **settings) as envs:
        assert (len(envs.processes()), is_shelved(envs)) == (workers, shelved)
        assert envs.reset().state["t"][0] == 1
