"""Confidence intervals of a win rate and of a mean, as (low, high)."""

from __future__ import annotations

import functools
import math
import statistics

import numpy as np

_MOST_DEGREES = 10_000  # from here on, Student's quantiles change by less than a thousandth


def wilson(wins: int, games: int, confidence: float) -> tuple[float, float]:
    """Return the Wilson score interval of a win rate.

    Unlike the normal approximation, it keeps a width when every game is won or lost.
    """
    z = statistics.NormalDist().inv_cdf((1 + confidence) / 2)
    centre = wins + z * z / 2
    margin = z * math.sqrt(wins * (games - wins) / max(games, 1) + z * z / 4)
    low, high = (centre - margin) / (games + z * z), (centre + margin) / (games + z * z)
    return 0.0 if wins == 0 else low, 1.0 if wins == games else high


def student(mean: float, values: np.ndarray, confidence: float) -> tuple[float, float]:
    """Return Student's t interval around the values' `mean`. One value sets no bounds."""
    if len(values) < 2:
        return -math.inf, math.inf
    error = float(values.std(ddof=1)) / math.sqrt(len(values))
    margin = _t_quantile(min(len(values) - 1, _MOST_DEGREES), confidence) * error
    return mean - margin, mean + margin


@functools.lru_cache(16)
def _t_quantile(degrees: int, confidence: float) -> float:
    """With t = sqrt(degrees) tan(angle), the density is a power of the angle's cosine."""
    angles = np.linspace(0, min(math.pi / 2, 10 / math.sqrt(degrees)), 4097)
    density = np.cos(angles) ** (degrees - 1)
    mass = np.append(0, (density[1:] + density[:-1]).cumsum())
    return math.sqrt(degrees) * math.tan(np.interp(confidence, mass / mass[-1], angles))
