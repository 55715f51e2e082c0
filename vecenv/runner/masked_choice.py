"""Picks a random action that its mask allows, for every agent of a batch."""

from __future__ import annotations

import numpy as np

from vecenv.table.field import Field


def choose_masked(masks: np.ndarray, start: int, rng: np.random.Generator) -> np.ndarray:
    """From (E, A, n) masks, (E, A) int64 actions. Column i of a mask is action `start + i`."""
    envs, agents, width = masks.shape
    chosen = np.empty((envs, agents), np.int64)
    allowed_field, chosen_field = Field(np.array(masks, order="C")), Field(chosen)
    score_field = Field(rng.random(masks.shape, np.float32))
    for row in range(envs):
        allowed, scores = allowed_field.bytes_at(row), score_field.floats_at(row)
        actions = chosen_field.longs_at(row)
        for agent in range(agents):
            best, top = 0, -1.0
            for column in range(width):
                place = agent * width + column
                if allowed[place] or top < 1:  # a masked action scores below any allowed one
                    # Released seeds depend on this very arithmetic, and its rounding to float32.
                    scores[place] = scores[place] * 0.5 + (allowed[place] != 0)
                    if scores[place] > top:
                        best, top = column, scores[place]
            actions[agent] = start + best
    return chosen
