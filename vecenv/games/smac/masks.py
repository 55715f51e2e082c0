"""Reads SMAC's action masks, which also tell which units are alive."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.core.field import Field


def masks_and_alive(given: Any, agents: int, actions: int) -> tuple[np.ndarray, np.ndarray]:
    """Only the dead are down to no-op. An empty mask stays alive, for the runner to report."""
    masks = Field(np.empty((1, agents, actions), bool))
    if not masks.put(0, given):
        masks = Field(np.array([given], bool, order="C"))
        _, agents, actions = masks.array.shape  # the runner reports a wrong one
    alive = Field(np.empty((1, agents), bool))
    allowed, flags = masks.bytes_at(0), alive.bytes_at(0)
    for agent in range(agents):
        flags[agent] = actions == 0 or not allowed[agent * actions]
        for column in range(1, actions):
            if allowed[agent * actions + column]:
                flags[agent] = True
                break
    return masks.row(0), alive.row(0)
