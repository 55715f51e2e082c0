"""Works on arrays wherever they sit in dicts and tuples."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np


def map_arrays(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Call `function` on the matching arrays of values with one structure. `None` stays `None`."""
    if first is None:
        return None
    if isinstance(first, Mapping):
        return {
            key: map_arrays(function, part, *[other[key] for other in others])
            for key, part in first.items()
        }
    if isinstance(first, tuple):
        return tuple([map_arrays(function, *parts) for parts in zip(first, *others, strict=True)])
    return function(first, *others)


def to_array(value: Any) -> np.ndarray:
    """An array, list or torch tensor as an array; one that is on the CPU is not copied."""
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def at(value: Any, index: Any) -> Any:
    """`array[index]` for each array."""
    return map_arrays(lambda array: array[index], value)


def put(target: Any, index: Any, value: Any) -> None:
    """`array[index] = part` for each array of `target`, and the matching part of `value`."""
    map_arrays(lambda array, part: array.__setitem__(index, part), target, value)
