"""Scales observations, states or returns by their running mean and variance."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.core.arguments import optional, positive, require_int
from vecenv.core.errors import ConfigError
from vecenv.core.nested import to_array
from vecenv.runner.journal import stored

_FORMAT, _VERSION = "vecenv-normaliser", 1
_LEAST_VARIANCE = 1e-8


class Normaliser:
    """Brings each entry to mean 0 and variance 1. Until its first update it changes no value.

    Values are arrays or tensors of shape (..., *shape). `present` is a bool array over their
    leading axes, such as `batch.acting` or `rollout.valid`.

    Args:
        shape: Of one value, such as an observation space's `shape`; `()` for returns.
        clip: The largest size of a result, or `None` for no limit.

    Attributes:
        frozen: While this is true, `update` does nothing. It is no part of the saved state.
        count: How many values it has seen.
        mean, variance: Of those, as float64 arrays of `shape`.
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
        """Add the values that are `present`, or all of them, to the statistics."""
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
        """Normalised values, such as a critic's, in their own units again."""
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
        """Raises `ConfigError`, and changes nothing, if it is damaged or of another shape."""
        stored.check_format(state, _FORMAT, _VERSION, "the state")
        with stored.reading("the state"):
            shape, count = tuple(stored.typed(state, "shape", list)), stored.count(state, "count")
            mean, variance = (
                np.array(stored.typed(state, key, list), np.float64).reshape(shape)
                for key in ("mean", "variance")
            )
            if not np.isfinite([mean, variance]).all() or (variance < 0).any():
                raise ValueError("a mean or a variance is out of range")
        if shape != self._shape:
            raise ConfigError(
                f"the state is for values of shape {shape}, but this normaliser's is {self._shape}"
            )
        self.count, self.mean, self.variance = count, mean, variance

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
