"""A task that a trainer learns in seconds: `mpe:simple_spread` for two, with no fine for bumps."""

import numpy as np

PAIR = {"N": 2, "local_ratio": 0.0}


def assert_spread_is_learned(scores):
    """`scores` are an agent's mean returns by batch. Random play earns -41.5, trained about -29."""
    assert scores[0] < -34 < np.mean(scores[-4:]), scores
