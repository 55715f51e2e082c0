"""The ranks of one run have envs of their own."""

import numpy as np
import pytest

import vecenv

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
