import math

import games
import gymnasium
import learning_task
import numpy as np
import pytest

import vecenv
from vecenv.episode_log import EpisodeLog, read_log
from vecenv.faults import Inject
from vecenv.games.mock_battle import scripted_policy
from vecenv.rollout import Collector

MODES = ["same_step", "next_step", "disabled"]
QUICK_WIN, SLOW_LOSS = [{}, {"battle_won": True}], [{}] * 49 + [{"battle_won": False}]
ADDED = {"by_group", "mean_return_interval"}


def scripted(infos, **settings):
    settings = {"workers": 0, "family": "smac", **settings}
    return vecenv.make(games.Scripted, len(infos), game_kwargs={"infos": infos}, **settings)


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("mode", MODES)
def test_short_episodes_do_not_crowd_out_long_ones(mode, copy):
    with scripted([QUICK_WIN] * 4 + [SLOW_LOSS] * 4, autoreset=mode, copy=copy) as envs:
        for episodes in (8, 16):  # the second time, the runner's own totals are far from zero
            result = vecenv.evaluate(envs, lambda batch: envs.sample_actions(), episodes)
            assert result.keys() == envs.stats.summary().keys() | {"win_rate_interval", *ADDED}
            assert (result["episodes"], result["steps"]) == (episodes, 26 * episodes)
            assert (result["win_rate"], result["mean_return"]) == (0.5, 26 * 1.5)


@pytest.mark.parametrize("episodes", [1, 3, 4, 9])
def test_any_number_of_episodes_is_met_exactly(episodes):
    with scripted([QUICK_WIN] * 4) as envs:
        assert vecenv.evaluate(envs, envs.sample_actions, episodes)["episodes"] == episodes
        assert len(envs.step(envs.sample_actions())) == 4


@pytest.mark.parametrize(
    ("mode", "kind", "workers"), [*[(mode, "lose", 0) for mode in MODES], ("same_step", "crash", 2)]
)
def test_a_faulted_episode_is_played_again(mode, kind, workers):
    fault = Inject(kind, step=30, env_ids=1, once=True)
    settings = {"autoreset": mode, "workers": workers, "transforms": [fault]}
    with scripted([QUICK_WIN, SLOW_LOSS], **settings) as envs:
        result = vecenv.evaluate(envs, envs.sample_actions, 2)
    assert (result["faults"], result["battles_game"], result["steps"]) == (1, 2, 52)
    assert result["win_rate"] == 0.5


def test_an_env_that_has_played_its_share_meets_no_more_faults():
    fault = Inject("lose", step=1, episode=3, env_ids=0, once=True)
    with scripted([QUICK_WIN, SLOW_LOSS], transforms=[fault]) as envs:
        assert vecenv.evaluate(envs, envs.sample_actions, 2)["faults"] == 0
        assert envs.stats.summary()["faults"] == 0


@pytest.mark.parametrize(
    ("wins", "confidence", "expected"),
    [  # from scipy.stats.binomtest(wins, 10).proportion_ci(confidence, "wilson")
        (0, 0.95, (0.0, 0.277533)),
        (3, 0.95, (0.107791, 0.603222)),
        (10, 0.95, (0.722467, 1.0)),
        (3, 0.5, (0.212715, 0.404691)),
    ],
)
def test_the_interval_is_wilsons(wins, confidence, expected):
    with scripted([[{"battle_won": env < wins}] for env in range(10)]) as envs:
        result = vecenv.evaluate(envs, envs.sample_actions, 10, confidence=confidence)
    assert result["win_rate_interval"] == pytest.approx(expected, abs=1e-6)


def test_unknown_outcomes_say_nothing_about_the_win_rate():
    with scripted([[{}]]) as envs:
        result = vecenv.evaluate(envs, envs.sample_actions, 3)
    assert math.isnan(result["win_rate"]) and result["win_rate_interval"] == (0, 1)
    with scripted([[{}]], family=None) as envs:
        result = vecenv.evaluate(envs, envs.sample_actions, 3)
    assert result.keys() == envs.stats.summary().keys() | ADDED


@pytest.mark.parametrize("mode", MODES)
def test_a_seed_repeats_and_the_policy_hears_of_each_new_episode(mode):
    begun = []
    with vecenv.make(learning_task.Cues, 2, workers=0, autoreset=mode) as envs:
        one = vecenv.evaluate(envs, envs.sample_actions, 6, seed=1, on_reset=begun.append)
        assert vecenv.evaluate(envs, envs.sample_actions, 6, seed=1) == one
    assert np.array(begun).tolist() == [[0, 1]] * 3


@pytest.mark.parametrize(
    ("game", "best"),
    [
        (learning_task.Cues, learning_task.OPTIMUM),
        (learning_task.ShiftedCues, learning_task.CHANCE),
        (learning_task.UnmaskedCues, 0.5),
    ],
)
def test_the_learning_task_has_its_stated_levels(game, best):
    def policy(batch):
        return learning_task.best_actions(batch.obs, batch.avail_actions), {"ignored": 0}

    with vecenv.make(game, 8, workers=0, seed=0) as envs:
        assert vecenv.evaluate(envs, policy, 200)["mean_return"] == pytest.approx(best, abs=0.04)


@pytest.mark.parametrize("name", ["envs", "policy", "episodes", "confidence"])
def test_bad_arguments(name):
    with scripted([QUICK_WIN]) as envs, pytest.raises(vecenv.ConfigError, match=f"{name} must"):
        vecenv.evaluate(**{"envs": envs, "policy": envs.sample_actions, "episodes": 1, name: 2.5})


def test_training_goes_on_with_its_own_streams_after_a_seeded_evaluation():
    def run(seed):
        with vecenv.make("mock:battle", 2, workers=0, seed=seed, max_episode_steps=3) as envs:
            collector, seeds = Collector(envs, envs.sample_actions), envs.seeds
            starts, results = [], []
            for _ in range(3):
                starts.append(collector.collect(2).state[0].tobytes())
                results.append(vecenv.evaluate(envs, envs.sample_actions, 2, seed=1))
            assert envs.seeds == seeds
            return starts, results

    (starts, results), (other_starts, other_results) = run(0), run(7)
    assert len({*starts, *other_starts}) == 6 and run(0)[0] == starts
    assert results == other_results == [results[0]] * 3


@pytest.mark.parametrize("first_ready", [False, True])
def test_the_counted_episodes_are_given_on_request(first_ready):
    with scripted([SLOW_LOSS, QUICK_WIN]) as envs:
        settings = {"first_ready": first_ready, "seed": 0}
        result = vecenv.evaluate(envs, envs.sample_actions, 3, return_episodes=True, **settings)
        played = [(each.env, each.index, each.length) for each in result.pop("episode_list")]
        assert played == [(0, 0, 50), (0, 1, 50), (1, 0, 2)]
        assert result == vecenv.evaluate(envs, envs.sample_actions, 3, **settings)


@pytest.mark.parametrize("first_ready", [False, True])
def test_an_evaluation_stays_out_of_the_statistics_and_the_log(first_ready, tmp_path):
    with (
        vecenv.make("mock:battle", 2, workers=0, seed=0) as envs,
        EpisodeLog(envs, tmp_path / "log.jsonl") as log,
    ):
        envs.set_tag("training")
        collector = Collector(envs, envs.sample_actions)
        log.write(collector.collect(80))
        stats = envs.stats
        before = stats.summary(), stats.by_tag(), list(stats.episodes)
        result = vecenv.evaluate(envs, scripted_policy, 4, first_ready=first_ready)
        assert result["battles_won"]
        assert (stats.summary(), stats.by_tag(), list(stats.episodes)) == before
        log.record("eval", result)
        log.write(collector.collect(80))
        assert stats.summary()["steps"] == 320
    (record,) = read_log(tmp_path / "log.jsonl", type="record")
    assert record["steps"] == 160


def test_on_a_whole_batch_engine_training_finishes_none_of_its_episodes():
    def poles(num_envs):
        mode = {"autoreset_mode": "SameStep"}
        return gymnasium.make_vec("CartPole-v1", num_envs, "sync", vector_kwargs=mode)

    with vecenv.make(poles, 4, workers=0, seed=0) as envs:
        vecenv.evaluate(envs, envs.sample_actions, 4)
        assert (abs(envs.observe().obs) <= 0.05).all()  # as only after a reset
