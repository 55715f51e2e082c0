"""Random calls with random settings, held to an oracle. `model_check.py` runs more of them."""

import pytest
from model_check import SERVER_ARGUMENTS, check
from serving import Server

SLOW_SEEDS = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 10)]


@pytest.mark.parametrize("seed", [*range(4), *SLOW_SEEDS, *range(10, 16)])
def test_every_row_is_the_oracles(seed):
    check(seed, calls=100)


@pytest.mark.slow
def test_every_row_from_a_server_is_the_oracles():
    with Server(*SERVER_ARGUMENTS) as server:
        for seed in range(100, 103):
            check(seed, 60, server.address)
