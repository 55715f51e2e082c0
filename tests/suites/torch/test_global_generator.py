"""Each env has its own state of torch's global generator for the CPU."""

import functools

import numpy as np
import pytest
import torch
from global_luck import Dice, rolls


def draw(dtype, size):
    return torch.randn(size, dtype=dtype)[-1].item()


@pytest.mark.parametrize("start", [-1, 150])
@pytest.mark.parametrize(("dtype", "size"), [(torch.float32, 1), (torch.float64, 701)])
def test_one_seed_gives_one_run_and_the_caller_keeps_its_own(dtype, size, start):
    game = functools.partial(Dice, functools.partial(draw, dtype, size), start)
    draw(dtype, 1)  # which leaves a normal variate over
    before = torch.get_rng_state()
    here = rolls(game, 160)
    assert torch.equal(torch.get_rng_state(), before)
    assert len(np.unique(here[151:])) == here[151:].size
    assert np.array_equal(here, rolls(game, 160, workers=2, start_method="spawn"))


def test_a_game_that_seeds_it_gets_what_it_would_by_itself():
    def game(seed):
        torch.manual_seed(seed)
        return Dice(functools.partial(draw, torch.float64, 1))

    own = torch.Generator().manual_seed(8)
    expected = [torch.randn(1, dtype=torch.float64, generator=own).item() for _ in range(5)]
    assert rolls(game, 4, 2, seed=[7, 8])[:, 1].tolist() == expected
