"""The ranks of one run have envs of their own."""

import pickle

import numpy as np
import pytest

import vecenv
from vecenv.faults import Inject

GAME = "mpe:simple_spread"


def first_observations(num_envs, reset_seed=None, **settings):
    with vecenv.make(GAME, num_envs, workers=0, **settings) as envs:
        return envs.reset(seed=reset_seed).obs


@pytest.mark.parametrize("seeding", [{"seed": 5}, {"reset_seed": 5}, {"seed": 5, "journal": True}])
def test_the_ranks_envs_are_those_of_one_runner(seeding):
    by_rank = [first_observations(3, rank=rank, **seeding) for rank in range(2)]
    np.testing.assert_array_equal(np.concatenate(by_rank), first_observations(6, **seeding))


@pytest.mark.parametrize(
    ("variables", "given", "rank"),
    [
        ({"RANK": "2", "WORLD_SIZE": "4"}, None, 2),
        ({"RANK": "2", "WORLD_SIZE": "4"}, 0, 0),
        ({"RANK": "2"}, None, 0),
        ({"RANK": "-1", "WORLD_SIZE": "1"}, None, 0),
    ],
)
def test_the_rank_is_the_launcher_s_unless_it_is_given(monkeypatch, variables, given, rank):
    expected = first_observations(6, seed=0)[2 * rank : 2 * rank + 2]
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    np.testing.assert_array_equal(first_observations(2, seed=0, rank=given), expected)


def test_a_list_of_seeds_is_taken_as_it_is():
    with vecenv.make(GAME, 2, workers=0, seed=[7, 8], rank=3) as envs:
        assert list(envs.seeds) == [7, 8]


def test_a_rank_that_is_no_count_is_refused(monkeypatch):
    with pytest.raises(vecenv.ConfigError, match="rank must be"):
        vecenv.make(GAME, rank=-1)
    monkeypatch.setenv("RANK", "first")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(vecenv.ConfigError, match="RANK must be"):
        vecenv.make(GAME)


def test_a_rank_refuses_another_s_checkpoint():
    with vecenv.make(GAME, workers=0) as first, vecenv.make(GAME, workers=0, rank=1) as second:
        with pytest.raises(vecenv.ConfigError, match="the state is rank 0's"):
            second.load_state_dict(state := first.state_dict())
        del state["rank"]  # as in the files of a version that had no ranks
        second.load_state_dict(state)
        assert second.seeds == first.seeds


def stats_of(num_envs, rank=0):
    crash = Inject("lose", step=2, env_ids=num_envs - 1, once=True)
    faults = [crash] * ((rank + 1) * num_envs == 4)
    with vecenv.make(
        "mock:battle", num_envs, workers=0, seed=0, rank=rank, transforms=faults
    ) as envs:
        envs.set_tag("odd", env_ids=range(1, num_envs, 2))
        batch = envs.reset()
        for _ in range(100):
            batch = envs.step(batch.avail_actions.argmax(-1))
        return envs.stats


def test_the_ranks_statistics_merge_into_those_of_one_runner():
    sent = [pickle.loads(pickle.dumps(stats_of(2, rank))) for rank in range(2)]
    merged, whole = vecenv.Stats.merged(sent), stats_of(4)
    assert merged.summary() == whole.summary() and whole.summary()["episodes"] > 4
    assert merged.per_env() == whole.per_env() and merged.by_group() == whole.by_group()
    assert merged.by_tag()["odd"] == pytest.approx(whole.by_tag()["odd"])
    assert merged.recent() == pytest.approx(whole.recent())
    assert sorted(each.env for each in merged.episodes) == sorted(e.env for e in whole.episodes)
    assert [fault.env for fault in merged.faults] == [3]


def test_unlike_statistics_do_not_merge():
    with vecenv.make(GAME, workers=0) as envs:
        for parts in ([envs.stats, stats_of(1)], [], [envs.stats.summary()], envs.stats):
            with pytest.raises(vecenv.ConfigError, match="merged"):
                vecenv.Stats.merged(parts)
