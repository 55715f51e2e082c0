"""How actors and workers are dealt to a placement group's bundles. tests/suites/ray has Ray."""

from types import SimpleNamespace

import pytest

import vecenv
from vecenv.hosts.remote.ray_placement import ANY_BUNDLE, in_bundles, place

TRIAL = {"CPU": 1}


def plan(bundles, held=TRIAL, actors=None, workers=None, envs=64, **options):
    """Each actor's bundle and number of workers."""
    placement = in_bundles(dict(enumerate(bundles)), held, actors, workers or envs, options)
    return list(zip(placement.bundles, placement.crews(workers, envs), strict=True))


def test_workers_follow_the_bundles_cpus():
    bundles = [TRIAL, {"CPU": 6}, {"GPU": 1}, {"CPU": 3}]
    assert plan(bundles) == [(1, 6), (3, 3), (0, 1)]
    assert plan(bundles, workers=4) == [(1, 2), (3, 1), (0, 1)]
    assert plan(bundles, envs=2) == [(1, 1), (3, 1)]
    assert plan(bundles, actors=1) == [(1, 6)]
    assert plan([{"CPU": 4}], actors=2) == [(0, 2), (0, 2)]


def test_a_group_without_a_whole_cpu_still_has_workers():
    assert plan([{"CPU": 0.5}], {"CPU": 0.5}) == plan([{"GPU": 1}], {"GPU": 1}) == [(0, 1)]
    assert plan([{"GPU": 1}] * 2, {}, workers=4) == [(0, 2), (1, 2)]


def test_actors_that_reserve_something_go_where_it_is_free():
    assert plan([{"CPU": 2}] * 3, num_cpus=2) == [(ANY_BUNDLE, 2)] * 2
    assert plan([{"CPU": 5}], actors=2, num_cpus=2) == [(ANY_BUNDLE, 2)] * 2
    assert plan([TRIAL, {"CPU": 3, "GPU": 0.3}], actors=3, num_gpus=0.1) == [(ANY_BUNDLE, 1)] * 3


@pytest.mark.parametrize(
    "options",
    [
        {"num_cpus": 4},
        {"num_cpus": 2, "actors": 2},
        {"num_gpus": 1},
        {"resources": {"disk": 1}},
        {"memory": 1},
    ],
)
def test_what_the_group_can_never_give_is_refused_at_once(options):
    with pytest.raises(vecenv.ConfigError, match="no room"):
        plan([{"CPU": 4}], **options)


def test_an_actor_cannot_span_two_bundles():
    with pytest.raises(vecenv.ConfigError, match="no room"):
        plan([TRIAL, {"CPU": 1.5}, {"CPU": 1.5}], actors=3, num_cpus=1)


@pytest.mark.parametrize(
    ("options", "cpus"), [({}, [3, 3]), ({"num_gpus": 1}, [2]), ({"num_cpus": 4}, [4])]
)
def test_only_the_nodes_that_can_hold_an_actor_get_one(options, cpus):
    nodes = [{"Alive": True, "Resources": each} for each in ({"CPU": 4}, {"CPU": 2, "GPU": 1})]
    util = SimpleNamespace(get_current_placement_group=lambda: None)
    assert place(SimpleNamespace(nodes=lambda: nodes, util=util), None, 64, options).cpus == cpus
