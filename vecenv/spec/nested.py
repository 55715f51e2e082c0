"""Works on arrays wherever they sit in dicts and tuples."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vecenv.arguments import is_list


def map_arrays(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Call `function` on the matching arrays of values with one structure. `None` stays `None`."""
    if type(first) is np.ndarray:
        return function(first, *others)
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


def arrays_in(value: Any) -> list[Any]:
    """In the order in which `map_arrays` takes them."""
    found: list[Any] = []
    map_arrays(found.append, value)
    return found


def to_array(value: Any) -> np.ndarray:
    """An array, a torch tensor or a list of those as an array; one on the CPU is not copied."""
    if type(value) is np.ndarray:
        return value
    if hasattr(value, "detach"):
        value = value.detach()
        if str(getattr(value, "dtype", "")) == "torch.bfloat16":  # numpy has no such dtype
            value = value.float()
        return np.asarray(value.cpu() if hasattr(value, "cpu") else value)
    try:
        return np.asarray(value)
    except (RuntimeError, TypeError):  # a tensor in it has a gradient, or is on another device
        if not is_list(value):
            raise
        return np.asarray(list(map(to_array, value)))


def own_arrays(value: Any) -> Any:
    """A deep copy of what a game shows, with tensors as arrays."""
    if type(value) is np.ndarray:
        return value.copy()
    if isinstance(value, Mapping):
        return {key: own_arrays(part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(own_arrays, value))
    return to_array(value).copy() if hasattr(value, "detach") else copy.deepcopy(value)


def at(value: Any, index: Any) -> Any:
    """`array[index]` for each array."""
    return map_arrays(lambda array: array[index], value)


def put(target: Any, index: Any, value: Any) -> None:
    """`array[index] = part` for each array of `target`, and the matching part of `value`."""
    map_arrays(lambda array, part: array.__setitem__(index, part), target, value)
