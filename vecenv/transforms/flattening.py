"""Gymnasium's `flatten`, for a whole batch at once."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import DTypeLike

from vecenv.spec.spaces import choices, leaves, pick


def flatten_rows(
    space: Space[Any], value: Any, lead: tuple[int, ...], dtype: DTypeLike = np.float32
) -> np.ndarray:
    """Turn nested arrays whose first axes are `lead` into one new array of shape (*lead, n)."""
    parts = []
    for leaf in leaves(space):
        columns = pick(value, leaf.path).reshape(*lead, -1)
        if isinstance(leaf.space, (spaces.Discrete, spaces.MultiDiscrete)):
            starts, counts = map(np.ravel, choices(leaf.space) or ())
            for column, (start, count) in enumerate(zip(starts, counts, strict=True)):
                parts.append(columns[..., column, None] == start + np.arange(count))
        else:
            parts.append(columns)
    return np.concatenate(parts, axis=-1, dtype=dtype)
