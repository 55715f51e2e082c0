"""What a vector env gives is held to its spaces, as a single game's data is."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from making import make
from old_gymnasium import needs_modes

import vecenv
from vecenv import GameError, GameWrapper

ENVS = 3
PIXELS = spaces.Box(0, 255, (2,), np.uint8)
GOOD = {
    "obs": np.full((ENVS, 2), 7, np.uint8),
    "rewards": np.arange(ENVS, dtype=float),
    "terminated": np.zeros(ENVS, bool),
    "truncated": np.zeros(ENVS, bool),
    "infos": {},
}


class Scripted(gymnasium.vector.VectorEnv):
    """Its first step gives `GOOD` with some changes, and its later ones `GOOD` itself."""

    def __init__(self, num_envs, changes, space=PIXELS, first=GOOD["obs"], mode="NextStep"):
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": mode}
        self.single_observation_space, self.single_action_space = space, spaces.Discrete(3)
        self.changes, self.first = changes, first

    def reset(self, seed=None, options=None):
        return self.first, {}

    def step(self, actions):
        changes, self.changes = self.changes, {}
        return tuple({**GOOD, **changes}.values())


def scripted(changes, settings=None, **options):
    settings = {"workers": 0, "autoreset": "next_step", **(settings or {})}
    return make(Scripted, ENVS, game_kwargs={"changes": changes, **options}, **settings)


def first_step(envs):
    envs.reset()
    return envs.step(np.zeros((ENVS, 1), int))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"obs": GOOD["obs"] / 2}, "observation holds 3.5 .* uint8"),
        ({"obs": np.full((ENVS, 2), 300)}, "observation holds 300"),
        ({"obs": GOOD["obs"][0]}, r"observation has shape \(2,\), expected \(3, 2\)"),
        ({"obs": GOOD["obs"][:, :1]}, r"observation has shape \(3, 1\)"),
        ({"rewards": 1.0}, r"reward has shape \(\)"),
        ({"rewards": np.ones(1)}, r"reward has shape \(1,\)"),
        ({"rewards": [None] * ENVS}, "reward is"),
        ({"terminated": np.full(ENVS, 0.5)}, "terminated holds 0.5"),
        ({"truncated": False}, r"truncated has shape \(\)"),
        ({"infos": {"action_mask": np.ones((ENVS, 1), bool)}}, "action mask has shape"),
        ({"infos": {"action_mask": np.ones((1, 3), bool)}}, "action mask has shape"),
        ({"infos": {"action_mask": np.tile([0, -np.inf, 0], (ENVS, 1))}}, "mask holds -inf"),
    ],
)
def test_a_value_that_does_not_fit_is_an_error_and_no_fault(changes, message):
    with (
        scripted(changes, {"on_error": "restart"}) as envs,
        pytest.raises(GameError, match=message),
    ):
        first_step(envs)


def test_a_first_observation_is_checked_too():
    with scripted({}, first=GOOD["obs"] / 255) as envs, pytest.raises(GameError, match="uint8"):
        envs.reset()


def test_values_that_lose_nothing_may_come_in_any_form():
    changes = {"obs": [[1.0, 2.0]] * ENVS, "rewards": np.ones((ENVS, 1)), "terminated": [0, 1, 0]}
    with scripted(changes) as envs:
        batch = first_step(envs)
    assert batch.obs[:, 0].tolist() == [[1, 2]] * ENVS and (batch.rewards == 1).all()
    assert batch.done.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"more": GOOD["obs"]}, "should have the entries"),
        ({"view": (GOOD["obs"] + 0.5,)}, r"observation\['view'\]\[0\] holds 7.5"),
        ({"action_mask": np.ones(3, bool)}, r"\['action_mask'\] has shape"),
    ],
)
def test_each_part_of_a_nested_observation_is_checked(change, message):
    space = spaces.Dict(view=spaces.Tuple([PIXELS]), action_mask=spaces.MultiBinary(3))
    first = {"view": (GOOD["obs"],), "action_mask": np.ones((ENVS, 3), np.int8)}
    envs = scripted({"obs": first | change}, space=space, first=first)
    with envs, pytest.raises(GameError, match=message):
        first_step(envs)


@pytest.mark.parametrize(("last", "message"), [([0.5, 1], "holds 0.5"), ([1], "has shape")])
def test_a_last_observation_is_checked(last, message):
    changes = {"terminated": np.ones(ENVS, bool), "infos": {"final_obs": [np.array(last)] * ENVS}}
    envs = scripted(changes, {"autoreset": "same_step"}, mode="SameStep")
    with envs, pytest.raises(GameError, match=message):
        first_step(envs)


def test_a_mask_in_the_info_holds_for_one_step():
    with scripted({"infos": {"action_mask": np.eye(3)}}) as envs:
        assert (first_step(envs).avail_actions[:, 0] == np.eye(3)).all()
        assert envs.step(envs.sample_actions()).avail_actions.all()


class Masked(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 0.0, False, False, {}

    def action_masks(self):
        return np.array([False, True, False])


@pytest.mark.parametrize("kind", [gymnasium.vector.SyncVectorEnv, gymnasium.vector.AsyncVectorEnv])
def test_the_mask_methods_of_the_games_inside_are_called(kind):
    with vecenv.make(
        lambda num_envs: kind([Masked] * num_envs), 2, workers=1, autoreset="next_step"
    ) as envs:
        envs.reset()
        assert envs.step([[1], [1]]).avail_actions[:, 0].tolist() == [[False, True, False]] * 2


@needs_modes
def test_a_mask_method_that_raises_is_an_error():
    class Broken(Masked):
        def action_masks(self):
            raise KeyError("no board")

    envs = vecenv.make(lambda num_envs: gymnasium.vector.SyncVectorEnv([Broken]), workers=0)
    with envs, pytest.raises(GameError, match="no board"):
        envs.reset()


def test_an_action_that_a_transform_has_spoilt_is_not_rounded_for_a_batched_game():
    class Halved(GameWrapper):
        def step(self, actions):
            return self.game.step([action / 2 for action in actions])

    options = [{"max_cycles": 5}, {"max_cycles": 6}]
    with vecenv.make("mpe:simple", game_kwargs=options, workers=0, transforms=[Halved]) as envs:
        envs.reset()
        with pytest.raises(GameError, match=r"action holds 1\.5"):
            envs.step([[3], [3]])
