"""Copies what an engine gives into a batch's arrays, and refuses what they would not hold as it is.

numpy's own assignment would cast and broadcast without a word.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from vecenv.errors import ConfigError, FailureCode
from vecenv.spec.arrays import is_tensor
from vecenv.spec.conversion import ONE_ELEMENT, SpaceMismatch, as_numbers, convert, describe_value
from vecenv.spec.nested import to_array
from vecenv.table.shelf import ShelfColumn


def store(target: Any, rows: Any, agent: int | None, value: Any, what: str) -> None:
    """`array[rows, agent] = part` for each array of `target`, and the matching part of `value`.

    `rows` is `slice(None)` or lists them. With `agent=None`, `value` fills whole rows. Its
    arrays may be tensors.
    """
    if type(target) is ShelfColumn:
        shape = target.shape if type(rows) is slice else (len(rows), *target.shape[1:])
        fits = str(getattr(value, "dtype", "")).removeprefix("torch.") == target.dtype.name
        if not fits or value.shape != shape:
            value = _fitted(to_array(value), shape, target.dtype, what)
        target[rows] = value
        return
    if type(target) is np.ndarray:
        view = target if agent is None else target[:, agent]
        shape = view.shape if type(rows) is slice else (len(rows), *view.shape[1:])
        if is_tensor(value):
            value = to_array(value)
        if type(value) is not np.ndarray or value.shape != shape or value.dtype != view.dtype:
            value = _fitted(value, shape, view.dtype, what)
        view[rows] = value
        return
    keys = list(target) if isinstance(target, Mapping) else list(range(len(target)))
    try:
        parts = [value[key] for key in keys] if len(value) == len(keys) else None
    except (LookupError, TypeError):
        parts = None
    if parts is None:
        got = f"the entries {list(value)}" if isinstance(value, dict) else describe_value(value)
        raise misfit(f"{what} should have the entries {keys}, but is {got}")
    for key, part in zip(keys, parts, strict=True):
        store(target[key], rows, agent, part, f"{what}[{key!r}]")


def store_some(target: Any, rows: Any, whole: Any, what: str) -> None:
    """Store these rows of another library's array, which has one for every env."""
    adopted = target.adopt(whole) if type(target) is ShelfColumn else np.asarray(whole)
    store(target, rows, None, adopted[rows], what)


def _fitted(value: Any, shape: tuple[int, ...], dtype: np.dtype[Any], what: str) -> np.ndarray:
    try:
        if len(shape) == 1:  # each env's one number may come as an array of one element
            if getattr(value, "shape", None) == (*shape, 1):
                value = value[:, 0]
            return as_numbers(value, shape[0], dtype, what)
        return convert(value, shape, dtype, what)
    except SpaceMismatch as mismatch:
        # And each env's array of one element may come as a number.
        if shape[1:] == ONE_ELEMENT and getattr(value, "ndim", 1) == 1:
            with contextlib.suppress(SpaceMismatch):
                return as_numbers(value, shape[0], dtype, what).reshape(shape)
        raise misfit(mismatch) from None


def misfit(problem: object) -> ConfigError:
    """A `ConfigError`, since no restart would cure it."""
    return ConfigError(
        f"the engine's data, with a row for each env, does not fit its spaces: {problem}. "
        "Correct the data or the space",
        code=FailureCode.SPACE_MISMATCH,
    )
