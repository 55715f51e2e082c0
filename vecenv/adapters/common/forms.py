"""The forms in which trainers give actions, and take masks and parts that are no arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.core.errors import ConfigError
from vecenv.core.masks import branch_sizes
from vecenv.core.nested import map_arrays, to_array
from vecenv.core.spaces import Leaf, children, format_path, leaves, pick
from vecenv.core.spec import Spec


def action_array(given: Any, lead: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Of shape (*lead, *shape), where a number and an array of one element are the same thing.

    What has another shape keeps it, for the caller to refuse. What is ragged raises `ValueError`.
    """
    try:
        array = to_array(given)
    except ValueError:
        if not lead:
            raise
        array = np.array([action_array(row, lead[1:], shape) for row in given])
    if array.shape[: len(lead)] == lead and array.size == math.prod(lead) and math.prod(shape) == 1:
        return array.reshape((*lead, *shape))
    return array


def flat_floats(space: Space[Any], value: Any, lead: tuple[int, ...]) -> np.ndarray:
    """Gymnasium's `flatten` for a whole batch at once, as a new array."""
    parts = []
    for leaf in leaves(space):
        columns = pick(value, leaf.path).reshape(*lead, -1)
        if isinstance(leaf.space, (spaces.Discrete, spaces.MultiDiscrete)):
            sizes = leaf.space.n if isinstance(leaf.space, spaces.Discrete) else leaf.space.nvec
            ranges = zip(np.ravel(leaf.space.start), np.ravel(sizes), strict=True)
            for column, (start, size) in enumerate(ranges):
                parts.append(columns[..., column, None] == start + np.arange(size))
        else:
            parts.append(columns)
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def mask_parts(space: Space[Any], make: Callable[[Leaf], Any], join: Callable[..., Any]) -> Any:
    """`make` of each leaf that has a mask, or `None` if none has. For trainers that cannot hold a
    `None`: nested parts are left out instead, and the rest `join`ed from a dict with str keys."""

    def build(part: Space[Any], path: tuple[Any, ...]) -> Any:
        if (entries := children(part)) is None:
            (leaf,) = leaves(part, path=path)
            return make(leaf) if mask_width(leaf) else None
        built = {str(key): build(entry, (*path, key)) for key, entry in entries}
        kept = {key: value for key, value in built.items() if value is not None}
        return join(kept) if kept else None

    return build(space, ())


def mask_width(leaf: Leaf) -> int:
    """0 for a leaf that has no mask."""
    sizes = branch_sizes(leaf)
    return 0 if sizes is None else int(sizes.sum())


def objects_as_tuples(value: Any) -> Any:
    """Gymnasium's `batch_space` makes a Tuple of a space that is no array."""
    return map_arrays(lambda array: tuple(array) if array.dtype.hasobject else array, value)


def has_objects(space: Space[Any]) -> bool:
    return any(leaf.dtype.hasobject for leaf in leaves(space))


def refuse_objects(spec: Spec, reason: str) -> None:
    """For trainers that take only numbers."""
    shown = [
        ("observation", group.observation_space, "drop or encode it in a wrapper of the game")
        for group in spec.groups.values()
    ]
    if spec.state_space is not None:
        shown.append(("state", spec.state_space, "pass state=False to make()"))
    for name, space, remedy in shown:
        for leaf in leaves(space):
            if leaf.dtype.hasobject:
                kind = type(leaf.space).__name__
                raise ConfigError(
                    f"the {name}{format_path(leaf.path)} is a {kind}, but {reason}; {remedy}"
                )
