"""The interfaces from before Gymnasium, on stand-ins. The suites `oldest` and `games` have real."""

import sys
import types

import gymnasium
import interface_games as games
import numpy as np
import pytest
from conformance import assert_same, play
from gymnasium import spaces
from interface_games import AGENTS, GYMNASIUM_STYLE, LENGTH, keyed, values_of, variant

import vecenv

MARKED = {"TimeLimit.truncated": True}


def old(kind, **members):
    """With `seed()`, a `reset` that gives no info, and one flag."""

    def absent(self):
        raise AttributeError

    def step(self, actions):
        obs, rewards, done, _, info = kind.step(self, actions)
        return obs, rewards, done, info

    if kind is games.TurnBased:
        changes = {"dones": kind.terminations, "reset": lambda self: self.begin()}
        changes |= dict.fromkeys(("terminations", "truncations"), property(absent))
    else:
        changes = {"step": step, "reset": lambda self: kind.reset(self)[0]}
    return variant(kind, **{"seed": kind.begin, **changes, **members})


def old_space(kind, **attributes):
    """As `gym.spaces` has them: Gymnasium's names, and no relation to its classes."""
    return type(kind, (type("Space", (), {}),), attributes)()


def old_box():
    return old_space("Box", low=np.zeros(2), high=np.full(2, 9), shape=(2,), dtype=np.float64)


def last_batch(game):
    with vecenv.make(game, workers=0) as envs:
        return play(envs, LENGTH)[-1]


@pytest.mark.parametrize("kind", GYMNASIUM_STYLE)
def test_an_old_game_plays_as_todays(kind, caplog):
    runs = []
    for game in (kind, old(kind)):
        # An old reset has no info that could hold a mask.
        unmasked = variant(game, mask=lambda self: np.ones(3))
        with vecenv.make(unmasked, 2, workers=0, seed=5) as envs:
            runs.append(values_of(play(envs, 7)))
            assert envs.stats.summary()["episodes"] == 4
    assert_same(*runs)
    assert not caplog.records


@pytest.mark.parametrize("kind", [*GYMNASIUM_STYLE, games.Football])
@pytest.mark.parametrize("marked", [True, False])
def test_the_info_says_whether_done_was_a_time_limit(kind, marked):
    build = variant if kind is games.Football else old
    last = last_batch(build(kind, last_info={"TimeLimit.truncated": marked}))
    assert (last.truncated == marked).all() and (last.terminated != marked).all()


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (games.Single, "_max_episode_steps"),
        (games.Tuples, "max_steps"),
        (games.Parallel, "max_cycles"),
        (games.Xuance, "max_episode_steps"),
        *[(kind, "max_cycles") for kind in (games.Single, games.Tuples)],
        *[(kind, "max_steps") for kind in (games.Parallel, games.Rllib)],
    ],
)
@pytest.mark.parametrize("limit", [LENGTH, LENGTH + 1])
def test_done_at_the_games_own_limit_is_a_truncation(kind, name, limit):
    last = last_batch(old(kind, **{name: limit}))
    assert (last.truncated == (limit == LENGTH)).all() and (last.terminated != last.truncated).all()


def test_an_end_on_the_very_last_step_stays_one_if_the_info_says_so():
    game = old(games.Single, max_steps=LENGTH, last_info={"TimeLimit.truncated": False})
    assert last_batch(game).terminated.all()


def test_a_turn_based_limit_counts_rounds():
    game = old(games.TurnBased, max_cycles=1, over=lambda self: self.t == 2)
    with vecenv.make(game, workers=0) as envs:
        assert play(envs, 2)[-1].truncated.all()


def test_a_xuance_game_ends_when_some_agents_run_out_of_time_and_the_rest_terminate():
    game = old(games.Xuance, last_info={"a": MARKED, "b": {}})
    last = last_batch(game)
    assert last.done.all() and last.truncated.tolist() == (~last.terminated).tolist() == [[1, 0]]


def test_gym_spaces_become_gymnasiums():
    parts = {
        "box": old_box(),
        "pair": old_space("Tuple", spaces=(old_space("Discrete", n=3),) * 2),
        "bits": old_space("MultiBinary", n=4),
        "dials": old_space("MultiDiscrete", nvec=np.array([2, 5])),
    }
    expected = spaces.Dict(
        box=spaces.Box(0, 9, (2,), np.float64),
        pair=spaces.Tuple([spaces.Discrete(3)] * 2),
        bits=spaces.MultiBinary(4),
        dials=spaces.MultiDiscrete([2, 5]),
    )
    declared = {"observation_space": old_space("Dict", spaces=parts), "state_space": old_box()}
    game = old(games.Single, obs=lambda self: expected.sample(), **declared)
    with vecenv.make(game, workers=0) as envs:
        assert envs.spec.observation_space == expected
        assert envs.spec.state_space == expected["box"]
        assert play(envs, LENGTH)[-1].final_obs["dials"].shape == (1, 1, 2)


@pytest.mark.parametrize(
    ("kind", "declare"),
    [
        (games.Tuples, lambda space: [space] * 2),
        (games.Parallel, lambda space: lambda self, agent: space),
        (games.TurnBased, lambda space: lambda self, agent: space),
        (games.Rllib, lambda space: space),
        (games.Rllib, lambda space: old_space("Dict", spaces=dict.fromkeys(AGENTS, space))),
        (games.Xuance, lambda space: dict.fromkeys(AGENTS, space)),
    ],
)
def test_gym_spaces_by_agent(kind, declare):
    seen, choice = declare(old_box()), declare(old_space("Discrete", n=3))
    with vecenv.make(old(kind, observation_space=seen, action_space=choice), workers=0) as envs:
        assert envs.spec.action_space == games.CHOICE
        assert play(envs, LENGTH)[-1].final_obs[0, :, 0].tolist() == [3, 3]


@pytest.mark.parametrize(
    ("kind", "base"), [(games.Parallel, "ParallelEnv"), (games.TurnBased, "AECEnv")]
)
def test_the_earliest_pettingzoo_games_have_only_dicts_of_spaces(kind, base):
    declared = {"observation_spaces": keyed(old_box), "action_spaces": keyed(lambda: games.CHOICE)}
    game = type(base, (old(kind, observation_space=None, action_space=None),), declared)
    assert last_batch(game).terminated.all()


@pytest.mark.parametrize("members", [{"_agent_ids": ()}, {"agents": games.listed(games.Single)}])
def test_an_old_rllib_game_need_not_list_its_agents(members):
    game = type("MultiAgentEnv", (old(games.Rllib),), members)
    with vecenv.make(game, workers=0, seed=[2]) as envs:
        assert list(envs.spec.agents) == AGENTS
        assert envs.reset().obs[0, 0, 1] == np.float32(np.random.default_rng(2).random())


@pytest.mark.parametrize(
    ("space", "obs", "shown"),
    [
        (games.SEEN, [1, 2], lambda obs: obs[0, 0].tolist()),
        (spaces.Tuple([games.CHOICE] * 2), (1, 2), lambda obs: [part.item() for part in obs]),
        (
            spaces.Tuple([games.CHOICE, spaces.Dict(x=games.CHOICE)]),
            (1, {"x": 2}),
            lambda obs: [obs[0].item(), obs[1]["x"].item()],
        ),
    ],
)
def test_an_observation_of_two_parts_is_not_taken_for_one_with_an_info(space, obs, shown):
    with vecenv.make(
        old(games.Single, observation_space=space, obs=lambda self: obs), workers=0
    ) as envs:
        assert shown(envs.reset().obs) == [1, 2]


@pytest.mark.parametrize("observation", [games.Walk.obs, lambda self: self.not_yet_there])
def test_a_game_with_an_observation_method_is_not_taken_for_football(observation):
    with vecenv.make(old(games.Single, observation=observation), workers=0) as envs:
        assert list(envs.spec.agents) == ["agent_0"] and play(envs, LENGTH)[-1].done.all()


def test_a_game_that_refuses_to_draw_has_no_picture():
    def render(self, mode="human"):
        assert mode == "human"

    with vecenv.make(old(games.Single, render=render), workers=0) as envs:
        envs.reset()
        assert envs.render() == [None]


class DrawnByMode(gymnasium.Env):
    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def render(self, mode="human"):
        return np.ones((2, 2, 3)) if mode == "rgb_array" else True


class Redrawn(gymnasium.Wrapper):
    def render(self):
        return np.zeros((2, 2, 3))


def test_a_mode_passes_gymnasiums_wrappers_but_not_one_that_draws():
    def limited():
        return gymnasium.wrappers.TimeLimit(DrawnByMode(), 5)

    with vecenv.make([limited, lambda: Redrawn(limited())], workers=0) as envs:
        envs.reset()
        assert [picture.sum() for picture in envs.render()] == [12, 0]


@pytest.mark.parametrize(
    ("members", "text"),
    [
        ({"step": lambda self, action: (1, 2, 3)}, r"step\(\) must return .* returned 3 values"),
        ({"reset": lambda self: None}, r"reset\(\) must return .* returned None"),
    ],
)
def test_a_result_of_no_known_form_is_refused(members, text):
    with pytest.raises(vecenv.GameError, match=text):
        last_batch(old(games.Single, **members))


def test_a_name_in_old_gyms_registry(monkeypatch):
    gym = types.SimpleNamespace(make=lambda env_id, **options: old(games.Single, **options)())
    registration = types.SimpleNamespace(registry={"Walk-v0": None})
    monkeypatch.setitem(sys.modules, "gym", gym)
    monkeypatch.setitem(sys.modules, "gym.envs.registration", registration)
    with vecenv.make("gym:gym:Walk-v0", workers=0, game_kwargs={"last_info": MARKED}) as envs:
        assert play(envs, LENGTH)[-1].truncated.all()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uno", r"was last in PettingZoo 1\.20\.1; run: .* -m pip install .*pettingzoo==1\.20\.1"),
        ("classic/backgammon_v3", r"was last in PettingZoo 1\.20\.1"),
        ("prison", r"was last in PettingZoo 1\.17\.0"),
        ("waterworld_v4", r"was last in PettingZoo 1\.25\.0"),
        ("battle", "has moved to MAgent2; run: .* -m pip install magent2"),
    ],
)
def test_a_name_that_pettingzoo_has_dropped_says_where_it_is(name, text, monkeypatch):
    monkeypatch.setattr("vecenv.games.pettingzoo.names.installed_games", dict)
    with pytest.raises(vecenv.ConfigError, match=f"pettingzoo:{name} {text}"):
        vecenv.make(f"pettingzoo:{name}")


def test_a_name_that_still_has_its_line_ending_is_an_unknown_game():
    with pytest.raises(vecenv.ConfigError, match="Did you mean 'tictactoe'"):
        vecenv.make("pettingzoo:tictactoe\n")


@pytest.mark.parametrize(
    ("name", "package", "remedy"),
    [
        ("pettingzoo:simple_tag", "mpe2", "pip install pettingzoo mpe2"),
        ("pettingzoo:waterworld", "pettingzoo", r"pip install pettingzoo==1\.25\.0"),
        ("gym:MiniGrid-Empty-8x8-v0", "minigrid", "pip install minigrid"),
    ],
)
def test_a_name_says_which_package_it_needs(name, package, remedy, monkeypatch):
    monkeypatch.setattr("vecenv.games.pettingzoo.names.installed_games", dict)
    monkeypatch.setattr("vecenv.games.pettingzoo.names._find_registered", lambda name: None)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(vecenv.MissingPackageError, match=remedy):
        vecenv.make(name)
