"""The built-in transforms do to a batched game what they do to single ones."""

import numpy as np
import pytest
from conformance import assert_same, contents
from engines import Engine, Single
from gymnasium import spaces

import vecenv
from vecenv.games.batched.single import SingleRow
from vecenv.games.mpe import resolve
from vecenv.transforms import AgentId, Downsample, FrameStack, PreviousStep, StateFromObservations

CHAINS = [
    [FrameStack(3)],
    [PreviousStep(), FrameStack(2, join=True), AgentId()],
    [FrameStack(2), PreviousStep(action=False), AgentId(), StateFromObservations(replace=True)],
]


def played(game, transforms, **settings):
    with vecenv.make(game, 3, workers=0, seed=0, transforms=transforms, **settings) as envs:
        seen = [envs.spec.groups, envs.spec.state_space, contents(envs.reset())]
        return seen + [contents(envs.step(envs.sample_actions())) for _ in range(30)]


@pytest.mark.parametrize("transforms", CHAINS)
@pytest.mark.parametrize("mode", ["same_step", "next_step"])
def test_on_an_engine_that_resets_itself(transforms, mode):
    limits = {"steps_subsets": False, "resets_subsets": False, "resets_itself": mode}
    ours = played(Engine, transforms, autoreset=mode, game_kwargs=limits)
    assert_same(ours, played(Single, transforms, autoreset=mode))


@pytest.mark.parametrize("transforms", CHAINS)
@pytest.mark.parametrize("continuous", [False, True])
def test_on_unlike_agents(transforms, continuous):
    factory = resolve("simple_world_comm", {"continuous_actions": continuous})
    assert_same(played(factory, transforms), played(lambda: SingleRow(factory()), transforms))


class Cameras(vecenv.BatchedGame):
    """Nested spaces and pictures, for agents who take turns, leave and return."""

    spec = vecenv.GameSpec(
        "ab",
        spaces.Dict(eye=spaces.Box(0, 255, (6, 9, 3), np.uint8), mood=spaces.Discrete(3, start=1)),
        spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(0, 1, (2,))]),
        max_episode_steps=9,
    )

    def attach(self, out):
        self.out, self.rngs = out, {}

    def reset(self, rows, seeds, options):
        for row, seed in zip(rows, seeds, strict=True):
            self.rngs[row] = self.rngs[row] if seed is None else np.random.default_rng(seed)
        self.step(rows, None)
        self.out.terminated[rows] = False

    def step(self, rows, actions):
        for row, out in ((row, self.out) for row in rows):
            rng = self.rngs[row]
            out.obs["eye"][row] = rng.integers(256, size=(2, 6, 9, 3))
            out.obs["mood"][row], out.rewards[row] = rng.integers(1, 4, (2, 2))
            out.acting[row], out.terminated[row, 1] = rng.random(2) < 0.6, rng.random() < 0.2


def test_on_pictures_nested_spaces_and_turns():
    transforms = [Downsample(3, 4, grayscale=True), PreviousStep(), FrameStack(2), AgentId()]
    transforms.append(StateFromObservations())
    assert_same(played(Cameras, transforms), played(lambda: SingleRow(Cameras()), transforms))


def test_a_transform_for_single_games_is_refused_with_the_reason():
    with pytest.raises(vecenv.GameError, match="wraps single games"):
        vecenv.make("mpe:simple", workers=0, transforms=[vecenv.GameWrapper])
