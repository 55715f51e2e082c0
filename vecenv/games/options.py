"""Checks a named game's options against the dataclass that declares them."""

from __future__ import annotations

import collections.abc
import dataclasses
import numbers
import os
import types
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

from vecenv.errors import ConfigError
from vecenv.games.names import suggest

Options = TypeVar("Options")


def parse_options(cls: type[Options], kwargs: Mapping[str, Any], game_name: str) -> Options:
    """Build the dataclass `cls`. Unknown names and values of the wrong type are refused."""
    fields = {field.name: field for field in dataclasses.fields(typing.cast(Any, cls))}
    hints = typing.get_type_hints(cls)
    for key, value in kwargs.items():
        if key not in fields:
            raise ConfigError(f"{game_name} has no option {key!r}. {suggest(key, fields)}")
        if not _fits(value, hints[key]):
            raise ConfigError(
                f"{game_name}: option {key} must be {fields[key].type}, not {value!r}"
            )
    return cls(**kwargs)


def _fits(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, argument) for argument in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is tuple and arguments and arguments[-1] is not Ellipsis:
        return (
            isinstance(value, (list, tuple))
            and len(value) == len(arguments)
            and all(map(_fits, value, arguments))
        )
    if origin in (list, tuple, collections.abc.Sequence, collections.abc.Collection):
        return isinstance(value, (list, tuple, range, set, frozenset)) and all(
            _fits(item, arguments[0]) for item in value
        )
    if hint is int or hint is float:
        kind = numbers.Integral if hint is int else numbers.Real
        return isinstance(value, kind) and not isinstance(value, bool)
    kind = origin or hint
    if isinstance(kind, type) and issubclass(kind, os.PathLike):
        return isinstance(value, os.PathLike)
    return hint is Any or not isinstance(kind, type) or isinstance(value, kind)
