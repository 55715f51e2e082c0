"""EPyMARL is not on PyPI, so this holds the runner to its contract with a stand-in."""

import os
import signal
import sys

import epymarl_stand_in
import numpy as np
import pytest
from epymarl_stand_in import Harvest, Smac, play_alone

import vecenv
from vecenv.adapters.epymarl import register
from vecenv.faults import Inject
from vecenv.games.mock_battle import Battle

SEEDS = range(7, 11)


@pytest.fixture
def start(monkeypatch):
    epymarl_stand_in.install(monkeypatch)
    started = []

    def start(env, env_args=None, settings=None, **config):
        register(**{"workers": 0, **(settings or {})})
        started.append(epymarl_stand_in.start(env, env_args or {}, **config))
        return started[-1]

    yield start
    for runner in started:
        runner.close_env()
        assert runner.runner.closed


def lengths(batch):
    return batch["filled"].sum(axis=(1, 2)) - 1


def run_beside(runner, envs, **mode):
    """One run, checked against `envs`. Gives the batch and their last infos."""
    batch, expected = runner.run(**mode), runner.new_batch()
    infos = play_alone(envs, expected)
    for key in expected.scheme:
        assert np.array_equal(batch[key], expected[key]), key
    return batch, infos


def latest(logger):
    return {key: values[-1][1] for key, values in logger.items()}


@pytest.mark.parametrize(
    ("common", "combine", "says_limit", "settings"),
    [
        (True, "sum", False, {"workers": 2, "copy": False}),
        (True, "mean", True, {}),
        (False, "sum", True, {}),
    ],
)
def test_its_own_envs_give_its_batches_and_statistics(start, common, combine, says_limit, settings):
    rewards = {"common_reward": common, "reward_scalarisation": combine}
    runner = start("harvest", {"says_limit": says_limit}, settings, **rewards)
    envs = [Harvest(seed, says_limit=says_limit, **rewards) for seed in SEEDS]
    assert runner.get_env_info() == envs[0].get_env_info()
    seen = []
    for _ in range(3):
        runner.logger.clear()
        batch, infos = run_beside(runner, envs)
        seen += lengths(batch).tolist()
        assert runner.t_env == sum(seen) == runner.logger["epsilon"][0][0]
        returns = batch["reward"].sum(axis=1)
        series = {"return": returns}
        if not common:
            series = {f"agent_{agent}_return": returns[:, agent] for agent in range(2)}
            series["total_return"] = returns.sum(axis=1)
        expected = {"epsilon": 0.25, "ep_length_mean": lengths(batch).mean()}
        for name, values in series.items():
            expected |= {f"{name}_mean": values.mean(), f"{name}_std": values.std()}
        for key in set().union(*infos):
            expected[f"{key}_mean"] = np.mean([info.get(key, 0) for info in infos])
        assert latest(runner.logger) == pytest.approx(expected)
    assert min(seen) < max(seen) == 6


def test_tests_take_no_env_steps_and_are_logged_apart_once_all_are_played(start):
    runner = start("harvest", runner_log_interval=25, render=True)
    runner.run()
    t_env, trained = runner.t_env, dict(runner.logger)
    runner.logger.clear()
    runner.mac.calls.clear()
    first = runner.run(test_mode=True)
    assert not runner.logger
    second = runner.run(test_mode=True)
    assert runner.t_env == t_env and set(runner.mac.calls) == {(t_env, True)}
    assert set(runner.logger) == {f"test_{key}" for key in trained if key != "epsilon"}
    tested = [*lengths(first), *lengths(second)]
    assert runner.logger["test_ep_length_mean"] == [(t_env, np.mean(tested))]
    assert runner.runner.get_attr("drawn") == [tested[0] + tested[4], 0, 0, 0]

    waiting = []
    while runner.t_env < t_env + 25:
        assert "ep_length_mean" not in runner.logger
        waiting += lengths(runner.run()).tolist()
    assert len(waiting) > 4
    assert runner.logger["ep_length_mean"] == [(runner.t_env, np.mean(waiting))]
    runner.save_replay()
    assert runner.runner.get_attr("replays") == [1, 0, 0, 0]


def test_a_named_battle_is_what_its_smac_wrapper_would_show(start):
    runner = start("vecenv", {"key": "mock:battle", "map_name": "8m", "pretrained_wrapper": None})
    envs = [Smac(seed, True, "sum", Battle, map_name="8m") for seed in SEEDS]
    assert runner.get_env_info() == envs[0].get_env_info()
    for _ in range(2):
        batch, infos = run_beside(runner, envs)
    assert batch["reward"].any()
    assert latest(runner.logger)["dead_allies_mean"] == np.mean([i["dead_allies"] for i in infos])


@pytest.mark.parametrize("combine", ["sum", "mean", None])
def test_a_named_game_of_unlike_agents_is_padded_and_its_rewards_combined(start, combine):
    name, rewards = "mpe:simple_adversary", {"reward_scalarisation": combine}
    runner = start("vecenv", {"key": name, "time_limit": 5}, common_reward=bool(combine), **rewards)
    batch = runner.run()
    assert batch["obs"].shape == (4, 6, 3, 10) and batch["avail_actions"].all()
    assert batch["terminated"][..., 0].tolist() == [[0, 0, 0, 0, 1, 0]] * 4
    with vecenv.make(name, 4, workers=0, seed=list(SEEDS), pad=True) as envs:
        envs.reset()
        for t in range(5):
            shown = envs.step(batch["actions"][:, t, :, 0].astype(int))
            paid = (
                getattr(np, combine)(shown.rewards, 1, keepdims=True) if combine else shown.rewards
            )
            assert np.allclose(batch["reward"][:, t], paid, atol=1e-6)
            assert np.array_equal(batch["obs"][:, t + 1], shown.obs)
            assert np.array_equal(batch["state"][:, t + 1], shown.state)


def test_agents_that_come_and_go_in_a_game_without_a_state(start):
    batch = start("vecenv", {"key": "python:games.Roster", "time_limit": 9}).run()
    assert lengths(batch).tolist() == [7] * 4  # though its actions start at 5
    assert np.array_equal(batch["state"], batch["obs"][..., 0])
    assert batch["avail_actions"][0, :3, 2].tolist() == [[1, 0]] * 3
    assert batch["avail_actions"][0, 3:8, 2].all()


def test_numbers_in_an_agents_info_are_logged_under_its_name(start):
    runner = start("vecenv", {"key": "python:games.Counter", "time_limit": 9, "length": 4})
    runner.run()
    logged = latest(runner.logger)
    assert logged["a_t_mean"] == logged["b_t_mean"] == 4 and "a_action_mask_mean" not in logged


@pytest.mark.parametrize(("kind", "workers", "lost"), [("lose", 0, 1), ("crash", 2, 2)])
def test_a_faulted_episode_is_played_anew_and_leaves_no_trace(start, kind, workers, lost):
    fault = Inject(kind, step=5, env_ids=1, once=True)
    env_args = {"key": "python:games.Counter", "time_limit": 9, "length": 6}
    runner = start("vecenv", env_args, {"workers": workers, "transforms": [fault]})
    batch, sound = runner.run(), start("vecenv", env_args).run()
    for key in batch.scheme.keys() - {"obs"}:  # which holds random numbers
        assert np.array_equal(batch[key], sound[key]), key
    logged = latest(runner.logger)
    assert runner.t_env == 24 and logged["faults_mean"] == lost / 4
    assert logged["return_mean"] == sound["reward"][0].sum() and logged["return_std"] == 0


def test_nothing_is_left_of_a_faulted_episode_that_was_longer_than_the_next(start):
    fault = Inject("lose", step=5, once=True)
    runner = start("harvest", settings={"transforms": [fault]}, batch_size_run=16)
    batch = runner.run()
    again = [fault.env for fault in runner.runner.stats.faults]
    assert lengths(batch)[again].min() < 4 and runner.t_env == lengths(batch).sum()
    unfilled = batch["filled"][..., 0] == 0
    assert not any(batch[key][unfilled].any() for key in batch.scheme)
    assert np.array_equal(batch["state"][..., 0].max(axis=1), lengths(batch))


def test_a_game_that_always_fails_ends_the_run(start):
    runner = start("harvest", settings={"transforms": [Inject("lose", step=1)], "max_restarts": 1})
    with pytest.raises(vecenv.RestartLimitError):
        runner.run()


def test_a_lost_starcraft_is_a_fault_and_not_a_defeat(start):
    runner = start("sc2", {"map_name": "3m"}, batch_size_run=1)
    choose = runner.mac.select_actions

    def kill_the_game_once(*args, **kwargs):
        assert "bs" not in kwargs  # with one env, for MADDPG's sake
        if len(runner.mac.calls) == 3:
            os.kill(runner.runner.call("game_pid")[0], signal.SIGKILL)
        return choose(*args, **kwargs)

    runner.mac.select_actions = kill_the_game_once
    assert lengths(runner.run()) > 4 and latest(runner.logger)["faults_mean"] == 1


def test_a_rank_s_seeds_follow_those_of_the_ranks_before_it(start):
    first, second = (start("harvest", settings={"rank": rank}).runner.seeds for rank in range(2))
    assert list(second) == [seed + len(first) for seed in first]


def test_a_journals_seeds_reach_the_envs_that_take_one(start, caplog):
    states = []
    for journal in (True, True, False):
        runner = start("harvest", settings={"journal": journal})
        states.append([runner.run()["state"] for _ in range(2)][1])
    assert np.array_equal(states[0], states[1]) and not np.array_equal(states[0], states[2])
    runner = start("sc2", {"map_name": "3m"}, {"journal": True}, batch_size_run=1)
    runner.run(), runner.run()
    assert "SMAC takes a seed only as it is built" in caplog.text


@pytest.mark.parametrize(
    ("env", "env_args", "config", "message"),
    [
        ("harvets", {}, {}, "no env 'harvets'.*harvest"),
        ("harvest", {}, {"reward_scalarisation": "max"}, "sum"),
        ("harvest", {}, {"settings": {"seed": 1}}, r"decide \['seed'\]"),
        ("vecenv", {"key": None}, {}, "env_args.key"),
        ("vecenv", {"key": "mpe:simple_tag", "pretrained_wrapper": "PretrainedTag"}, {}, "gymma"),
        ("vecenv", {"key": "mpe:simple", "continuous_actions": True}, {}, "only Discrete"),
        ("vecenv", {"key": "python:games.Counter"}, {}, "time_limit"),
    ],
)
def test_bad_input(start, env, env_args, config, message):
    with pytest.raises(vecenv.ConfigError, match=message):
        start(env, env_args, **config)


def test_outside_a_clone_it_says_where_to_call_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "runners", None)
    with pytest.raises(vecenv.MissingPackageError, match=r"src/main\.py"):
        register()
