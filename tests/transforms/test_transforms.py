import numpy as np
import pytest
from gymnasium import spaces

import vecenv
from vecenv import Game, GameSpec, Timestep
from vecenv.errors import ConfigError, VecEnvError
from vecenv.transforms import AgentId, Downsample, FrameStack, PreviousStep, StateFromObservations

VECTOR = spaces.Box(0, 99, (1,))
IMAGE = spaces.Box(0, 255, (4, 6, 3), np.uint8)


class Script(Game):
    """Shows the given timesteps in turn."""

    def __init__(self, observation_space, *shown, agents="a", action_space=None):
        self.spec = GameSpec(agents, observation_space, action_space or spaces.Discrete(2))
        self.shown = shown

    def reset(self, seed, options):
        self.rest = iter(self.shown)
        return next(self.rest)

    def step(self, actions):
        return next(self.rest)


class Clock(Game):
    """Counts to 3 in one array that it reuses."""

    spec = GameSpec(["a"], VECTOR, spaces.Discrete(2))

    def __init__(self):
        self.time = np.zeros((1, 1), np.float32)

    def reset(self, seed, options):
        self.time[:] = 0
        return Timestep(obs=self.time)

    def step(self, actions):
        self.time += 1
        return Timestep(obs=self.time, rewards=0.5, terminated=bool(self.time[0, 0] == 3))


def first(transform, space, obs):
    game = transform(Script(space, Timestep(obs=[obs])))
    [seen] = game.reset(0, None).obs
    assert game.spec.observation_spaces[0].contains(seen)
    return seen


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stack_keeps_copies_and_never_spans_two_episodes(workers):
    with vecenv.make(Clock, workers=workers, transforms=[FrameStack(np.int64(3))]) as envs:
        batches = [envs.reset()] + [envs.step([[0]]) for _ in range(4)]
    seen = [batch.obs[0, 0, :, 0].tolist() for batch in batches]
    assert seen == [[0, 0, 0], [0, 0, 1], [0, 1, 2], [0, 0, 0], [0, 0, 1]]
    assert batches[3].final_obs[0, 0, :, 0].tolist() == [1, 2, 3]


def test_transforms_apply_in_order():
    transforms = [PreviousStep(), FrameStack(2, join=True), AgentId(), StateFromObservations()]
    with vecenv.make(Clock, workers=0, transforms=transforms) as envs:
        envs.reset()
        envs.step([[1]])
        batch = envs.step([[0]])
        assert batch.obs[0, 0].tolist() == [1, 0, 1, 0.5, 2, 1, 0, 0.5, 1]
        assert np.array_equal(batch.state, batch.obs[:, 0])
        assert envs.step([[1]]).obs[0, 0].tolist() == [0] * 8 + [1]


def test_waiting_keeps_an_agents_past_and_leaving_clears_it():
    game = Script(
        VECTOR,
        Timestep(obs=[[1]]),
        Timestep(obs=[None], alive=[True], acting=[False], rewards=2.0),
        Timestep(obs=[[2]], rewards=[3.0]),
        Timestep(obs=[[3]], terminated=[True], done=False),
        Timestep(obs=[None], done=False),
        Timestep(obs=[[4]]),
    )
    game = FrameStack(2)(PreviousStep()(game))
    game.reset(0, None)
    seen = [game.step([action]).obs[0] for action in (1, None, 0, None, None)]
    assert seen[0] is None and seen[3] is None
    assert seen[1].tolist() == [[1, 0, 0, 0], [2, 0, 1, 5]]
    assert seen[2].tolist() == [[2, 0, 1, 5], [3, 1, 0, 0]]
    assert seen[4].tolist() == [[4, 0, 0, 0]] * 2


def test_a_real_turn_based_game_keeps_its_masks():
    transforms = [StateFromObservations(), FrameStack(2), AgentId()]
    with (
        vecenv.make("pettingzoo:leduc_holdem", workers=0, seed=0) as plain,
        vecenv.make("pettingzoo:leduc_holdem", workers=0, seed=0, transforms=transforms) as envs,
    ):
        expected, batch = plain.reset(), envs.reset()
        for _ in range(30):
            mover = expected.acting
            assert np.array_equal(batch.avail_actions, expected.avail_actions)
            assert np.array_equal(batch.obs["observation"][mover][:, -1], expected.obs[mover])
            assert np.array_equal(batch.obs["agent_id"][mover], mover)
            assert np.array_equal(batch.state.reshape(1, 2, 36)[mover], expected.obs[mover])
            actions = plain.sample_actions()
            expected, batch = plain.step(actions), envs.step(actions)


def test_dead_units_stay_blank_and_the_game_stays_in_reach():
    with vecenv.make("mock:battle", workers=0, seed=0, transforms=[AgentId()]) as envs:
        batch = envs.reset()
        while batch.alive.all():
            batch = envs.step(envs.sample_actions())
        dead, batch = ~batch.alive, envs.step(envs.sample_actions())
        assert not batch.done[0] and not batch.obs[dead].any()
        assert envs.get_attr("map_name") == ["3m"]
        assert envs.render()[0].shape == (256, 256, 3)
        assert "battles_won" in envs.stats.summary()


def test_unlike_agents_each_follow_their_own_spaces():
    game = Script(
        [VECTOR, spaces.Discrete(3, start=1)],
        Timestep(obs=[[7], 1]),
        Timestep(obs=[[8], 3], rewards=[1, 2]),
        agents="ab",
        action_space=[spaces.Discrete(3, start=-1), spaces.Box(-1, 1, (2,))],
    )
    game = AgentId()(PreviousStep()(StateFromObservations()(game)))
    game.reset(0, None)
    shown = game.step([-1, np.array([0.5, 2.0])])
    assert shown.state.tolist() == [8, 0, 0, 1]
    assert shown.obs[0].tolist() == [8, 1, 0, 0, 1, 1, 0]
    assert {key: np.ravel(part).tolist() for key, part in shown.obs[1].items()} == {
        "observation": [3],
        "previous_action": [0.5, 2],
        "previous_reward": [2],
        "agent_id": [0, 1],
    }
    assert game.spec.observation_spaces[1].contains(shown.obs[1])


def test_nested_observations_are_stacked_leaf_by_leaf_beside_their_mask():
    parts = spaces.Tuple([spaces.Discrete(4), spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])])
    space = spaces.Dict(image=IMAGE, parts=parts, action_mask=spaces.MultiBinary(2))
    obs = space.sample()
    seen = first(FrameStack(5), space, obs)
    assert seen["image"].shape == (5, 4, 6, 3)
    assert seen["parts"][0].tolist() == [obs["parts"][0]] * 5
    assert np.array_equal(seen["action_mask"], obs["action_mask"])


def test_downsampling_averages():
    image = np.random.default_rng(0).integers(256, size=IMAGE.shape, dtype=np.uint8)
    means = image.reshape(2, 2, 2, 3, 3).mean((1, 3))
    assert np.abs(first(Downsample(2, 2), IMAGE, image) - means).max() <= 0.5
    gray = first(Downsample(2, 2, grayscale=True), IMAGE, image)
    assert np.abs(gray[..., 0] - means @ [0.299, 0.587, 0.114]).max() <= 0.5
    white = np.full(IMAGE.shape, 255, np.uint8)
    assert (first(Downsample(3, 4, grayscale=True), IMAGE, white) == 255).all()
    plane = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert first(Downsample(1, 2), spaces.Box(0, 5, (2, 3)), plane).tolist() == [[1.5, 3]]


def test_downsampling_leaves_the_rest_of_a_dict_alone():
    space = spaces.Dict(image=IMAGE, table=spaces.Box(0, 1, (5, 5)))
    obs = space.sample()
    seen = first(Downsample(2, 3), space, obs)
    assert seen["image"].shape == (2, 3, 3)
    assert np.array_equal(seen["table"], obs["table"])


@pytest.mark.parametrize("transform", [Downsample(2, 2), FrameStack(2), FrameStack(2, join=True)])
@pytest.mark.parametrize("obs", [np.full(IMAGE.shape, 0.5), np.zeros((8, 6, 3), np.uint8)])
def test_a_transform_does_not_hide_data_that_misfits(transform, obs):
    def factory():
        return Script(IMAGE, Timestep(obs=[obs]))

    with (
        vecenv.make(factory, workers=0, transforms=[transform]) as envs,
        pytest.raises(VecEnvError, match=r"uint8|8, 6"),
    ):
        envs.reset()


@pytest.mark.parametrize(
    ("attempt", "text"),
    [
        (lambda: FrameStack(0), "frames must be an int from 1"),
        (lambda: Downsample(2.5, 2), "height must be an int"),
        (lambda: PreviousStep(action=False, reward=False), "nothing"),
        (lambda: Downsample(2, 2)(Clock()), "no image"),
        (lambda: Downsample(8, 2)(Script(IMAGE)), "grow"),
        (lambda: Downsample(2, 2, grayscale=True)(Script(spaces.Box(0, 1, (4, 4)))), "3 channels"),
        (lambda: FrameStack(2, join=True)(Script(spaces.Discrete(2))), "join"),
        (lambda: AgentId()(AgentId()(Script(IMAGE))), "already"),
        (lambda: StateFromObservations()(StateFromObservations()(Clock())), "replace=True"),
        (lambda: AgentId()(object()), "transforms="),
        (lambda: vecenv.make(Clock, transforms=[AgentId]), "not the class"),
    ],
)
def test_what_makes_no_sense_is_refused(attempt, text):
    with pytest.raises(ConfigError, match=text):
        attempt()


def test_a_transform_that_returns_no_game_is_named():
    with pytest.raises(VecEnvError, match="must return a Game"):
        vecenv.make(Clock, workers=0, transforms=[lambda game: None])


@pytest.mark.parametrize(("other", "dtype"), [(np.uint8, np.uint8), (np.int16, np.float32)])
def test_a_state_is_of_bytes_only_if_every_observation_is(other, dtype):
    seen = [spaces.Box(0, 255, (2, 1), np.uint8), spaces.Box(0, 255, (1,), other)]
    game = Script(seen, Timestep([[[255], [1]], [200]]), agents="ab")
    with vecenv.make(lambda: game, workers=0, transforms=[StateFromObservations()]) as envs:
        state = envs.reset().state
        assert state.dtype == dtype and state[0] in envs.spec.state_space
    assert state.tolist() == [[255, 1, 200]]
