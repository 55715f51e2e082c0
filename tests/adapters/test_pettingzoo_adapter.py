import copy
import sys

import games
import numpy as np
import pytest
from adapter_games import Ladders, Reach, Shifts, Walk
from conformance import assert_same
from gymnasium import spaces
from serving import Server

import vecenv
from vecenv.adapters.pettingzoo import wrap
from vecenv.faults import Inject
from vecenv.spec.nested import at


def make(game, num_envs=3, **settings):
    return vecenv.make(game, num_envs, **{"workers": 0, "seed": 0, **settings})


def by_agent(envs, by_group):
    return {
        agent: at(by_group[name], np.s_[:, index])
        for name, group in envs.spec.groups.items()
        for index, agent in enumerate(group.agents)
    }


def field(envs, batch, name):
    return by_agent(envs, {key: getattr(group, name) for key, group in batch.groups.items()})


def assert_shows_what_a_runner_does(env, bare, steps=9):
    """Everything is compared only after the last step, so a reused array fails too."""
    obs, infos = env.reset()
    shown, batches = [(obs, None, None, None, infos, env.state())], [bare.reset()]
    for _ in range(steps):
        drawn = bare.sample_actions()
        by_group = drawn if len(bare.spec.groups) > 1 else dict.fromkeys(bare.spec.groups, drawn)
        shown.append((*env.step(by_agent(bare, by_group)), env.state()))
        batches.append(bare.step(drawn))
    assert any(batch.done.any() for batch in batches)
    for (obs, rewards, ends, cuts, infos, state), batch in zip(shown, batches, strict=True):
        assert list(obs) == list(infos) == list(bare.agents)
        assert_same(state, batch.state)
        names = {"alive": "alive", "acting": "acting", "action_mask": "action_masks"}
        if batch.done.any():
            names |= {f"final_{key}": f"final_{names.get(key, key)}" for key in ("obs", "alive")}
            names["final_action_mask"] = "final_action_masks"
        for index, agent in enumerate(bare.agents):
            info = infos[agent]
            assert_same(obs[agent], field(bare, batch, "obs")[agent])
            assert_same(info["done"], batch.done)
            assert ("final_obs" in info) == batch.done.any()
            for key, name in names.items():
                assert_same(info.get(key), field(bare, batch, name)[agent], key)
            if batch.done.any():
                assert_same(info["final_state"], batch.final_state)
            if rewards is not None:
                assert_same(rewards[agent], batch.rewards[:, index])
                assert_same(cuts[agent], batch.truncated[:, index])
                assert (ends[agent] | cuts[agent])[batch.done].all()
                assert_same(ends[agent][~batch.done], batch.terminated[~batch.done, index])


GAMES = {
    "uneven ends": (games.Counter, {"game_kwargs": {"length": [2, 3, 4], "truncate": True}}),
    "groups": (games.Unlike, {}),
    "padding": (games.Unlike, {"pad": True}),
    "nested": (games.Mirror, {}),
    "nested masks": (games.Branches, {}),
    "roster": (games.Roster, {}),
    "turns": (games.Turns, {}),
    "batched": (games.Sum, {}),
    "continuous": (
        "mpe:simple_speaker_listener",
        {"game_kwargs": {"continuous_actions": True, "max_cycles": 4}},
    ),
}


@pytest.mark.parametrize("lent", [False, True])
@pytest.mark.parametrize("mode", ["same_step", "next_step", "disabled"])
@pytest.mark.parametrize("name", GAMES)
def test_it_shows_what_a_same_step_runner_does(name, mode, lent):
    game, settings = GAMES[name]
    with (
        wrap(make(game, autoreset=mode, copy=not lent, **settings)) as env,
        make(game, **settings) as bare,
    ):
        assert_shows_what_a_runner_does(env, bare)
    assert env.closed and env.runner.closed


@pytest.mark.parametrize("lent", [False, True])
def test_workers_change_nothing(lent):
    game, settings = GAMES["uneven ends"]
    with wrap(make(game, workers=2, start_method="fork", copy=not lent, **settings)) as env:
        assert_shows_what_a_runner_does(env, make(game, **settings))


def test_a_server_changes_nothing():
    game = "python:games:Unlike"
    with Server(game) as server, wrap(vecenv.connect(server.address, game, 3, seed=0)) as env:
        assert_shows_what_a_runner_does(env, make(game))


def test_an_agent_is_flagged_as_it_leaves_and_terminated_at_the_end():
    env = wrap(make(Shifts, 1))
    env.reset()
    steps = [env.step({agent: [0] for agent in env.agents}) for _ in range(4)]

    def flagged(place):
        return [[agent for agent, flag in step[place].items() if flag[0]] for step in steps]

    assert flagged(2) == [["out"], [], [], ["out", "cut", "stays"]]
    assert flagged(3) == [[], ["cut"], [], []]
    assert [step[0]["cut"].item() for step in steps] == [11, 12, 0, 10]
    assert env.agents == env.possible_agents == ["out", "cut", "stays"]


def test_a_fault_truncates_its_own_env_at_the_last_good_frame():
    crash = Inject("crash", step=2, env_ids=1, once=True)
    with wrap(make(Walk, 2, workers=2, start_method="fork", transforms=[crash])) as env:
        env.reset()
        steps = [env.step({"agent_0": [1, 1]}) for _ in range(2)]
    obs, rewards, ends, cuts, info = (each["agent_0"] for each in steps[1])
    assert obs.ravel().tolist() == [2, 0] and rewards.tolist() == [1, 0] and not ends.any()
    assert cuts.tolist() == info["faulted"].tolist() == [False, True]
    assert info["final_obs"][1] == 1 and info["final_info"]["_fault"].tolist() == [False, True]


def test_the_games_infos_are_columns_that_go_with_their_frames():
    env = wrap(make(games.Counter, game_kwargs={"length": [1, 2, 1]}, infos="all"))
    assert env.reset()[1]["b"]["t"].tolist() == [0, 0, 0]
    info = env.step({"a": [1] * 3, "b": [2] * 3})[4]["b"]
    assert info["t"].tolist() == [0, 1, 0] and info["_t"].all()
    assert info["final_info"]["t"].tolist() == [1, 0, 1]
    assert info["final_info"]["_t"].tolist() == [True, False, True]


def test_bits_have_the_masks_that_their_space_samples_with():
    class Bits(Walk):
        action_space = spaces.MultiBinary(3)

        def action_masks(self):
            return np.array([True, False, False, True, True, True])

    env = wrap(make(Bits))
    masks = env.reset()[1]["agent_0"]["action_mask"]
    assert masks.tolist() == [[0, 1, 2]] * 3
    assert env.single_action_space("agent_0").sample(masks[0])[:2].tolist() == [0, 1]


def test_spaces_have_the_env_axis_and_each_envs_bounds():
    env = wrap(make(Reach, 2))
    assert env.observation_space("agent_0").high.tolist() == [[10], [20]]
    assert env.action_space("agent_0").low.tolist() == [[0], [1]]
    assert env.single_observation_space("agent_0").shape == (1,)
    assert env.reset()[0]["agent_0"] in env.observation_space("agent_0")
    assert env.state() is env.state_space is env.single_state_space is None
    env = wrap(make(games.Mirror))
    env.reset()
    obs = env.step({agent: env.action_space(agent).sample() for agent in env.agents})[0]
    assert obs["x"] in env.observation_space("x") and env.state() in env.state_space
    with pytest.raises(vecenv.ConfigError, match=r"no agent 'z'; the agents are \['x', 'y'\]"):
        env.action_space("z")


def test_a_reset_takes_a_seed_and_options_and_drops_a_step_under_way():
    env = wrap(make(games.Counter))
    first = env.reset(seed=5, options={"level": 7})[0]["a"]
    env.step_async({"a": [1] * 3, "b": [1] * 3})
    again = env.reset(seed=5)[0]["a"]
    assert first[:, 2].tolist() == [7] * 3 and (first[:, 1:] == again[:, 1:]).all()
    env.step_async({"a": [1] * 3, "b": [2] * 3})
    assert env.step_wait()[1]["b"].tolist() == [2] * 3


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({"a": [1, 1, 1]}, r"an entry for each of \['a', 'b'\]"),
        (np.ones((3, 2), int), "must be a dict"),
        ({"a": [1, 1, 1], "b": [1]}, r"actions\['b'\] has shape \(1,\); give \(3,\)"),
        ({"a": 1, "b": 1}, r"actions\['a'\] has shape \(\)"),
        ({"a": [1, 1, 1], "b": [1, 0, 1]}, "env 1"),
    ],
)
def test_bad_actions_are_refused_before_any_env_steps(actions, message):
    env = wrap(make(games.Counter))
    env.reset()
    given = copy.deepcopy(actions)
    with pytest.raises(vecenv.ActionError, match=message):
        env.step(given)
    assert repr(given) == repr(actions)
    assert env.step({"a": [1] * 3, "b": [1] * 3})[0]["a"][:, 1].tolist() == [1] * 3


def test_what_cannot_work_is_refused():
    class Lockstep(games.Sum):
        spec = vecenv.GameSpec(
            "ab",
            spaces.Box(0, 99, (2,)),
            spaces.Discrete(3),
            steps_subsets=False,
            resets_subsets=False,
        )

    with pytest.raises(vecenv.ConfigError, match="while the others wait"):
        wrap(make(Lockstep, autoreset="disabled"))
    with pytest.raises(vecenv.ConfigError, match="takes a runner"):
        wrap(games.Counter())
    with pytest.raises(vecenv.NotSteppingError, match="reset"):
        wrap(make(games.Counter)).state()


@pytest.mark.parametrize("game", [Ladders, games.Counter])
def test_the_adapter_runs_as_many_lines_for_many_envs_as_for_few(game):
    def lines(count):
        env, counted = wrap(make(game, count)), []
        env.reset()

        def trace(frame, event, argument):
            counted.append(event)
            return trace

        before = sys.gettrace()
        sys.settrace(lambda frame, *_: trace if "/adapters/" in frame.f_code.co_filename else None)
        try:
            env.step(dict.fromkeys("ab", np.ones(count, int)))
        finally:
            sys.settrace(before)
        return len(counted)

    assert 0 < lines(3) == lines(100)


def test_skrl_is_asked_for_by_name(monkeypatch):
    monkeypatch.setitem(sys.modules, "skrl", None)
    with pytest.raises(vecenv.MissingPackageError, match="pip install skrl torch"):
        vecenv.adapters.skrl.wrap(make(Walk))
