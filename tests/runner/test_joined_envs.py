"""`pad=True` for envs whose rosters or sizes differ."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from journal_games import MODES, kill_worker, play
from making import make

import vecenv
from vecenv.rollout import Collector
from vecenv.spec.nested import at
from vecenv.transforms import FrameStack

MAPS = [{"map_name": "3m"}, {"map_name": "8m"}]
CASES = {
    "battle": ("mock:battle", MAPS),
    "pettingzoo": ("pettingzoo:simple_spread", [{"N": 2, "max_cycles": 7}, {"N": 3}]),
    "batched": ("mpe:simple_spread", [{"N": 2, "max_cycles": 7}, {"N": 3}]),
}


def padded_envs(game, kwargs, **settings):
    settings = {"workers": 0, "seed": [3, 4], "pad": True, **settings}
    return make(game, 1, game_kwargs=kwargs, **settings)


def assert_is_padded(padded, own):
    expected = np.zeros_like(padded)
    expected[tuple(map(slice, np.shape(own)))] = own
    np.testing.assert_array_equal(padded, expected)


def compare_with_lone_envs(game, kwargs, steps=40, **settings):
    """Each env must show what it shows alone, and zeros beside that."""
    alone = {**settings, "workers": 0}
    lone = [padded_envs(game, each, **alone, seed=[3 + env]) for env, each in enumerate(kwargs)]
    with padded_envs(game, kwargs, **settings) as envs, lone[0], lone[1]:
        batch, theirs = envs.reset(), [each.reset() for each in lone]
        for _ in range(steps):
            for env, own in enumerate(theirs):
                for name in ("obs", "state", "alive", "acting", "rewards", "final_obs"):
                    assert_is_padded(getattr(batch, name)[env], getattr(own, name)[0])
                present, flags = len(lone[env].agents), ("terminated", "truncated")
                for name in flags:
                    assert_is_padded(getattr(batch, name)[env], getattr(own, name)[0])
                acting = own.acting[0]
                masks = batch.avail_actions[env, :present][acting]
                assert_is_padded(masks, own.avail_actions[0][acting])
            if envs.autoreset.value == "disabled":
                for env in np.flatnonzero(batch.done):
                    envs.reset(env_ids=env), lone[env].reset()
            actions = envs.sample_actions(envs.observe())
            batch = envs.step(actions)
            theirs = [each.step(actions[[e], : len(each.agents)]) for e, each in enumerate(lone)]
        assert envs.stats.per_env() == [each.stats.summary() for each in lone]
        assert all(each["episodes"] for each in envs.stats.per_env())


@pytest.mark.parametrize("autoreset", MODES)
@pytest.mark.parametrize("case", CASES)
def test_each_env_shows_its_own_values_and_statistics(case, autoreset):
    compare_with_lone_envs(*CASES[case], autoreset=autoreset)


def test_workers_and_transforms_change_nothing_of_that():
    compare_with_lone_envs("mock:battle", MAPS, workers=2, transforms=[FrameStack(2)])


def test_without_pad_the_error_names_it():
    with pytest.raises(vecenv.ConfigError, match=r"env 1 has agents.*pad=True"):
        padded_envs("mock:battle", MAPS, pad=False)


def test_absent_agents_are_never_valid_in_a_rollout():
    with padded_envs("mock:battle", MAPS) as envs:
        rollout = Collector(envs, envs.sample_actions).collect(40)
    assert rollout.valid[:, 0].any(axis=0).tolist() == [True] * 3 + [False] * 5
    assert rollout.valid[:, 1].any(axis=0).all() and not rollout.rewards[:, 0, 3:].any()


@pytest.mark.parametrize("check_masks", [True, False])
def test_a_padded_action_is_refused(check_masks):
    with padded_envs("mock:battle", MAPS, check_masks=check_masks) as envs:
        actions = envs.sample_actions(envs.reset())
        actions[0, 0] = 13
        with pytest.raises(vecenv.ActionError, match=r"env 0.*only 9 actions"):
            envs.step(actions)


def test_standbys_faults_checkpoints_and_traces_keep_the_padding(tmp_path):
    def kill(step):
        if step == 5:
            kill_worker(struck)

    with padded_envs("mock:battle", MAPS, journal=True) as envs:
        expected, last = play(envs, envs.reset(), 40)
        state, episode = json.loads(json.dumps(envs.state_dict())), envs.stats.episodes[0]
        envs.save_trace(tmp_path / "trace.json", 0)
    with padded_envs("mock:battle", MAPS, workers=None, standby=1, on_fault="resume") as struck:
        assert play(struck, struck.reset(), 40, kill)[0] == expected
        assert struck.stats.summary()["resumed"] and episode in struck.stats.episodes
        np.testing.assert_array_equal(struck.load_state_dict(state).obs, last.obs)
    np.testing.assert_array_equal(
        list(vecenv.replay(tmp_path / "trace.json"))[-1].obs, last.obs[:1]
    )


def test_a_state_is_refused_by_a_runner_with_the_maps_in_another_order():
    with padded_envs("mock:battle", MAPS) as envs:
        state = envs.state_dict()
    with (
        padded_envs("mock:battle", MAPS[::-1]) as envs,
        pytest.raises(vecenv.ConfigError, match="order"),
    ):
        envs.load_state_dict(state)


def test_duels_must_have_the_same_players():
    games = ["pettingzoo:tictactoe", "pettingzoo:connect_four"]
    with pytest.raises(vecenv.ConfigError, match="the players of their duel"):
        padded_envs(games, None, family="duel")


def test_a_chosen_family_overrides_those_that_differ():
    games = ["mock:battle", "gym:CartPole-v1"]
    with pytest.raises(vecenv.ConfigError, match="differ in family, smac and None"):
        padded_envs(games, None, state=False)
    with padded_envs(games, None, state=False, family="smac") as envs:
        assert envs.reset().alive.sum(axis=1).tolist() == [3, 1]


class Echo(vecenv.Game):
    """Its info has the actions that it got."""

    def __init__(self, agents, action, state=None):
        self.spec = vecenv.GameSpec(
            agents, spaces.Dict(x=spaces.Box(0, 9, (len(agents),))), action, state
        )

    def reset(self, seed, options):
        count = len(self.spec.agents)
        return vecenv.Timestep(obs=[{"x": [ord(a) - 96] * count} for a in self.spec.agents])

    def step(self, actions):
        return self.reset(None, None)._replace(info={"got": [each.tolist() for each in actions]})


def test_agents_are_matched_by_name_and_box_actions_are_cut_to_size():
    kwargs = [
        {"agents": ["c"], "action": spaces.Box(0, 1, (1,))},
        {"agents": ["a", "c"], "action": spaces.Box(0, 4, (2,))},
    ]
    with padded_envs(Echo, kwargs, infos="all", clip_actions=True) as envs:
        batch = envs.reset()
        assert list(envs.agents) == ["a", "c"]
        assert batch.obs["x"].tolist() == [[[0, 0], [3, 0]], [[1, 1], [3, 3]]]
        infos = envs.step(np.full((2, 2, 2), 3, np.float32)).infos
    assert [info["got"] for info in infos] == [[[1]], [[3, 3], [3, 3]]]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"action": spaces.Discrete(2)}, "cannot merge the action spaces"),
        ({"action": spaces.MultiDiscrete([2, 3])}, "cannot merge the action spaces"),
        ({"state": spaces.Box(0, 1)}, "only some of the envs have a global state"),
    ],
)
def test_what_cannot_be_padded_is_refused(other, message):
    first = {"agents": ["a"], "action": spaces.MultiDiscrete([2, 2])}
    with pytest.raises(vecenv.ConfigError, match=message):
        padded_envs(Echo, [first, {**first, **other}])


def test_box_actions_of_different_dtypes_are_refused():
    kwargs = [
        {"agents": ["a"], "action": spaces.Box(0, 5, (2,), t)} for t in (np.float32, np.int64)
    ]
    with pytest.raises(vecenv.ConfigError, match="cannot pad the actions"):
        padded_envs(Echo, kwargs)


class Fixed(vecenv.Game):
    """Always shows `value`, as its observation and as its state. Its info has its action."""

    def __init__(self, space, value, action=None):
        self.spec = vecenv.GameSpec(["a"], space, action or spaces.Discrete(2), space)
        self.value = value

    def reset(self, seed, options):
        return vecenv.Timestep([self.value], state=self.value)

    def step(self, actions):
        return self.reset(None, None)._replace(info={"got": listed(actions[0])})


def listed(value):
    if isinstance(value, dict):
        return {key: listed(part) for key, part in value.items()}
    return tuple(map(listed, value)) if isinstance(value, tuple) else np.asarray(value).tolist()


def box(size, low=0, high=9):
    return spaces.Box(low, high, (size,))


@pytest.mark.parametrize(
    ("own", "values", "cover", "padded"),
    [
        (
            [spaces.MultiDiscrete([3], start=[-1]), spaces.MultiDiscrete([4, 2], start=[0, 5])],
            [[-1], [3, 6]],
            spaces.MultiDiscrete([5, 7], start=[-1, 0]),
            [[-1, 0], [3, 6]],
        ),
        (
            [
                spaces.Tuple([box(2), spaces.Discrete(2, start=-1)]),
                spaces.Tuple([box(1), spaces.Discrete(3, start=2)]),
            ],
            [([1, 2], -1), ([3], 4)],
            spaces.Tuple([box(2), spaces.Discrete(6, start=-1)]),
            ([[1, 2], [3, 0]], [-1, 4]),
        ),
        (
            [
                spaces.Dict([("x", box(1)), ("y", spaces.MultiBinary(2))]),
                spaces.Dict([("y", spaces.MultiBinary(1)), ("x", box(2))]),
            ],
            [{"x": [7], "y": [0, 1]}, {"y": [1], "x": [8, 9]}],
            spaces.Dict(x=box(2), y=spaces.MultiBinary(2)),
            {"x": [[7, 0], [8, 9]], "y": [[0, 1], [1, 0]]},
        ),
    ],
)
def test_nested_and_discrete_observations_and_states_are_padded(own, values, cover, padded):
    kwargs = [{"space": space, "value": value} for space, value in zip(own, values, strict=True)]
    with padded_envs(Fixed, kwargs) as envs:
        batch = envs.reset()
        assert envs.spec.observation_space == envs.spec.state_space == cover
    assert listed(at(batch.obs, (slice(None), 0))) == listed(batch.state) == padded


@pytest.mark.parametrize("keyed", [False, True])
def test_each_box_of_a_nested_action_is_cut_and_clipped_to_the_games_own(keyed):
    def nested(aim, move, kind=lambda parts: parts):
        return kind({"aim": aim, "move": move} if keyed else (aim, move))

    kind, moves = spaces.Dict if keyed else spaces.Tuple, spaces.MultiDiscrete([2, 3])
    kwargs = [
        {"space": box(1), "value": [0], "action": nested(aim, moves, kind)}
        for aim in (box(1, 1, 2), box(2, 0, 4))
    ]
    with padded_envs(Fixed, kwargs, infos="all", clip_actions=True) as envs:
        envs.reset()
        infos = envs.step(nested(np.full((2, 1, 2), 3.0), [[[0, 2]], [[1, 1]]])).infos
    assert [info["got"] for info in infos] == [nested([2], [0, 2]), nested([3, 3], [1, 1])]


@pytest.mark.parametrize(
    ("part", "unlike", "message"),
    [
        ("space", [spaces.Dict(x=box(1)), spaces.Dict(y=box(1))], "merge the observation"),
        ("space", [spaces.Tuple([box(1)] * n) for n in (1, 2)], "merge the observation"),
        ("action", [spaces.Dict(x=spaces.Discrete(n)) for n in (2, 3)], "pad the actions"),
        ("action", [spaces.MultiBinary(n) for n in (2, 3)], "pad the actions"),
    ],
)
def test_unlike_nesting_and_choices_that_no_mask_can_pad_are_refused(part, unlike, message):
    with pytest.raises(vecenv.ConfigError, match=message):
        padded_envs(Fixed, [{"space": box(1), "value": None, part: each} for each in unlike])
