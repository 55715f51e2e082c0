"""Which values fit an array: those of its shape that lose nothing but a float's precision."""

from __future__ import annotations

import math
import reprlib
from typing import Any

import numpy as np

from vecenv.arguments import is_list
from vecenv.spec.nested import to_array

ONE_ELEMENT = (1,)  # the shape for which a game may give a bare number
_EXACT_IN_A_DOUBLE = 2**53


class SpaceMismatch(Exception):
    """A game's value does not fit its space. The text says which and how."""


def describe_value(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return reprlib.repr(value)


def not_one_per_agent(values: Any, count: int, what: str) -> SpaceMismatch:
    got = describe_value(values)
    return SpaceMismatch(f"expected a sequence of {count} {what}, one per agent, got {got}")


def changed_by_cast(values: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray | None:
    """Where casting would change a number; `None` if it would change none."""
    if dtype.kind == "f" or np.can_cast(values.dtype, dtype):
        return None
    with np.errstate(invalid="ignore"):
        changed = values.astype(dtype) != values
    return changed if np.count_nonzero(changed) else None


def convert(value: Any, shape: tuple[int, ...], dtype: np.dtype[Any], what: str) -> np.ndarray:
    """An array that can be assigned to one of `shape` and `dtype`. Raises `SpaceMismatch`.

    Nothing is broadcast, but a number will do for `ONE_ELEMENT`, and any array of one for a number.
    """
    try:
        array = to_array(value)
    except Exception:  # ragged, or an object that refuses
        array = None
    if array is not None and not shape and array.size == 1:
        value = array = array.reshape(())
    elif array is not None and shape == ONE_ELEMENT and not array.ndim:
        array = array.reshape(shape)
    if array is None or array.dtype.kind not in "biuf":
        problem = f"is {describe_value(value)}, expected {dtype} of shape {shape}"
    elif array.shape != shape:
        problem = f"has shape {array.shape}, expected {shape}"
    elif _may_be_rounded(value, array, dtype):
        return np.stack([convert(part, shape[1:], dtype, what).astype(dtype) for part in value])
    elif (changed := changed_by_cast(array, dtype)) is not None:
        problem = (
            f"holds {array[changed].flat[0]} ({array.dtype}), which the expected {dtype} cannot"
        )
    else:
        return array
    raise SpaceMismatch(f"{what} {problem}")


def is_one_number(value: Any) -> bool:
    """A list of one is not: that is more likely a list that lacks the other agents."""
    if hasattr(value, "shape"):
        return math.prod(value.shape) == 1
    return not hasattr(value, "__len__")


def as_numbers(values: Any, count: int, dtype: np.dtype[Any], what: str) -> np.ndarray:
    """As `convert` to shape (count,), where each number may be an array of one element."""
    try:
        return convert(values, (count,), dtype, what)
    except SpaceMismatch:
        listed = is_list(values) or len(getattr(values, "shape", ())) > 1
        if not listed or len(values) != count:
            raise
        try:
            return np.array([convert(value, (), dtype, what) for value in values])
        except SpaceMismatch:
            pass
        raise


def for_each_agent(values: Any, count: int, dtype: Any, what: str) -> np.ndarray:
    """Rewards or flags, from one for each agent or one for all."""
    if is_one_number(values):
        return np.full(count, convert(values, (), np.dtype(dtype), what), dtype)
    return as_numbers(values, count, np.dtype(dtype), what).astype(dtype)


def _may_be_rounded(value: Any, array: np.ndarray, dtype: np.dtype[Any]) -> bool:
    """numpy reads a list that mixes floats with large ints as all floats."""
    mixed = array.dtype.kind == "f" and dtype.kind != "f" and is_list(value)
    return mixed and bool(np.count_nonzero(abs(array) >= float(_EXACT_IN_A_DOUBLE)))
