"""Masks of action spaces other than a plain Discrete."""

import gymnasium
import numpy as np
import pytest
from conformance import play
from games import Branches, Counter
from gymnasium import spaces

import vecenv
from vecenv.rollout import Collector
from vecenv.transforms import FrameStack

MOVES = spaces.MultiDiscrete([2, 3])
FLAT = [0, 1, 1, 0, 1]
SEEN = spaces.Box(0, 1, (1,))


def game_of(actions, masks):
    class Masked(vecenv.Game):
        spec = vecenv.GameSpec([f"a{i}" for i in range(len(masks))], SEEN, actions)

        def reset(self, seed, options):
            return self.step(None)

        def step(self, actions):
            return vecenv.Timestep([[0]] * len(masks), avail_actions=masks)

    return Masked


def drawn(envs):
    return {tuple(np.ravel(each)) for _ in range(20) for each in envs.sample_actions()[:, 0]}


class Told(gymnasium.Env):
    action_space, observation_space = MOVES, SEEN

    def __init__(self, way):
        self.obs, self.info = [0], {"action_mask": FLAT} if way == "info" else {}
        if way == "method":
            self.action_masks = lambda: FLAT
        if way == "observation":
            self.observation_space = spaces.Dict(
                observation=SEEN, action_mask=spaces.MultiBinary(5)
            )
            self.obs = {"observation": [0], "action_mask": FLAT}

    def reset(self, seed=None, options=None):
        return self.obs, self.info

    def step(self, action):
        return self.obs, 0.0, False, False, self.info


@pytest.mark.parametrize("transforms", [[], [FrameStack(2)]])
@pytest.mark.parametrize("way", ["info", "method", "observation"])
def test_a_mask_is_found_wherever_a_game_puts_it(way, transforms):
    with vecenv.make(lambda: Told(way), 4, workers=0, seed=0, transforms=transforms) as envs:
        for batch in play(envs, 1):
            assert batch.action_masks.dtype == bool and (batch.action_masks == FLAT).all()
        assert drawn(envs) == {(1, 0), (1, 2)}
        assert (way == "observation") == isinstance(batch.obs, dict)
        envs.step(np.zeros((4, 1, 2), int))  # as ever, such a mask refuses nothing


@pytest.mark.parametrize(
    ("space", "mask", "flat", "legal"),
    [
        (MOVES, ([0, 1], [1, 0, 1]), FLAT, {(1, 0), (1, 2)}),
        (MOVES, np.array([[0, 1, 0], [1, 0, 1]]), FLAT, {(1, 0), (1, 2)}),
        (MOVES, (None, [0, 0, 1]), [1, 1, 0, 0, 1], {(0, 2), (1, 2)}),
        (MOVES, [0, 0, 0, 1, 0], [0, 0, 0, 1, 0], {(0, 1)}),
        (spaces.MultiDiscrete([2, 3], start=[5, -1]), FLAT, FLAT, {(6, -1), (6, 1)}),
        (spaces.MultiDiscrete([[2], [3]]), (([0, 1],), ([1, 0, 1],)), FLAT, {(1, 0), (1, 2)}),
        (spaces.MultiBinary(3), [0, 1, 2], [1, 0, 0, 1, 1, 1], {(0, 1, 0), (0, 1, 1)}),
        (spaces.MultiBinary(2), [False, True], [1, 0, 1, 1], {(0, 0), (0, 1)}),
        (spaces.MultiBinary(2), [0, 1, 1, 0], [0, 1, 1, 0], {(1, 0)}),
    ],
)
def test_every_form_of_mask_is_read_and_obeyed(space, mask, flat, legal):
    with vecenv.make(game_of(space, [mask]), 4, workers=0, seed=0) as envs:
        assert envs.reset().action_masks[:, 0].tolist() == [flat] * 4
        assert drawn(envs) == legal


@pytest.mark.parametrize("mask", [FLAT, ([0, 1], None, [1, 0, 1])])
def test_a_tuple_of_actions_has_a_tuple_of_masks(mask):
    space = spaces.Tuple([spaces.Discrete(2), SEEN, spaces.Discrete(3)])
    with vecenv.make(game_of(space, [mask]), workers=0) as envs:
        first, box, last = envs.reset().action_masks
    assert (first.tolist(), box, last.tolist()) == ([[[0, 1]]], None, [[[1, 0, 1]]])


def test_legal_values_are_equally_likely():
    game = game_of(spaces.MultiDiscrete([5]), [[1, 0, 0, 1, 1]])
    with vecenv.make(game, 50, workers=0, seed=0) as envs:
        envs.reset()
        shares = np.bincount(np.ravel([envs.sample_actions() for _ in range(100)])) / 5000
    assert shares == pytest.approx([1 / 3, 0, 0, 1 / 3, 1 / 3], abs=0.03)


@pytest.mark.parametrize("mask", [[1, 0], "left", ([1, 1],), {"x": 1}])
def test_a_mask_that_does_not_fit_is_an_error(mask):
    with (
        vecenv.make(game_of(MOVES, [mask]), 2, workers=0) as envs,
        pytest.raises(vecenv.GameError, match=r"agent 'a0': the action mask .* Give 5 flags"),
    ):
        envs.reset()


def test_a_mask_method_that_raises_is_an_error():
    def build():
        env = Told("method")
        env.action_masks = lambda: {}["a bug"]
        return env

    with vecenv.make(build, workers=0) as envs, pytest.raises(vecenv.GameError, match="a bug"):
        envs.reset()


def test_a_discrete_action_has_its_mask_under_both_names():
    with vecenv.make(Counter, 2, workers=0) as envs:
        batch = play(envs, 3)[-1]
        rollout = Collector(envs, envs.sample_actions).collect(4)
    assert not batch.action_masks.all() and np.array_equal(batch.action_masks, batch.avail_actions)
    assert np.array_equal(batch.final_action_masks, batch.final_avail_actions)
    assert rollout.action_masks is rollout.avail_actions


def test_groups_and_padding_have_masks():
    actions = [spaces.MultiBinary(1), spaces.MultiBinary(2)]
    game = game_of(actions, [[1], [2, 0]])
    with vecenv.make(game, workers=0) as envs:
        shown = [group.action_masks.tolist() for group in envs.reset().groups.values()]
        assert shown == [[[[0, 1]]], [[[1, 1, 1, 0]]]]
    with vecenv.make(game, workers=0, pad=True) as envs:
        assert envs.reset().action_masks.tolist() == [[[0, 1, 1, 0], [1, 1, 1, 0]]]


def test_a_rollout_has_the_masks_that_its_actions_answered():
    with vecenv.make(Branches, 2, workers=0) as envs:
        rollout = Collector(envs, envs.sample_actions).collect(6)
    gears = rollout.action_masks["gear"][:, :, 0].argmax(-1) + 1
    assert gears[:, 0].tolist() == [1, 2] * 3 and (gears == rollout.actions["gear"][:, :, 0]).all()
    assert rollout.action_masks["aim"] is None and rollout.last_action_masks["move"][0, 0, 2]
    assert (rollout.final_action_masks["move"].any((2, 3)) == rollout.done).all()


def test_a_batched_game_writes_its_masks_in_place():
    class Rows(vecenv.BatchedGame):
        spec = vecenv.GameSpec(["a"], SEEN, MOVES)

        def attach(self, out):
            self.out = out

        def reset(self, rows, seeds, options):
            self.out.action_masks[rows] = FLAT

        def step(self, rows, actions):
            pass

    with vecenv.make(Rows, 4, workers=0, seed=0) as envs:
        assert (play(envs, 1)[-1].action_masks == FLAT).all()
        assert drawn(envs) == {(1, 0), (1, 2)}


@pytest.mark.parametrize("way", ["info", "method", "observation"])
def test_a_vector_env_gives_its_masks(way):
    def build(num_envs):
        return gymnasium.vector.SyncVectorEnv([lambda: Told(way)] * num_envs)

    with vecenv.make(build, 4, workers=0, seed=0, autoreset="next_step") as envs:
        assert (play(envs, 1)[-1].action_masks == FLAT).all()
