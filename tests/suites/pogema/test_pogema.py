"""pogema, on the Gymnasium that it pins."""

import functools

import pytest
from plain_loops import assert_replays, parallel_loop, plain_run
from pogema import GridConfig, pogema_v0

import vecenv

SEEDS = [3, 4]


def grid(on_target):
    # Only the config's seed fixes the map; that of a reset does not.
    options = {"num_agents": 3, "size": 5, "max_episode_steps": 20, "seed": 3}
    return pogema_v0(GridConfig(integration="PettingZoo", on_target=on_target, **options))


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("on_target", ["finish", "nothing", "restart"])
def test_same_values_as_a_plain_loop(on_target, workers):
    build = functools.partial(grid, on_target)
    run = plain_run(build, parallel_loop, SEEDS, 100)
    with vecenv.make(build, 2, seed=SEEDS, workers=workers) as envs:
        ends, cuts = assert_replays(envs, run)
    assert cuts and (ends or on_target != "finish")
