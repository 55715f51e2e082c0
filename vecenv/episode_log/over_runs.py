"""Estimates from one value for each run, and their intervals."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

_RESAMPLES = 10_000
_ENDS = (0.025, 0.975)


def mean_of(values: np.ndarray) -> Any:
    return values.mean(axis=-1)


def interquartile_mean(values: np.ndarray) -> Any:
    """Without the lowest and the highest quarter, each rounded down to whole runs."""
    count = values.shape[-1]
    return np.sort(values)[..., count // 4 : count - count // 4].mean(axis=-1)


def bootstrap(values: np.ndarray, estimate: Callable[[np.ndarray], Any]) -> tuple[float, float]:
    """The 95% percentile interval, which is the same on every call. One value gives none."""
    if len(values) < 2:
        return math.nan, math.nan
    low, high = np.quantile(estimate(np.sort(values)[_draws(len(values))]), _ENDS).tolist()
    return low, high


@functools.lru_cache(1)
def _draws(count: int) -> np.ndarray:
    return np.random.RandomState(0).randint(count, size=(_RESAMPLES, count))
