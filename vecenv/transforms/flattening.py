"""Gymnasium's `flatten`, for one value or a whole batch at once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.spec.spaces import Leaf, choices, leaves, pick


class Flattener:
    """Lays the parts of a space side by side. A part that is no array, such as text, is left out.

    Attributes:
        width: How many numbers one value becomes.
    """

    def __init__(self, space: Space[Any], *, one_hot: bool = True) -> None:
        self._parts = [
            (leaf, _one_hot(leaf) if one_hot else None)
            for leaf in leaves(space)
            if not leaf.dtype.hasobject
        ]
        self.width = sum(
            math.prod(leaf.shape) if code is None else len(code[1]) for leaf, code in self._parts
        )

    def flatten(self, value: Any, lead: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
        """Turn a value whose arrays begin with the axes `lead` into a new array, (*lead, width)."""
        parts, shape = [], (*lead, -1)
        for leaf, code in self._parts:
            part = pick(value, leaf.path) if leaf.path else value
            columns = np.asarray(part, leaf.dtype)
            if code is None or columns.ndim:  # numpy compares a bare number the quickest
                columns = columns.reshape(shape)
            parts.append(columns if code is None else columns[code[0]] == code[1])
        if len(parts) == 1:
            return parts[0].astype(dtype)
        return np.concatenate(parts or [np.zeros((*lead, 0), dtype)], axis=-1, dtype=dtype)


def _one_hot(leaf: Leaf) -> tuple[Any, np.ndarray] | None:
    """For each flag of a discrete leaf's code: which column it tests, and for which choice."""
    if not isinstance(leaf.space, (spaces.Discrete, spaces.MultiDiscrete)):
        return None
    starts, counts = map(np.ravel, choices(leaf.space) or ())
    tested = [start + np.arange(count) for start, count in zip(starts, counts, strict=True)]
    columns = np.s_[..., np.repeat(np.arange(len(counts)), counts)] if len(counts) > 1 else ...
    return columns, np.concatenate(tested)
