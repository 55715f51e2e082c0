import json
import math
import pickle

import numpy as np
import pytest
from command_line import invoke
from sides import BY_GROUP, Sides, play

import vecenv
from vecenv.episode_log import EpisodeLog, read_log
from vecenv.episode_log.curves import panels_of
from vecenv.rollout.intervals import student


@pytest.mark.parametrize(
    "settings", [{"workers": 0}, {"workers": 1}, {"workers": 0, "pad": True}], ids=str
)
def test_a_group_counts_only_the_agents_who_played(settings):
    with vecenv.make(Sides, **settings) as envs:
        assert math.isnan(envs.stats.by_group()["prey"]["mean_return"])
        envs.reset()
        play(envs, 6)
        assert envs.stats.by_group() == BY_GROUP == envs.stats.by_group(recent=True)
        envs.stats.episodes.popleft()
        assert envs.stats.by_group(recent=True)["prey"]["episodes"] == 3


def test_a_checkpoint_keeps_the_groups_and_who_was_absent():
    with vecenv.make(Sides, workers=0) as envs, vecenv.make(Sides, workers=0) as later:
        envs.reset()
        play(envs, 6)
        later.load_state_dict(json.loads(json.dumps(envs.state_dict())))
        assert later.stats.by_group() == BY_GROUP and later.stats.recent() == envs.stats.recent()


def test_a_checkpoint_that_says_only_how_many_played_gives_the_same_recent_mean():
    with vecenv.make(Sides, workers=0) as envs:
        envs.reset()
        play(envs, 6)
        state, recent = envs.state_dict(), envs.stats.recent()
        for episode in state["recent"]:
            del episode["absent"]
        envs.load_state_dict(state)
        assert envs.stats.recent() == recent


def test_evaluate_gives_each_group_with_intervals():
    with vecenv.make("mpe:simple_tag", 8, workers=0) as envs:
        results = vecenv.evaluate(envs, envs.sample_actions, 61, seed=0, return_episodes=True)
    returns = np.array([episode.returns for episode in results["episode_list"]])
    predators, prey = results["by_group"]["adversary"], results["by_group"]["agent"]
    for summary, key, values in [
        (results, "mean_return", returns.mean(1)),
        (predators, "mean_return", returns[:, :3].mean(1)),
        (predators, "total_return", returns[:, :3].sum(1)),
        (prey, "total_return", returns[:, 3]),
    ]:
        mean, margin = values.mean(), 2.0003 * values.std(ddof=1) / 61**0.5
        assert summary[key] == pytest.approx(mean)
        assert summary[f"{key}_interval"] == pytest.approx((mean - margin, mean + margin), 1e-3)


def test_evaluate_leaves_out_the_absent():
    with vecenv.make(Sides, workers=0) as envs:
        prey = vecenv.evaluate(envs, envs.sample_actions, 6)["by_group"]["prey"]
    assert prey.items() >= BY_GROUP["prey"].items()
    assert prey["mean_return_interval"] == student(-2, -np.array([0, 1, 3, 4]), 0.95)


@pytest.mark.parametrize(
    ("count", "confidence", "quantile"),
    [(2, 0.95, 12.706), (3, 0.99, 9.925), (11, 0.9, 1.812), (10**5, 0.95, 1.96)],
)
def test_the_interval_of_a_mean_is_students(count, confidence, quantile):
    values = np.arange(count)
    _, high = student(0, values, confidence)
    assert high / (values.std(ddof=1) / count**0.5) == pytest.approx(quantile, abs=1e-3)
    assert student(1, np.ones(1), confidence) == (-math.inf, math.inf)


@pytest.mark.parametrize("span_steps", [None, 2])
def test_logs_and_plots_have_the_groups(tmp_path, span_steps):
    path = str(tmp_path / "log.jsonl")
    with (
        vecenv.make(Sides, workers=0) as envs,
        EpisodeLog(envs, path, span_steps=span_steps) as log,
    ):
        envs.reset()
        play(envs, 6, log)
    assert read_log(path)[-1]["by_group"] == BY_GROUP

    def drawn(*figures):
        return {p.figure: p.curves[0].mean.item() for p in panels_of([path], figures, points=1)}

    overall = {"return": envs.stats.summary()["mean_return"], "win_rate": 0.5}
    assert drawn() == pytest.approx(overall | {"return.hunter": 1.5, "return.prey": -2})
    more = {"total_return": 4 / 6, "total_return.hunter": 2, "rare": 2, "length": 1}
    assert drawn(*more) == pytest.approx(more)


def test_run_prints_the_groups():
    line = ["run", "mpe:simple_tag", "--steps", "25", "--workers", "0", "--seed", "0"]
    prey = json.loads(invoke([*line, "--json"]).stdout)["by_group"]["agent"]
    (row,) = [each.split() for each in invoke(line).stdout.splitlines() if "agent" in each]
    assert float(row[2]) == pytest.approx(prey["mean_return"], abs=0.01)


def test_an_episode_pickles_with_who_was_absent():
    with vecenv.make(Sides, workers=0) as envs:
        envs.reset()
        play(envs, 6)
        recent, episodes = envs.stats.recent(), envs.stats.episodes
        episodes.extend([pickle.loads(pickle.dumps(episodes.popleft())) for _ in range(6)])
        assert envs.stats.recent() == recent
