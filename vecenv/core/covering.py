"""The smallest space that holds the values of several, each padded with zeros."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.core.errors import ConfigError
from vecenv.core.spaces import children, choices, is_object


def corner(shape: Sequence[int], *lead: Any) -> tuple[Any, ...]:
    """Indexes the part of a padded array that `shape` fills, after the indices `lead`."""
    return (*lead, *map(slice, shape))


def cover(parts: Sequence[Any], what: str, remedy: str) -> Space[Any]:
    """The smallest space that holds a padded value of each part."""
    first = parts[0]
    refusal = ConfigError(
        f"pad=True cannot merge the {what} spaces {', '.join(map(str, parts))}; {remedy}"
    )
    if len(set(map(type, parts))) > 1:
        raise refusal
    if (entries := children(first)) is not None:
        keys = [key for key, _ in entries]
        if any(dict(children(part) or ()).keys() != set(keys) for part in parts):
            raise refusal
        covers = [cover([part[key] for part in parts], what, remedy) for key in keys]
        if isinstance(first, spaces.Tuple):
            return spaces.Tuple(covers)
        return spaces.Dict(list(zip(keys, covers, strict=True)))
    if all(part == first for part in parts):
        return first
    if is_object(first) or len({len(part.shape) for part in parts}) > 1:
        raise refusal
    shape = tuple(map(max, zip(*[part.shape for part in parts], strict=True)))
    if isinstance(first, spaces.MultiBinary):
        return spaces.MultiBinary(shape if len(shape) > 1 else shape[0])
    if isinstance(first, spaces.Box):
        dtype = np.result_type(*[part.dtype for part in parts])
        low, high = _bounds([(part.low, part.high) for part in parts], shape, dtype)
        return spaces.Box(low, high, dtype=dtype.type)
    ranges = [found for part in parts if (found := choices(part))]
    # Only a Discrete action has a mask to rule the padding out, and its column i is `start + i`.
    if what == "action" and (shape or len({start for start, _ in ranges}) > 1):
        raise refusal
    low, high = _bounds([(start, start + n - 1) for start, n in ranges], shape, np.dtype(np.int64))
    if isinstance(first, spaces.Discrete):
        return spaces.Discrete(int(high - low + 1), start=int(low))
    return spaces.MultiDiscrete(high - low + 1, start=low)


def _bounds(
    pairs: Sequence[tuple[Any, Any]], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[np.ndarray, np.ndarray]:
    padded = np.zeros((len(pairs), 2, *shape), dtype)
    for index, (low, high) in enumerate(pairs):
        padded[corner(np.shape(low), index, slice(None))] = low, high
    return np.asarray(padded[:, 0].min(axis=0)), np.asarray(padded[:, 1].max(axis=0))
