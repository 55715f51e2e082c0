"""Converts or refuses the parts of a space that are not arrays of numbers, such as text."""

from __future__ import annotations

from typing import Any

from gymnasium import Space

from vecenv.errors import ConfigError
from vecenv.spec.groups import Spec
from vecenv.spec.nested import map_arrays
from vecenv.spec.spaces import format_path, leaves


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
