import json
from pathlib import Path

import games
import numpy as np
import pytest

import vecenv
from vecenv.rollout import Collector, Normaliser

SAMPLE = json.loads((Path(__file__).parent / "data/normaliser_v1.json").read_text())


def fitted(**settings):
    normaliser = Normaliser((2,), **settings)
    normaliser.update([[1, 10], [3, 30]])
    return normaliser


@pytest.mark.parametrize("shape", [(), (1,), (3, 2)])
def test_the_statistics_are_those_of_all_present_values_however_they_are_split(shape):
    rng = np.random.default_rng(0)
    values = rng.normal(1e6, 3, (40, 5, *shape)).astype(np.float32)  # too far out for plain sums
    present = rng.random((40, 5)) < 0.7
    present[0] = False
    values[~present] = np.nan
    normaliser = Normaliser(shape)
    for rows in np.split(np.arange(40), [1, 2, 2, 15]):
        normaliser.update(values[rows], present[rows])
    seen = values[present].astype(float)
    assert normaliser.count == len(seen)
    np.testing.assert_allclose(normaliser.mean, seen.mean(0), rtol=1e-12)
    np.testing.assert_allclose(normaliser.variance, seen.var(0), rtol=1e-9)
    result = normaliser(values, present)
    assert result.dtype == np.float32 and not result[~present].any()
    np.testing.assert_allclose(result[present], (seen - seen.mean(0)) / seen.std(0), atol=1e-5)
    np.testing.assert_allclose(normaliser.restore(result)[present], seen, rtol=1e-7)


@pytest.mark.parametrize("game", [games.Roster, games.Turns])
def test_absent_and_waiting_agents_leave_no_mark(game):
    with vecenv.make(game, 2, workers=0, seed=0) as envs:
        rollout = Collector(envs, envs.sample_actions).collect(7)
    normaliser, obs = Normaliser(rollout.obs.shape[3:]), rollout.obs.copy()
    normaliser.update(rollout.obs, rollout.acting)
    assert normaliser.count == rollout.acting.sum() < rollout.acting.size
    np.testing.assert_allclose(normaliser(rollout.obs, rollout.acting).sum((0, 1, 2)), 0, atol=1e-5)
    np.testing.assert_array_equal(rollout.obs, obs)


def test_a_new_one_changes_nothing_and_a_frozen_one_learns_nothing():
    normaliser = Normaliser((2,))
    normaliser.frozen = True
    normaliser.update([[1, 2]])
    assert normaliser([50, -0.5]).tolist() == normaliser.restore([50, -0.5]).tolist() == [50, -0.5]
    normaliser.frozen = False
    normaliser.update([[1, 10], [3, 30]])
    assert normaliser.state_dict() == fitted().state_dict()


def test_results_are_clipped_and_a_constant_entry_is_zero():
    assert fitted()([102, 0]).tolist() == [10, -2]
    assert fitted(clip=1.5)([102, 0]).tolist() == [1.5, -1.5]
    assert fitted(clip=None)([102, 0]).tolist() == [100, -2]
    single = Normaliser()
    single.update(np.uint8(200))
    assert single(200) == 0 and single(np.uint8(100)) == -10 and single(7, False) == 0


@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_a_loaded_one_goes_on_exactly(shape):
    values = np.random.default_rng(0).normal(size=(2, 9, *shape))
    alone, loaded = Normaliser(shape), Normaliser(shape)
    alone.update(values[0])
    loaded.load_state_dict(json.loads(json.dumps(alone.state_dict())))
    for each in (alone, loaded):
        each.update(values[1])
    assert loaded.state_dict() == alone.state_dict()


def test_the_first_version_of_the_format_loads():
    normaliser = Normaliser((2,))
    normaliser.load_state_dict(SAMPLE)
    assert normaliser.count == 2 and normaliser([3, 0]).tolist() == [1, -2]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"format": "vecenv-state"}, "not a vecenv normaliser"),
        ({"version": 2}, "upgrade"),
        ({"shape": [1, 2]}, r"for values of shape \(1, 2\)"),
        ({"count": -1}, "damaged: at count, "),
        ({"mean": [1.0]}, "damaged"),
        ({"mean": [1.0, None]}, r"damaged: at mean\[1\], "),
        ({"mean": [1.0, np.inf]}, "out of range"),
        ({"variance": [1.0, -1.0]}, "out of range"),
        ({"variance": "1"}, "damaged: at variance, "),
    ],
)
def test_a_bad_state_is_refused_and_changes_nothing(change, complaint):
    normaliser = Normaliser((2,))
    with pytest.raises(vecenv.ConfigError, match=complaint):
        normaliser.load_state_dict({**SAMPLE, **change})
    assert normaliser.state_dict() == Normaliser((2,)).state_dict()


@pytest.mark.parametrize(
    ("values", "present", "complaint"),
    [
        (np.zeros((4, 3)), None, r"must end in \(2,\)"),
        (1.0, None, r"must end in \(2,\)"),
        ({"scout": np.zeros(2)}, None, "one array of numbers"),
        (None, None, "one array of numbers"),
        (np.zeros((3, 3, 2)), np.ones(3, bool), r"bool array of shape \(3, 3\)"),
        (np.zeros((3, 2)), [0, 1, 1], "bool array"),
        ([[1, np.nan]], None, "finite"),
        ([[1, np.inf]], None, "finite"),
    ],
)
def test_bad_values_are_refused_and_change_nothing(values, present, complaint):
    normaliser = fitted()
    with pytest.raises(vecenv.ConfigError, match=complaint):
        normaliser.update(values, present)
    assert normaliser.state_dict() == fitted().state_dict()


@pytest.mark.parametrize("settings", [{"shape": None}, {"shape": 3}, {"shape": (-1,)}, {"clip": 0}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(vecenv.ConfigError, match=next(iter(settings))):
        Normaliser(**settings)


def test_a_merge_is_as_if_it_had_seen_the_other_s_values():
    values = np.random.default_rng(0).normal(size=(30, 2)) + np.arange(30)[:, None]
    whole, first, second = (Normaliser((2,)) for _ in range(3))
    first.update(values[:7])
    second.update(values[7:])
    for part in (first, Normaliser((2,)), second):
        whole.merge(part)
    assert (whole.count, first.count) == (30, 7)
    np.testing.assert_allclose([whole.mean, whole.variance], [values.mean(0), values.var(0)])
    whole.frozen = True
    whole.merge(first)
    assert whole.count == 30
    for other in (Normaliser((3,)), first.state_dict()):
        with pytest.raises(vecenv.ConfigError, match="can merge only"):
            whole.merge(other)
