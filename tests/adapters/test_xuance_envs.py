"""The six xuance classes, with stand-ins for xuance's raw env and wrapper."""

import copy
import os
import subprocess
import sys
from functools import partial

import games
import numpy as np
import pytest
from learning_task import Cues
from xuance_stand_in import PlainLoop, Skirmish, Wrapper, assert_same, move_on, random_actions

import vecenv
from vecenv import DummyVecMultiAgentEnv as Dummy
from vecenv import SubprocVecMultiAgentEnv as Subproc
from vecenv.faults import Inject
from vecenv.games import mock_battle

CLASSES = [
    Dummy,
    Subproc,
    vecenv.DummyVecEnv_StarCraft2,
    vecenv.SubprocVecEnv_StarCraft2,
    vecenv.DummyVecEnv_Football,
    vecenv.SubprocVecEnv_Football,
]


def wrapped(env_seed=None, kind="discrete"):
    return Wrapper(Skirmish(env_seed, kind))


def play(envs, steps, loop=None):
    """Gives a copy of each step's results, after checking them against `loop`."""
    rng, history = np.random.default_rng(0), []
    first = envs.reset()
    if loop:
        assert_same(first, loop.reset())
    for _ in range(steps):
        actions = random_actions(envs, rng)
        history.append(results := envs.step(actions))
        if loop:
            assert_same(results, loop.step(actions))
        assert_same(envs.buf_obs, results[0])
        assert_same(envs.buf_info, results[4])
        assert_same(envs.buf_state, [info["state"] for info in results[4]])
        assert_same(envs.buf_avail_actions, [info["avail_actions"] for info in results[4]])
        move_on(envs, results[4])
    return history


def endings(history, env):
    return [infos[env] for *_, infos in history if "reset_obs" in infos[env]]


def matches_won(history, env):
    won = lead = 0
    for *_, infos in history:
        lead += infos[env]["score_reward"]
        if "reset_obs" in infos[env]:
            won, lead = won + (lead > 0), 0
    return won


@pytest.mark.parametrize("kind", CLASSES)
def test_each_class_equals_a_plain_loop_and_counts_its_outcomes(kind):
    with kind([wrapped] * 3, 7) as envs:
        history = play(envs, 40, PlainLoop([wrapped(7 + env) for env in range(3)]))
        envs.reset()  # the counters are never cleared
        assert (os.getpid() in envs.runner.call("pid")) == kind.__name__.startswith("Dummy")

        def totals(figure):
            return [sum(map(figure, endings(history, env))) for env in range(3)]

        if "StarCraft2" in kind.__name__:
            assert envs.num_enemies == 4
            assert envs.battles_won.tolist() == totals(lambda info: info["battle_won"])
            assert envs.dead_allies_count.tolist() == totals(lambda info: info["dead_allies"])
            assert envs.dead_enemies_count.tolist() == totals(lambda info: info["dead_enemies"])
        elif "Football" in kind.__name__:
            assert envs.num_adversaries == 2
            assert envs.battles_won.tolist() == [matches_won(history, env) for env in range(3)]
        if "Multi" not in kind.__name__:
            assert envs.battles_game.tolist() == totals(lambda info: 1)
            assert 0 < envs.battles_won.sum() < envs.battles_game.sum()
    assert envs.closed


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("kind", ["discrete", "continuous", "unlike", "mixed", "nested"])
def test_any_spaces_bare_or_wrapped(kind, bare):
    with Dummy([partial(Skirmish if bare else wrapped, kind=kind)] * 2, 3) as envs:
        loop = PlainLoop([wrapped(3 + env, kind) for env in range(2)])
        history = play(envs, 25, loop)
    assert len(endings(history, 0)) >= 4
    assert list(history[0][0][0]) == ["c", "a", "b"]


def test_the_members_that_xuance_reads():
    with Dummy([wrapped] * 2, 5) as envs:
        raw = Skirmish()
        assert (envs.num_envs, envs.num_agents, envs.max_episode_steps) == (2, 3, 6)
        assert (envs.agents, envs.state_space) == (raw.agents, raw.state_space)
        assert envs.observation_space == raw.observation_space
        assert envs.action_space == raw.action_space
        assert (envs.env_info, envs.groups_info) == (raw.get_env_info(), raw.get_groups_info())
        assert envs.buf_obs == envs.buf_info == envs.buf_avail_actions == [{}, {}]
        assert_same(envs.buf_state, [np.zeros(5)] * 2)
        assert [env.env.env_seed for env in envs.envs] == [5, 6]
        assert [frame[0, 0, 0] for frame in envs.render("human")] == [5, 5]


def test_a_dead_agent_stays_in_every_dict():
    with Dummy([wrapped], 0) as envs:
        rows = [[column[0] for column in results] for results in play(envs, 30)]
    dead = [row for row in rows if row[2] == {"c": False, "a": False, "b": True} and not row[3]]
    assert len(dead) > 3
    for obs, rewards, _, _, info in dead:
        assert obs["b"].all() and rewards["b"] and "reset_obs" not in info
        assert not info["agent_mask"]["b"] and not info["avail_actions"]["b"].any()


def test_nothing_that_was_handed_out_changes_later():
    with Dummy([wrapped] * 2, 0) as envs:
        rng, results, kept = np.random.default_rng(0), envs.reset(), []
        for _ in range(15):
            buffers = (envs.buf_obs, envs.buf_state, envs.buf_avail_actions, envs.buf_info)
            kept.append(((results, buffers), copy.deepcopy((results, buffers))))
            results = envs.step(random_actions(envs, rng))
    for now, then in kept:
        assert_same(now, then)


def test_assigning_into_the_buffers_changes_nothing_else():
    with Dummy([wrapped] * 2, 0) as envs:
        obs, infos = envs.reset()
        actions = random_actions(envs, np.random.default_rng(0))
        for name in ("buf_obs", "buf_state", "buf_avail_actions", "buf_info"):
            getattr(envs, name)[0] = "mine"
            assert getattr(envs, name)[0] == "mine"
        envs.buf_info[1]["agent_mask"] = None
        envs.buf_state = None
        assert "mine" not in (obs[0], infos[0])
        loop = PlainLoop([wrapped(0), wrapped(1)])
        loop.reset()
        assert_same(envs.step(actions), loop.step(actions))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("context", "in_series", "workers"), [("fork", 1, 4), ("spawn", 3, 2)])
def test_context_and_in_series(context, in_series, workers):
    with Subproc([wrapped] * 4, 10, context, in_series) as envs:
        assert len(set(envs.runner.call("pid"))) == workers
        assert envs.runner.get_attr("env_seed") == [10, 11, 12, 13]


def test_without_a_seed_factories_get_none():
    with Dummy([lambda env_seed="unset": Skirmish(env_seed == "unset")] * 2, None) as envs:
        assert envs.runner.get_attr("env_seed") == [True, True]


def test_any_keyword_factory_gets_the_seed():
    with Dummy([lambda **options: Skirmish(**options)] * 2, 4) as envs:
        assert envs.runner.get_attr("env_seed") == [4, 5]


def test_a_rank_s_seeds_follow_those_of_the_ranks_before_it():
    with Dummy([lambda **options: Skirmish(**options)] * 2, 4, rank=3) as envs:
        assert envs.runner.get_attr("env_seed") == [10, 11]


def test_split_steps_and_calls_out_of_order():
    with Dummy([wrapped], 0) as envs:
        envs.reset()
        actions = dict.fromkeys(envs.agents, 1)
        with pytest.raises(vecenv.NotSteppingError):
            envs.step_wait()
        envs.step_async(actions)  # a lone env's dict needs no list
        with pytest.raises(vecenv.AlreadySteppingError):
            envs.step_async(actions)
        assert envs.step_wait()[4][0]["episode_step"] == 1
        envs.step_async(actions)
        assert envs.reset()[1][0]["episode_step"] == 0
        assert not envs.waiting


@pytest.mark.parametrize(
    "actions", [[{"a": 0}] * 2, [dict.fromkeys("abc", 0)], [dict.fromkeys("abc", 3)] * 2, None]
)
def test_bad_actions_are_refused_before_any_step(actions):
    with Dummy([wrapped] * 2, 0) as envs:
        envs.reset()
        with pytest.raises(vecenv.ActionError):
            envs.step(actions)
        assert envs.step([dict.fromkeys("abc", 0)] * 2)[4][0]["episode_step"] == 1


@pytest.mark.parametrize(
    ("arguments", "settings", "words"),
    [
        (([], 0), {}, "env_fns"),
        ((wrapped, 0), {}, "env_fns"),
        (([Skirmish()], 0), {}, "env_fns"),
        (([wrapped], "1"), {}, "env_seed"),
        (([wrapped], 0), {"in_series": 0}, "in_series"),
        (([wrapped], 0), {"context": "thread"}, "thread"),
        (([wrapped], 0), {"autoreset": "disabled"}, "autoreset"),
    ],
)
def test_bad_arguments(arguments, settings, words):
    with pytest.raises(vecenv.ConfigError, match=words):
        Subproc(*arguments, **settings)


def test_an_agent_missing_from_a_dict_is_named_and_a_failed_reset_is_logged(caplog):
    class Forgetful(Skirmish):
        def look(self):
            return {"a": super().look()["a"]}

    with Dummy([Forgetful], 0) as envs, pytest.raises(vecenv.GameError, match="entry for each"):
        envs.reset()
    assert "observations must be a dict" in caplog.text


def test_a_crash_truncates_one_episode_and_is_no_battle():
    factory = Inject("crash", step=2, env_ids=1, once=True).around(wrapped)
    with vecenv.SubprocVecEnv_StarCraft2([factory] * 2, 0, in_series=1) as envs:
        history = play(envs, 20)
        assert envs.battles_game.tolist() == [len(endings(history, e)) - e for e in range(2)]
    (at,) = [step for step, results in enumerate(history) if "fault" in results[4][1]]
    obs, rewards, terminated, truncated, info = [column[1] for column in history[at]]
    assert truncated and not all(terminated.values()) and set(rewards.values()) == {0}
    assert_same(obs, history[at - 1][0][1])
    assert info["episode_step"] == 2 and info["reset_obs"].keys() == obs.keys()
    assert history[at + 1][4][1]["episode_step"] == 1


def test_a_shorter_limit_and_transforms_reach_a_xuance_env():
    lose = Inject("lose", step=1, episode=3, once=True)
    with vecenv.DummyVecEnv_Football([wrapped], 1, max_episode_steps=2, transforms=[lose]) as envs:
        ends = endings(play(envs, 12), 0)
        assert (envs.max_episode_steps, envs.num_adversaries) == (2, 2)
    assert max(info["episode_step"] for info in ends) == 2
    assert ["fault" in info for info in ends].count(True) == 1


@pytest.mark.parametrize("factory", ["mock:battle", lambda: mock_battle.Battle()])
def test_the_battle_mock_equals_the_runners_own_view(factory):
    rng = np.random.default_rng(0)
    with (
        vecenv.DummyVecEnv_StarCraft2([factory] * 2, 3) as envs,
        vecenv.make("mock:battle", 2, workers=0, seed=[3, 4], autoreset="same_step") as runner,
    ):
        envs.reset()
        runner.reset()
        for _ in range(70):
            actions = random_actions(envs, rng)
            obs, rewards, terminated, truncated, infos = envs.step(actions)
            move_on(envs, infos)
            batch = runner.step(table(actions))
            assert np.array_equal(table(envs.buf_obs), batch.obs)
            assert np.array_equal(table(envs.buf_avail_actions), batch.avail_actions)
            assert np.array_equal(envs.buf_state, batch.state)
            assert np.array_equal(table(obs)[batch.done], batch.final_obs[batch.done])
            assert np.allclose(table(rewards), batch.rewards)
            assert np.array_equal(table(terminated), batch.terminated)
            assert truncated == batch.truncated[:, 0].tolist()
        summary = runner.stats.summary()
        assert envs.battles_game.sum() == summary["battles_game"] >= 2
        assert envs.dead_allies_count.sum() == summary["dead_allies"] > 0
        assert envs.num_enemies == 3


def table(dicts):
    return np.array([list(by_agent.values()) for by_agent in dicts])


def test_the_football_mock():
    with vecenv.DummyVecEnv_Football(["mock:football"] * 2, 0) as envs:
        history = play(envs, 110)
        assert envs.battles_game.tolist() == [len(endings(history, env)) for env in range(2)]
        assert envs.battles_game.min() > 0


def test_a_pettingzoo_env_equals_itself():
    from mpe2 import simple_adversary_v3 as game

    own, rng = game.parallel_env(max_cycles=4), np.random.default_rng(0)
    with Dummy([lambda env_seed: game.parallel_env(max_cycles=4)], 9) as envs:
        assert envs.groups_info["num_agents_groups"] == [1, 2]
        assert_same(envs.reset()[0][0], own.reset(seed=9)[0])
        for step in range(1, 5):
            actions = random_actions(envs, rng)
            obs, rewards, terminated, truncated, infos = envs.step(actions)
            expected = own.step({agent: int(action) for agent, action in actions[0].items()})
            assert_same((obs[0], rewards[0], terminated[0]), tuple(map(dict, expected[:3])))
            assert truncated == [step == 4]
        assert_same(infos[0]["reset_obs"], own.reset()[0])


@pytest.mark.parametrize("keeps_listing", [False, True])
def test_agents_who_come_and_go_are_always_listed(keeps_listing):
    with Dummy([partial(games.Roster, keeps_listing)], 0) as envs:
        envs.reset()
        steps = [[column[0] for column in envs.step(dict.fromkeys("abc", 5))] for _ in range(7)]
        assert envs.runner.get_attr("movers") == [["ab", "ab", "a", "ac", "ac", "abc", "abc"]]
    obs, rewards, terminated, truncated, infos = zip(*steps, strict=True)
    assert [seen["b"][0] for seen in obs] == [11, 12, 0, 0, 15, 16, 17]
    assert [earned["b"] for earned in rewards] == [1, 1, 0, 0, 1, 1, 1]
    assert [ends["b"] for ends in terminated] == [0, 1, 1, 1, 0, 0, 0]
    assert [info["agent_mask"]["c"] for info in infos] == [0, 0, 1, 1, 1, 1, 1]
    assert truncated == (False,) * 6 + (True,)


def test_a_turn_based_game_shows_its_masks_apart():
    with Dummy([games.Turns], 0) as envs:
        obs, infos = envs.reset()
        assert envs.observation_space["p"].shape == obs[0]["p"].shape == (1,)
        assert infos[0]["avail_actions"]["p"].tolist() == [False, True, True]
        steps = [envs.step({"p": 1, "q": 2}) for _ in range(4)]
    assert steps[-1][2] == [{"p": True, "q": True}]
    assert steps[-1][4][0]["episode_score"] == {"p": 0, "q": 2}


def test_a_declared_limit_is_kept():
    with Dummy([games.Unlike], 0) as envs:
        assert [results[3] for results in play(envs, 4)] == [[False], [True]] * 2
    with Dummy([Cues], 0, game_kwargs={"agents": 4}) as envs:
        assert envs.num_agents == 4


@pytest.mark.parametrize("factory", [Skirmish, wrapped])
def test_make_takes_a_xuance_env_by_our_own_rules(factory):
    with vecenv.make(factory, 1, workers=0, seed=[2]) as envs:
        own, batch, seen = Skirmish(2), envs.reset(), set()
        obs, _ = own.reset()
        assert envs.spec.family.name == "football" and envs.spec.max_episode_steps == 6
        for _ in range(60):
            assert np.array_equal(batch.obs[0, :2], table([obs])[0, :2])
            assert np.array_equal(batch.state[0], own.state())
            assert np.array_equal(batch.avail_actions[0, :2], table([own.masks])[0, :2])
            assert batch.alive[0, 2] == (not own.b_is_dead)
            actions = envs.sample_actions()
            batch = envs.step(actions)
            obs, rewards, ends, cut, _ = own.step(dict(zip(own.agents, actions[0], strict=True)))
            assert batch.rewards[0, 0] == np.float32(rewards["c"])
            assert batch.done[0] == (ends["c"] or cut)
            assert not (batch.terminated & batch.truncated).any()
            seen.add((bool(batch.terminated[0, 0]), bool(batch.truncated[0, 0])))
            if batch.done[0]:
                obs, _ = own.reset()
    assert seen == {(False, False), (True, False), (False, True)}


def test_no_adapter_loads_its_trainer_on_import_and_each_says_what_to_install():
    script = """
import sys
trainers = ("xuance", "torchrl", "ray", "ding", "benchmarl")
sys.modules.update(dict.fromkeys(trainers))
import vecenv
from vecenv.adapters import benchmarl, ding, rllib, torchrl, xuance
envs = vecenv.make("mock:battle", workers=0)
uses = xuance.register, lambda: torchrl.wrap(envs), lambda: rllib.GameEnv, benchmarl.register
for use in (*uses, ding.register):
    try:
        use()
    except vecenv.MissingPackageError as error:
        print(str(error).rpartition("pip install ")[2])
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    *plain, for_ding = printed.decode().splitlines()
    assert plain == ["xuance", "torchrl", "'ray[rllib]' torch", "benchmarl"]
    assert for_ding.startswith("--no-deps DI-engine")
