"""Scales observations, states or returns by their running mean and variance."""

from __future__ import annotations

import math
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from vecenv.arguments import is_list, optional, positive, require_int
from vecenv.errors import ConfigError
from vecenv.spec.arrays import cast, is_tensor, like, namespace, to_tensor, uncompiled
from vecenv.spec.nested import to_array
from vecenv.store.checks import Count, check_format, reading

_FORMAT, _VERSION = "vecenv-normaliser", 1
_LEAST_VARIANCE = 1e-8


class _State(msgspec.Struct):
    shape: tuple[Count, ...]
    count: Count
    mean: list[float]
    variance: list[float]


class _Copies(NamedTuple):
    """A normaliser's terms on the devices that it has been used on."""

    terms: np.ndarray
    by_device: dict[Any, Any]


# Not in the normalisers themselves, which can then be pickled on a machine with other devices.
_copies: weakref.WeakKeyDictionary[Normaliser, _Copies] = weakref.WeakKeyDictionary()


class Normaliser:
    """Scales values so that each entry has a running mean of 0 and a variance of 1.

    Call it to scale values, and call `update` to teach it. Until its first update it changes no
    value.

    In its methods, `values` is an array or a tensor whose last axes are `shape`. `present` is a
    bool array over the axes before those, such as `batch.acting` or `rollout.valid`. Neither is
    changed, and any other shape raises `ConfigError`. For a tensor, the work is done on its
    device, and the result is a tensor there, without gradients.

    Args:
        shape: The shape of one value, such as an observation space's `shape`, or `()` for returns.
        clip: Results are clipped to lie between `-clip` and `clip`. `None` sets no limit.

    Attributes:
        frozen: While this is true, `update` and `merge` do nothing. `state_dict` omits it.
        count: How many values it has seen.
        mean: Their mean, as a float64 array of `shape`.
        variance: Their variance, likewise.
    """

    def __init__(self, shape: Sequence[int] = (), *, clip: float | None = 10.0) -> None:
        if not is_list(shape):
            raise ConfigError(
                f"shape must be a tuple, not {shape!r}; for a Dict or a Tuple space, "
                "make one normaliser for each array"
            )
        self._shape = tuple(require_int("each size in shape", size, least=0) for size in shape)
        self._clip: float | None = optional(positive, "clip", clip)
        self.frozen = False
        self.count = 0
        self.mean, self.variance = np.zeros(self._shape), np.ones(self._shape)

    @uncompiled
    def update(self, values: Any, present: Any = None) -> None:
        """Add the values that are `present`, or all of them, to the statistics.

        Raises:
            ConfigError: One of those values is NaN or infinite. The statistics stay as they were.
        """
        if self.frozen:
            return
        array = self._checked(values)
        if present is None:
            rows = array.reshape(math.prod(self._leading(array)), *self._shape)
        else:
            rows = array[self._mask(array, present)]
        if not len(rows):
            return
        rows = cast(rows, "float64")
        with np.errstate(invalid="ignore", over="ignore"):
            mean = rows.mean(0)
            moments = to_array(namespace(rows).stack([mean, ((rows - mean) ** 2).mean(0)]))
        self._add(len(rows), *moments)

    def merge(self, other: Normaliser) -> None:
        """Add all that another has seen, as if its values had been given to `update` here.

        Values that both have seen count twice. So ranks exchange normalisers of just their new
        values, and each merges all of those into its own.

        Raises:
            ConfigError: The other is no normaliser, or has another shape.
        """
        if not isinstance(other, Normaliser) or other._shape != self._shape:
            found = f"one of {other._shape}" if isinstance(other, Normaliser) else repr(other)
            raise ConfigError(f"can merge only a Normaliser of {self._shape}, not {found:.80}")
        if other.count and not self.frozen:
            self._add(other.count, other.mean, other.variance)

    def _add(self, count: int, mean: np.ndarray, spread: np.ndarray) -> None:
        share = count / (self.count + count)
        with np.errstate(invalid="ignore", over="ignore"):
            shift = mean - self.mean
            variance = (1 - share) * (self.variance + share * shift**2) + share * spread
        if not np.isfinite(variance).all():  # it would spoil every later result
            raise ConfigError(
                "values must be finite; make(..., check_finite=True) finds a game that gives others"
            )
        self.count += count
        self.mean, self.variance = np.asarray(self.mean + share * shift), np.asarray(variance)
        self._renew_copies()

    def __call__(self, values: Any, present: Any = None) -> Any:
        """The values normalised, as new float32 values that are zero where not `present`."""
        array = self._checked(values)
        mean, deviation, limit = self._terms_for(array)
        result = ((cast(array, "float64") - mean) / deviation).clip(-limit, limit)
        if present is not None:
            mask = self._mask(array, present)
            result = namespace(array).where(mask[(..., *[None] * len(self._shape))], result, 0)
        return cast(result, "float32")

    def restore(self, values: Any) -> Any:
        """Return normalised values, such as a critic's, in their own units as float32 values."""
        array = self._checked(values)
        mean, deviation, _ = self._terms_for(array)
        return cast(cast(array, "float64") * deviation + mean, "float32")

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
        self._renew_copies()

    def _terms(self) -> np.ndarray:
        """The mean, the deviation and the limit."""
        limit = self._clip if self._clip is not None and self.count else np.inf
        deviation = np.sqrt(np.maximum(self.variance, _LEAST_VARIANCE))
        return np.array(np.broadcast_arrays(self.mean, deviation, limit), np.float64)

    @uncompiled
    def _terms_for(self, array: Any) -> Any:
        if not is_tensor(array):
            return self._terms()
        self._renew_copies()
        copies = _copies.setdefault(self, _Copies(self._terms(), {})).by_device
        if array.device not in copies:
            with namespace(array).inference_mode(False):
                copies[array.device] = to_tensor(self._terms(), array.device, copy=True)
        return copies[array.device]

    def _renew_copies(self) -> None:
        """In place and only after a change, so that a CUDA graph can take in a call."""
        copies = _copies.get(self)
        if copies is not None and not np.array_equal(terms := self._terms(), copies.terms):
            copies.terms[...] = terms
            for tensor in copies.by_device.values():
                tensor.copy_(to_tensor(terms, "cpu"))

    def _leading(self, array: Any) -> tuple[int, ...]:
        return tuple(array.shape[: max(array.ndim - len(self._shape), 0)])

    def _checked(self, values: Any) -> Any:
        array = like(values, values)
        if array.is_complex() if is_tensor(array) else array.dtype.kind not in "biuf":
            raise ConfigError(f"values must be one array of numbers, not {values!r:.80}")
        if (shape := tuple(array.shape)) != (*self._leading(array), *self._shape):
            raise ConfigError(f"values have shape {shape}, which must end in {self._shape}")
        return array

    def _mask(self, array: Any, present: Any) -> Any:
        mask, leading = like(present, array), self._leading(array)
        if not str(mask.dtype).endswith("bool") or mask.shape != leading:
            raise ConfigError(
                f"present must be a bool array of shape {leading}, not {mask.dtype} of "
                f"{tuple(mask.shape)}"
            )
        return mask
