"""Gives a rollout the memory of an earlier one that has been dropped.

The system zeroes new memory page by page as it is first written, which costs more than filling it.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np


def _references(arrays: list[np.ndarray]) -> list[int]:
    """Every view counts too, since numpy makes the array that owns the memory its base."""
    return list(map(sys.getrefcount, arrays))


_UNUSED = _references([np.empty(0)])[0]


class Recycler:
    """It keeps the arrays of two rollouts, since a loop holds one while the next is collected."""

    def __init__(self) -> None:
        self._latest: list[np.ndarray] = []
        self._earlier: list[np.ndarray] = []
        self._free: dict[Any, list[np.ndarray]] = {}

    def begin(self) -> None:
        """Call this before a rollout takes its arrays."""
        self._free = {}
        for kept in (self._earlier, self._latest):
            in_use = []
            for array, references in zip(kept, _references(kept), strict=True):
                if references > _UNUSED:
                    in_use.append(array)
                else:
                    self._free.setdefault((array.shape, array.dtype), []).append(array)
        self._earlier, self._latest = in_use, []

    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
        """An array with any contents."""
        if dtype.hasobject:  # it would keep its objects alive
            return np.empty(shape, dtype)
        free = self._free.get((shape, dtype))
        self._latest.append(free.pop() if free else np.empty(shape, dtype))
        return self._latest[-1].view()
