"""A game may give a bare number wherever its space has the shape (1,)."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from making import make

import vecenv
from vecenv import GameError, GameSpec, Timestep
from vecenv.spec.nested import arrays_in
from vecenv.transforms import AgentId, FrameStack, PreviousStep, StateFromObservations

BOX = spaces.Box(0, 9, (1,))
SPACES = [BOX, spaces.Box(0, 9, (1,), np.uint8), spaces.MultiDiscrete([3]), spaces.MultiBinary(1)]
NUMBERS = [int, float, bool, np.int64, np.float32, np.array]


def in_an_array(number):
    return np.array([number])


class Blinker(vecenv.Game):
    """Shows 0 and 1 in turn, in `form`: bare to one agent, nested to the other, and as state."""

    def __init__(self, form, space=BOX):
        nested = spaces.Dict(part=space, pair=spaces.Tuple([space, spaces.Box(0, 1, (2,))]))
        self.spec = GameSpec(["bare", "nested"], [space, nested], spaces.Discrete(2), space)
        self.form, self.t = form, 0

    def reset(self, seed, options):
        self.t = 0
        return self.show(in_an_array(0))

    def step(self, actions):
        self.t += 1
        return self.show(self.form(self.t % 2))._replace(terminated=self.t == 3)

    def show(self, value):
        return Timestep([value, {"part": value, "pair": (value, [0, 1])}], state=value)


def shown(game_kwargs, *transforms, **settings):
    with make(Blinker, 2, *transforms, game_kwargs=game_kwargs, workers=0, **settings) as envs:
        batches = [envs.reset()] + [envs.step(np.zeros((2, 2), int)) for _ in range(5)]
    parts = [(b.state, *[(g.obs, g.final_obs) for g in b.groups.values()]) for b in batches[1:]]
    return [(array.dtype, array.tolist()) for array in arrays_in(tuple(parts))]


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.parametrize("form", NUMBERS)
def test_a_number_shows_as_its_array_would(form, space):
    assert shown({"form": form, "space": space}) == shown({"form": in_an_array, "space": space})


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.parametrize("form", [int, np.array])
@pytest.mark.parametrize(
    "transform",
    [AgentId(), FrameStack(3), PreviousStep(), StateFromObservations(replace=True)],
    ids=str,
)
def test_transforms_take_it(transform, form, space):
    ours, theirs = ({"form": each, "space": space} for each in (form, in_an_array))
    assert shown(ours, transform) == shown(theirs, transform)


def test_frames_are_joined():
    stack = FrameStack(2, join=True)
    assert shown({"form": int}, stack) == shown({"form": in_an_array}, stack)


def test_it_is_padded_beside_a_larger_space():
    class Lone(Blinker):
        def __init__(self, form, size):
            space = spaces.Box(0, 9, (size,))
            self.spec, self.form = GameSpec(["a"], space, spaces.Discrete(2), space), form

        def reset(self, seed, options):
            return Timestep([self.form], state=self.form)

    options = [{"form": 7, "size": 1}, {"form": [1, 2, 3], "size": 3}]
    with make(Lone, game_kwargs=options, pad=True, workers=0) as envs:
        batch = envs.reset()
    assert batch.obs[:, 0].tolist() == batch.state.tolist() == [[7, 0, 0], [1, 2, 3]]


@pytest.mark.parametrize("form", NUMBERS)
@pytest.mark.parametrize("shape", [(2,), (1, 2)])
def test_a_number_is_not_broadcast(form, shape):
    class Wide(Blinker):
        def reset(self, seed, options):
            return self.show(self.form(1))

    with pytest.raises(GameError, match=r"agent 'bare': the observation has shape \(\), expected"):
        shown_by = make(Wide, game_kwargs={"form": form, "space": spaces.Box(0, 9, shape)})
        with shown_by as envs:
            envs.reset()


@pytest.mark.parametrize(
    ("value", "message"), [(0.5, "holds 0.5"), (256, "holds 256"), ("1", "is '1', expected uint8")]
)
def test_its_cast_is_checked(value, message):
    with pytest.raises(GameError, match=message):
        shown({"form": lambda _: value, "space": SPACES[1]})


def test_check_finds_nothing_wrong():
    report = vecenv.check(Blinker, game_kwargs={"form": int})
    assert report.sound, report


class Column(gymnasium.vector.VectorEnv):
    def __init__(self, num_envs, obs):
        self.num_envs, self.obs, self.metadata = num_envs, obs, {"autoreset_mode": "NextStep"}
        self.single_observation_space, self.single_action_space = SPACES[1], spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return self.obs, {}


def first_of_a_vector_env(obs):
    with make(Column, game_kwargs={"obs": obs}, workers=0, autoreset="next_step") as envs:
        return envs.reset().obs.tolist()


@pytest.mark.parametrize("obs", [np.array([3, 4]), [3, 4], [3, np.array([4])]], ids=str)
def test_a_vector_env_may_give_a_number_for_each_env(obs):
    assert first_of_a_vector_env(obs) == [[[3]], [[4]]]


@pytest.mark.parametrize("obs", [3, [3], [3, 0.5], np.ones((2, 1, 1))], ids=str)
def test_a_vector_envs_numbers_are_checked(obs):
    with pytest.raises(GameError, match="does not fit its spaces"):
        first_of_a_vector_env(obs)
