"""From a rollout to a loss: groups, minibatches, and the forms of values that `gae` takes."""

import gc
import weakref

import games
import numpy as np
import pytest

import vecenv
from vecenv.rollout import Collector, gae


def unlike(steps=6, count=3, policy=None, **settings):
    with vecenv.make(games.Unlike, count, workers=0, seed=0, **settings) as envs:
        return Collector(envs, policy or envs.sample_actions).collect(steps)


def counters(steps=6):
    with vecenv.make(games.Counter, 3, workers=0, game_kwargs={"length": [2, 3, 5]}) as envs:

        def policy(batch):
            return envs.sample_actions(batch), {"seen": {"state": batch.state}}

        return Collector(envs, policy).collect(steps)


@pytest.mark.parametrize("policy", [None, lambda batch: np.tile([0, 1, 2], (len(batch), 1))])
def test_a_group_has_its_own_agents_of_every_field(policy):
    rollout = unlike(policy=policy)
    scouts, tanks = rollout.groups["scout"], rollout.groups["tank"]
    assert (scouts.agents, scouts.indices) == (("scout_0", "scout_1"), (0, 2))
    assert scouts.obs is rollout.obs["scout"] and tanks.last_obs.shape == (3, 1, 11)
    assert tanks.final_avail_actions.shape == (6, 3, 1, 5) and scouts.last_alive.shape == (3, 2)
    for group in (scouts, tanks):
        np.testing.assert_array_equal(group.rewards, group.actions)
        for name in ("rewards", "valid", "truncated", "final_alive"):
            expected = getattr(rollout, name)[..., group.indices]
            np.testing.assert_array_equal(getattr(group, name), expected)
    assert not hasattr(scouts, "state")


@pytest.mark.parametrize("game", [games.Counter, games.Mirror, games.Unlike])
def test_like_or_padded_agents_are_one_group(game):
    with vecenv.make(game, 2, workers=0, pad=True) as envs:
        rollout = Collector(envs, envs.sample_actions).collect(3)
    ((name, group),) = rollout.groups.items()
    assert [name] == list(envs.spec.groups) and list(group.agents) == envs.agents
    assert group.obs is rollout.obs and group.actions is rollout.actions


def test_groups_make_no_cycle_that_would_hold_memory():
    with vecenv.make(games.Unlike, 2, workers=0) as envs:
        wholes = [envs.reset(), Collector(envs, envs.sample_actions).collect(2)]
    gc.disable()
    try:
        assert all(whole.groups["tank"].obs.any() for whole in wholes)
        dropped = list(map(weakref.ref, wholes))
        wholes.clear()
        assert [each() for each in dropped] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("length", [None, 1, 2, 6])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_minibatches_hold_every_step_once(count, length):
    rollout, numbers = counters(), np.arange(18).reshape(6, 3)
    dealt = list(rollout.minibatches(count, length, number=numbers, state=-rollout.state))
    sizes = [each["done"].shape[-1] for each in dealt]
    assert len(dealt) == count and max(sizes) - min(sizes) <= 1
    assert sorted(np.concatenate([each["number"].ravel() for each in dealt])) == list(range(18))
    for each in dealt:
        at = np.divmod(each["number"], 3)
        assert each["number"].shape[:-1] == (() if length is None else (length,))
        assert length is None or (np.diff(each["number"], axis=0) == 3).all()
        for name in ("obs", "avail_actions", "action_masks", "actions", "first", "valid", "done"):
            np.testing.assert_array_equal(each[name], getattr(rollout, name)[at])
        np.testing.assert_array_equal(each["state"], -each["extras"]["seen"]["state"])


def test_minibatches_are_shuffled_by_their_seed_or_else_anew():
    rollout, numbers = unlike(), np.arange(18).reshape(6, 3)

    def order(seed=None):
        return next(rollout.minibatches(1, seed=seed, n=numbers))["n"].tolist()

    assert order(0) == order(0) != order(1) and order() != order()
    (only,) = rollout.minibatches(1)
    assert only["obs"]["tank"].shape == (18, 1, 11) and only["state"] is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"count": 0}, "count must be an int from 1 up"),
        ({"count": 19}, "more than the rollout's 18 steps"),
        ({"count": 4, "length": 6}, "more than the rollout's 3 runs of 6 steps"),
        ({"count": 1, "length": 4}, "length=4 must divide the rollout's 6 steps"),
        ({"count": 1, "seed": -1}, "seed must be"),
        ({"count": 1, "gain": np.zeros((3, 6))}, r"gain has shape \(3, 6\).* \(6, 3\)"),
        ({"count": 1, "gain": 0.5}, r"gain has shape \(\)"),
    ],
)
def test_minibatches_refuse_at_the_call(arguments, message):
    with pytest.raises(vecenv.ConfigError, match=message):
        counters().minibatches(**arguments)


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_values_may_come_by_group_and_only_for_the_ends(steps):
    rollout, rng = unlike(steps), np.random.default_rng(0)
    whole = [rng.normal(size=(*lead, 3)) for lead in ((steps, 3), (3,), (steps, 3))]
    expected = gae(rollout, *whole)
    whole[2] = whole[2][rollout.done]
    np.testing.assert_equal(gae(rollout, *whole), expected)
    by_group = [{"tank": each[..., 1], "scout": each[..., ::2]} for each in whole]
    np.testing.assert_equal(gae(rollout, *by_group), expected)


@pytest.mark.parametrize("per_agent", [False, True])
def test_as_many_ends_as_steps_and_envs_as_agents_are_read_as_last_values_are(per_agent):
    with vecenv.make(games.Unlike, 3, workers=0, seed=0) as envs:
        collector = Collector(envs, envs.sample_actions)
        rollout = collector.collect(3)
    assert rollout.done.sum() == 3
    values = np.arange(27.0).reshape(3, 3, 3)
    dense = values if per_agent else values[..., :1]
    expected = gae(rollout, values, dense[0], dense)
    square = values[rollout.done] if per_agent else values[..., 0]
    np.testing.assert_equal(gae(rollout, values, dense[0], square), expected)


@pytest.mark.parametrize(
    ("final", "message"),
    [
        (np.zeros((4, 3)), r"final_values has shape \(4, 3\); give \(9, 3\), or \(9,\)"),
        ({"tank": np.zeros(9)}, r"has the keys \['tank'\]; .* \['scout', 'tank'\]"),
        ({"tank": np.zeros((9, 2)), "scout": np.zeros(9)}, r"final_values\['tank'\] has shape"),
    ],
)
def test_values_of_another_form_are_refused(final, message):
    with pytest.raises(vecenv.ConfigError, match=message):
        gae(unlike(), np.zeros((6, 3, 3)), np.zeros((3, 3)), final)


def test_a_value_that_is_not_a_number_spoils_no_other_episode():
    rollout = unlike()
    values, final = np.ones((2, 6, 3, 3))
    final[3] = np.nan
    advantages, _ = gae(rollout, values, values[0], final)
    assert np.isnan(advantages).any(axis=(1, 2)).tolist() == [0, 0, 1, 1, 0, 0]
