import runpy
from pathlib import Path

import pytest
import torch

import vecenv

EXAMPLE = Path(__file__).parents[3] / "examples/self_play.py"


@pytest.mark.timeout(600)
def test_a_short_run_beats_random_play_and_its_first_self_from_either_seat():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    example = runpy.run_path(str(EXAMPLE))
    with vecenv.make("pettingzoo:connect_four", example["NUM_ENVS"], workers=0, seed=0) as envs:
        pool = example["train"](envs, 41_000, seed=0)
        entrants = {"last": pool["self 10"], "first": pool["self 1"], "random": envs.sample_actions}
        result = vecenv.tournament(envs, entrants, 256)
    for opponent in ("random", "first"):
        assert all(
            side["win_rate_interval"][0] > 0.5 for side in result["last"][opponent]["by_side"]
        )
