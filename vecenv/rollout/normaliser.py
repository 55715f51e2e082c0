"""Scales observations, states or returns by their running mean and variance."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from vecenv.arguments import optional, positive, require_int
from vecenv.errors import ConfigError
from vecenv.spec.nested import to_array
from vecenv.store.checks import Count, check_format, reading

_FORMAT, _VERSION = "vecenv-normaliser", 1
_LEAST_VARIANCE = 1e-8


class _State(msgspec.Struct):
    shape: tuple[Count, ...]
    count: Count
    mean: list[float]
    variance: list[float]


class Normaliser:
    """Scales values so that each entry has a running mean of 0 and a variance of 1.

    Call it to scale values, and call `update` to teach it. Until its first update it changes no
    value.

    In its methods, `values` is an array or a tensor whose last axes are `shape`. `present` is a
    bool array over the axes before those, such as `batch.acting` or `rollout.valid`. Neither is
    changed, and any other shape raises `ConfigError`.

    Args:
        shape: The shape of one value, such as an observation space's `shape`, or `()` for returns.
        clip: Results are clipped to lie between `-clip` and `clip`. `None` sets no limit.

    Attributes:
        frozen: While this is true, `update` does nothing. It is not saved by `state_dict`.
        count: How many values it has seen.
        mean: Their mean, as a float64 array of `shape`.
        variance: Their variance, likewise.
    """

    def __init__(self, shape: Sequence[int] = (), *, clip: float | None = 10.0) -> None:
        if not isinstance(shape, (tuple, list)):
            raise ConfigError(
                f"shape must be a tuple, not {shape!r}; for a Dict or a Tuple space, "
                "make one normaliser for each array"
            )
        self._shape = tuple(require_int("each size in shape", size, least=0) for size in shape)
        self._clip: float | None = optional(positive, "clip", clip)
        self.frozen = False
        self.count = 0
        self.mean, self.variance = np.zeros(self._shape), np.ones(self._shape)

    def update(self, values: Any, present: Any = None) -> None:
        """Add the values that are `present`, or all of them, to the statistics.

        Raises:
            ConfigError: One of those values is NaN or infinite. The statistics stay as they were.
        """
        if self.frozen:
            return
        array = self._checked(values)
        rows = array[self._mask(array, present)]
        if not len(rows):
            return
        share = len(rows) / (self.count + len(rows))
        with np.errstate(invalid="ignore", over="ignore"):
            shift = rows.mean(axis=0) - self.mean
            variance = (1 - share) * (self.variance + share * shift**2) + share * rows.var(axis=0)
        if not np.isfinite(variance).all():  # it would spoil every later result
            raise ConfigError(
                "values must be finite; make(..., check_finite=True) finds a game that gives others"
            )
        self.count += len(rows)
        self.mean, self.variance = np.asarray(self.mean + share * shift), np.asarray(variance)

    def __call__(self, values: Any, present: Any = None) -> np.ndarray:
        """The values normalised, as a new float32 array that is zero where not `present`."""
        array = self._checked(values)
        result = np.asarray((array - self.mean) / self._deviation())
        if self._clip is not None and self.count:
            result.clip(-self._clip, self._clip, out=result)
        if present is not None:
            result[~self._mask(array, present)] = 0
        return result.astype(np.float32)

    def restore(self, values: Any) -> np.ndarray:
        """Return normalised values, such as a critic's, in their own units as a float32 array."""
        return np.asarray(self._checked(values) * self._deviation() + self.mean, np.float32)

    def state_dict(self) -> dict[str, Any]:
        """The statistics, as data that `json` can write."""
        return {
            "format": _FORMAT,
            "version": _VERSION,
            "shape": list(self._shape),
            "count": self.count,
            "mean": self.mean.ravel().tolist(),
            "variance": self.variance.ravel().tolist(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take over the statistics that `state_dict` gave.

        Raises:
            ConfigError: The state is damaged, or is for another shape. Nothing has changed.
        """
        check_format(state, _FORMAT, _VERSION, "the state")
        with reading("the state"):
            saved = msgspec.convert(state, _State)
            mean, variance = (np.reshape(x, saved.shape) for x in (saved.mean, saved.variance))
            if not np.isfinite([mean, variance]).all() or (variance < 0).any():
                raise ValueError("a mean or a variance is out of range")
        if saved.shape != self._shape:
            raise ConfigError(
                f"the state is for values of shape {saved.shape}, "
                f"but this normaliser's is {self._shape}"
            )
        self.count, self.mean, self.variance = saved.count, mean, variance

    def _deviation(self) -> Any:
        return np.sqrt(np.maximum(self.variance, _LEAST_VARIANCE))

    def _checked(self, values: Any) -> np.ndarray:
        array = to_array(values)
        if array.dtype.kind not in "biuf":
            raise ConfigError(f"values must be one array of numbers, not {values!r:.80}")
        if array.shape[max(array.ndim - len(self._shape), 0) :] != self._shape:
            raise ConfigError(f"values have shape {array.shape}, which must end in {self._shape}")
        return array.astype(np.float64)

    def _mask(self, array: np.ndarray, present: Any) -> np.ndarray:
        leading = array.shape[: array.ndim - len(self._shape)]
        mask = np.ones(leading, bool) if present is None else to_array(present)
        if mask.dtype != bool or mask.shape != leading:
            raise ConfigError(
                f"present must be a bool array of shape {leading}, not {mask.dtype} of {mask.shape}"
            )
        return mask
