"""Checks a named game's options against the dataclass that declares them."""

from __future__ import annotations

import collections.abc
import dataclasses
import numbers
import os
import sys
import types
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from vecenv.arguments import is_list, without_configs
from vecenv.errors import ConfigError
from vecenv.games.common.naming import suggest

Options = TypeVar("Options")


def parse_options(cls: type[Options], kwargs: Mapping[str, Any], game_name: str) -> Options:
    """Build the dataclass `cls`. Unknown names and values of the wrong type are refused.

    numpy's and a config library's values become Python's, and `~` in a path is the home folder.
    """
    fields = {field.name: field for field in dataclasses.fields(typing.cast(Any, cls))}
    hints = typing.get_type_hints(cls)
    values = {}
    for key, value in kwargs.items():
        if key not in fields:
            remedy = "Pass it to make() itself." if key == "seed" else suggest(str(key), fields)
            raise ConfigError(f"{game_name} has no option {key!r}. {remedy}")
        is_numpy = isinstance(value, np.generic | np.ndarray)
        value = value.tolist() if is_numpy else without_configs(value)
        if not _fits(value, hints[key]):
            raise ConfigError(
                f"{game_name}: option {key} must be {fields[key].type}, not {value!r}"
            )
        is_path = value is not None and os.PathLike[str] in typing.get_args(hints[key])
        values[key] = os.path.expanduser(value) if is_path else value
    return cls(**values)


def check_positive(options: object, *names: str) -> None:
    for name in names:
        value = getattr(options, name)
        if value is not None and not 0 < value <= sys.float_info.max:
            raise ConfigError(f"option {name} must be finite and above 0, not {value!r}")


def check_attach_or_launch(options: Any, game_name: str) -> None:
    if options.attach is not None and (options.binary is not None or options.extra_args):
        raise ConfigError(
            f"{game_name}: attach uses a game that is already running, while binary and "
            "extra_args launch one; pass one or the other"
        )


def refuse_reset_options(game_name: str | None, *options: Mapping[str, Any] | None) -> None:
    """Raise if a reset was given any options. A batched game passes those of each row."""
    if any(options):
        raise ConfigError(
            f"{game_name} takes no options at a reset; give them to make() as game_kwargs"
        )


def _fits(value: Any, hint: Any) -> bool:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, argument) for argument in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin is tuple and arguments and arguments[-1] is not Ellipsis:
        return is_list(value) and len(value) == len(arguments) and all(map(_fits, value, arguments))
    if origin in (list, tuple, collections.abc.Sequence, collections.abc.Collection):
        if isinstance(value, set | frozenset) and origin is collections.abc.Collection:
            value = list(value)
        return is_list(value) and all(_fits(item, arguments[0]) for item in value)
    if hint is int or hint is float:
        kind = numbers.Integral if hint is int else numbers.Real
        return isinstance(value, kind) and not isinstance(value, bool)
    kind = origin or hint
    return hint is Any or not isinstance(kind, type) or isinstance(value, kind)
