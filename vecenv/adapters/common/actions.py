"""Reads actions in the forms in which trainers give them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.spec.nested import to_array


def action_array(given: Any, lead: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Give an array of shape (*lead, *shape). A number and an array of one element count as equal.

    Input of another shape keeps it, for the caller to refuse. Ragged input raises `ValueError`.
    """
    try:
        array = to_array(given)
    except ValueError:
        if not lead:
            raise
        array = np.array([action_array(row, lead[1:], shape) for row in given])
    if array.shape[: len(lead)] == lead and array.size == math.prod(lead) and math.prod(shape) == 1:
        return array.reshape((*lead, *shape))
    return array


def from_zero(space: Space[Any]) -> tuple[Space[Any], Any]:
    """An action space for trainers that count from 0, and what to add to their actions."""
    if isinstance(space, spaces.Discrete) and space.start:
        return spaces.Discrete(int(space.n)), space.start
    if isinstance(space, spaces.MultiDiscrete) and space.start.any():
        return spaces.MultiDiscrete(space.nvec), space.start
    return space, None


def shifted(actions: np.ndarray, first: Any) -> np.ndarray:
    """Add a space's `start`, if it has one, to (E, A, ...) actions that count from zero.

    Those of another shape are left for the runner to refuse: broadcasting could make them fit.
    """
    fits = first is not None and actions.shape[2:] == np.shape(first)
    return actions + first if fits else actions
