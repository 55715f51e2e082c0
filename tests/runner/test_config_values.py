"""A config library's lists and dicts go wherever Python's do. The pogema suite has OmegaConf's."""

import collections
import json
import logging

import gymnasium
import numpy as np
import pytest
from config_games import Echo
from gymnasium import spaces
from making import make
from serving import Server

import vecenv
from vecenv import ConfigError, Family, GameSpec, Timestep
from vecenv.adapters.gymnasium import wrap
from vecenv.episode_log import EpisodeLog, read_log
from vecenv.faults import Inject
from vecenv.games.common.options import parse_options
from vecenv.games.football.options import FootballOptions
from vecenv.games.malmo.options import PlayOptions
from vecenv.games.smac.options import SmacV2Options
from vecenv.transforms import FrameStack

NESTED = {"sizes": [1, 2], "extra": {"more": [4]}}


def as_config(value):
    if isinstance(value, list):
        return collections.UserList(map(as_config, value))
    if isinstance(value, dict):
        return collections.UserDict({key: as_config(part) for key, part in value.items()})
    return value


@pytest.fixture
def config():
    return as_config


def totals(batch):
    return batch.obs.ravel().tolist()


@pytest.mark.parametrize("settings", [{"workers": 0}, {"workers": 1, "start_method": "spawn"}])
def test_make_takes_them(config, settings):
    with vecenv.make(
        config(["python:config_games.Echo"] * 2),
        game_kwargs=config([{"sizes": [3]}, NESTED]),
        seed=config([5, 6]),
        transforms=config([lambda game: FrameStack(2)(game)]),
        **settings,
    ) as envs:
        assert (totals(envs.reset()), list(envs.seeds)) == ([3, 3, 7, 7], [5, 6])


def test_a_list_of_the_wrong_length_and_text_are_refused(config):
    with pytest.raises(ConfigError, match="got 2 dicts of game_kwargs with num_envs=3"):
        make(Echo, 3, game_kwargs=config([{}, {}]))
    for text in ("ab", b"ab", collections.UserString("ab")):
        with pytest.raises(ConfigError, match="game_kwargs must be a dict"):
            make(Echo, game_kwargs=text)


def test_a_users_game_gets_them_as_they_are(config):
    with make(Echo, 1, game_kwargs=config(NESTED), workers=0) as envs:
        assert type(envs.get_attr("extra")[0]) is type(config({}))


def test_a_runners_methods_take_them(config):
    with make(Echo, 3, workers=0) as envs:
        envs.reset()
        chosen = config([2, 0])
        batch = envs.reset(config([8, 9]), config(NESTED), env_ids=chosen)
        assert (totals(batch), envs.seeds[2], envs.seeds[0]) == ([7, 7], 8, 9)
        envs.set_attr("sizes", config([10]), chosen)
        assert totals(envs.step(config([[0], [1], [0]]))) == [17, 0, 17]


def test_a_game_and_its_caller_may_use_them_for_nested_values(config):
    class Picky(vecenv.Game):
        spec = GameSpec(
            config(["a"]),
            collections.UserList([spaces.Box(0, 2**62, (2,), np.int64)]),
            spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3)]),
        )

        def reset(self, seed, options):
            masks = config([[[1, 0], [0, 1, 1]]])
            return Timestep(config([[2**53 + 1, 1.0]]), avail_actions=masks)

        def step(self, actions):
            return Timestep([actions[0]], config([[0.5]]))

    with make(Picky, 1, workers=0) as envs:
        batch = envs.reset()
        assert (envs.agents, totals(batch)) == (["a"], [2**53 + 1, 1])
        assert batch.action_masks[1].tolist() == [[[False, True, True]]]
        batch = envs.step(config([[[0]], [[2]]]))
        assert (totals(batch), batch.rewards.tolist()) == ([0, 2], [[0.5]])


def test_declarations_take_them(config):
    assert Family("f", config(["a"]), config(["b"])) == Family("f", ["a"], ["b"])
    assert Inject("crash", env_ids=config([1, 2])).env_ids == (1, 2)
    assert vecenv.rollout.Normaliser(config([2, 3])).mean.shape == (2, 3)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (PlayOptions, {"commands": {"Agent": ["move 1"]}}),
        (PlayOptions, {"action_filter": ["move"]}),
        (SmacV2Options, {"capability_config": {"team_gen": {"weights": [0.5, 0.5]}}}),
        (FootballOptions, {"channel_dimensions": [96, 72]}),
    ],
)
def test_built_in_games_get_pythons_own(config, kind, options):
    assert repr(parse_options(kind, config(options), "g")) == repr(kind(**options))


def test_a_tournaments_sides(config):
    def first(batch):
        return np.zeros(batch.acting.shape, int)

    results = []
    for form in (list, config):
        with make("mpe:simple_push", 1, workers=0, pad=True) as envs:
            sides = form([["agent_0"], ["adversary_0"]])
            results.append(str(vecenv.tournament(envs, {"a": first, "b": first}, 2, sides=sides)))
    assert results[0] == results[1]


def test_the_gymnasium_adapter_takes_seeds(config):
    ours = wrap(make("gym:CartPole-v1", workers=0))
    expected = [gymnasium.make("CartPole-v1").reset(seed=seed)[0] for seed in (4, 9)]
    np.testing.assert_array_equal(ours.reset(seed=config([4, 9]))[0], expected)
    ours.close()


def test_a_log_keeps_them_as_json(config, tmp_path):
    with make(Echo, 1, workers=0) as envs:
        EpisodeLog(envs, tmp_path / "log", settings=config(NESTED)).close()
    assert read_log(tmp_path / "log", type="run")[0]["settings"] == NESTED


def test_a_trace_keeps_them(config, tmp_path):
    with make(Echo, 1, game_kwargs=config(NESTED), journal=True, workers=0) as envs:
        seen = [totals(envs.reset(options=config(NESTED)))]
        envs.set_attr("sizes", config([10]))
        seen.append(totals(envs.step([[0]])))
        envs.save_trace(tmp_path / "trace.json", 0)
    assert not json.loads((tmp_path / "trace.json").read_text())["left_out"]
    assert list(map(totals, vecenv.replay(tmp_path / "trace.json", Echo))) == seen == [[14], [21]]


@pytest.mark.parametrize("journal", [False, True])
@pytest.mark.parametrize("given_again", [False, True])
def test_a_checkpoint_keeps_them(config, journal, given_again, caplog):
    def give(envs):
        envs.set_options(config(NESTED))
        envs.set_attr("sizes", config([10]))

    with make(Echo, 1, journal=journal, workers=0) as envs:
        give(envs)
        envs.reset()
        state = json.loads(json.dumps(envs.state_dict()))
    with make(Echo, 1, journal=journal, workers=0) as envs:
        if given_again:
            give(envs)
        assert totals(envs.load_state_dict(state)) == [17]
        kinds = {type(envs.get_attr("sizes")[0]), type(envs.get_attr("options")[0]["sizes"])}
    assert kinds == {type(config([])) if given_again else list}
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_server_gets_them(config):
    name, allowed = "python:config_games.Echo", ["--allow-option=sizes", "--allow-option=extra"]
    with (
        Server(name, *allowed) as server,
        vecenv.connect(server.address, name, game_kwargs=config([{}, NESTED]), workers=1) as envs,
    ):
        assert totals(envs.reset(config([1, 2]), config(NESTED))) == [7, 14]


def test_a_checkpoint_replaces_a_value_that_only_compares_equal(config):
    with make(Echo, 1, workers=0) as envs:
        envs.set_attr("sizes", [1])
        envs.reset()
        state = envs.state_dict()
        envs.set_attr("sizes", config([1.0]))
        envs.load_state_dict(state)
        assert repr(envs.get_attr("sizes")) == "[[1]]"
