"""A collector goes on from a loaded runner."""

import dataclasses
import json

import games
import numpy as np
import pytest
from journal_games import MODES, Unrepeatable, Walk
from making import make

import vecenv
from vecenv.faults import Inject
from vecenv.rollout import Collector, Rollout

WAYS = pytest.mark.parametrize(
    "way", [{}, {"overlap": True}, {"first_ready": True}], ids=["lock", "overlap", "first_ready"]
)


def three_of(game, **settings):
    return make(game, 3, **{"seed": 5, "workers": 0, "journal": True} | settings)


def saved(envs):
    return json.loads(json.dumps(envs.state_dict()))


def by_sight(batch):
    return (batch.obs[..., 1] * 1000 + [0, 1]).astype(int) % 3, {"env": batch.env_ids}


def contents(rollout):
    fields = {field.name: getattr(rollout, field.name) for field in dataclasses.fields(Rollout)}
    episodes = [repr((each, each.index, each.seed, each.step)) for each in rollout.episodes]
    return {**fields, "episodes": episodes}


def go_on(envs, policy=by_sight, **way):
    """Two rollouts, which envs `on_reset` was told of, and the statistics."""
    begun = []
    collector = Collector(envs, policy, on_reset=begun.extend, **way)
    return collector, lambda: [
        begun.clear(),
        [contents(collector.collect(steps)) for steps in (3, 7)],
        sorted(begun),
        envs.stats.summary(),
    ]


@WAYS
@pytest.mark.parametrize(("mode", "copy"), [("same_step", True), *[(m, False) for m in MODES]])
def test_rollouts_are_those_of_the_run_left_alone(mode, copy, way):
    with (
        three_of(Walk, autoreset=mode, copy=copy) as envs,
        three_of(Walk, autoreset=mode, copy=copy, seed=9) as other,
    ):
        collector, _ = go_on(envs, **way)
        states, rollouts = [], []
        for _ in range(6):  # so that some states have an episode that has just begun
            states.append(saved(envs))
            rollouts.append(contents(collector.collect(2)))
        assert any(each["first"][0].any() and not each["first"][0].all() for each in rollouts)
        resumed = Collector(other, by_sight, **way)  # it has been used, from the second load on
        for at, state in enumerate(states):
            other.load_state_dict(state)
            for expected in rollouts[at : at + 2]:
                np.testing.assert_equal(contents(resumed.collect(2)), expected)
        assert other.stats.summary() == envs.stats.summary()


@WAYS
def test_the_number_of_workers_may_change(way):
    with three_of(Walk) as envs, three_of(Walk, workers=2) as other:
        collector, alone = go_on(envs, **way)
        collector.collect(6)
        other.load_state_dict(saved(envs))
        np.testing.assert_equal(go_on(other, **way)[1](), alone())


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("game", [Walk, "mock:battle", "mpe:simple_spread"])
def test_sampled_actions_go_on_too(game, overlap):
    with three_of(game) as envs, three_of(game) as other:
        collector, alone = go_on(envs, lambda batch: envs.sample_actions(), overlap=overlap)
        collector.collect(21)
        other.load_state_dict(saved(envs))
        _, resumed = go_on(other, lambda batch: other.sample_actions(), overlap=overlap)
        np.testing.assert_equal(resumed(), alone())


BETWEEN = {
    "evaluate": lambda envs: vecenv.evaluate(envs, by_sight, 4),
    "evaluate with a seed": lambda envs: vecenv.evaluate(envs, by_sight, 4, seed=1),
    "set_options": lambda envs: envs.set_options({"start": 2}),
}


@pytest.mark.parametrize("before", [0, 6])
@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize("mode", MODES)
def test_the_runner_may_be_used_between_a_rollout_and_saving(mode, between, before):
    with three_of(Walk, autoreset=mode) as envs, three_of(Walk, autoreset=mode) as other:
        collector, alone = go_on(envs)
        if before:
            collector.collect(before)
        BETWEEN[between](envs)
        other.load_state_dict(saved(envs))
        np.testing.assert_equal(go_on(other)[1](), alone())


@pytest.mark.parametrize("mode", MODES)
def test_looking_at_a_loaded_runner_or_saving_it_again_changes_nothing(mode):
    with three_of(Walk, autoreset=mode) as envs, three_of(Walk, autoreset=mode) as other:
        collector, alone = go_on(envs)
        collector.collect(6)
        other.load_state_dict(saved(envs))
        other.load_state_dict(saved(other))
        other.get_attr("t")
        other.observe(env_ids=[1])
        np.testing.assert_equal(go_on(other)[1](), alone())


@pytest.mark.parametrize("mode", MODES)
def test_a_fault_in_the_last_step_before_saving(mode):
    lose = Inject("lose", step=2, env_ids=1, once=True)
    with (
        three_of(Walk, autoreset=mode, transforms=[lose]) as envs,
        three_of(Walk, autoreset=mode) as other,
    ):
        collector, alone = go_on(envs)
        assert collector.collect(2).faulted[1, 1]
        other.load_state_dict(saved(envs))
        np.testing.assert_equal(go_on(other)[1](), alone())


@WAYS
@pytest.mark.parametrize("mode", MODES)
def test_it_goes_on_from_steps_that_were_taken_by_hand(mode, way):
    with three_of(Walk, autoreset=mode) as envs, three_of(Walk, autoreset=mode) as other:
        batch = envs.reset()
        while not batch.done.any():
            batch = envs.step(envs.sample_actions())
        other.load_state_dict(saved(envs))
        rollout = Collector(other, by_sight, **way).collect(1)
    assert rollout.first[0].tolist() == batch.done.tolist() != [True] * 3
    np.testing.assert_array_equal(rollout.obs[0, ~batch.done], batch.obs[~batch.done])
    assert not rollout.obs[0, batch.done, :, 0].any()


@WAYS
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("game", "journal"), [(Walk, False), (Unrepeatable, True)])
def test_where_episodes_cannot_be_replayed_it_takes_the_new_ones(game, journal, mode, way):
    with three_of(game, autoreset=mode, journal=journal) as envs:
        before = Collector(envs, by_sight, **way).collect(2)
        loaded = envs.load_state_dict(saved(envs))
        rollout = Collector(envs, by_sight, **way).collect(1)
        assert envs.stats.summary()["steps"] == 9
    np.testing.assert_array_equal(rollout.obs[0], loaded.obs)
    assert rollout.first.all() and not np.isin(rollout.state, before.state).any()


def test_it_goes_on_from_a_reset_that_came_just_before_saving():
    with three_of(Walk) as envs:
        collector = Collector(envs, by_sight)
        collector.collect(2)
        batch = envs.reset(options={"start": 2})
        envs.load_state_dict(saved(envs))
        np.testing.assert_array_equal(collector.collect(1).obs[0], batch.obs)


def test_agents_in_groups_go_on():
    with three_of(games.Unlike) as envs, three_of(games.Unlike) as other:
        collector, alone = go_on(envs, envs.sample_actions, overlap=True)
        collector.collect(3)
        other.load_state_dict(saved(envs))
        np.testing.assert_equal(go_on(other, other.sample_actions, overlap=True)[1](), alone())


def test_it_resets_a_runner_that_was_stepped_after_loading():
    with three_of(Walk) as envs:
        collector = Collector(envs, by_sight)
        collector.collect(1)
        envs.load_state_dict(saved(envs))
        envs.step(envs.sample_actions())
        assert collector.collect(1).first.all()
