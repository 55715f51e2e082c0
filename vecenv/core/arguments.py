"""Checks of a caller's arguments. Each gives the value, or raises `ConfigError` with its name."""

from __future__ import annotations

import contextlib
import enum
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from vecenv.core.errors import ConfigError

Mode = TypeVar("Mode", bound=enum.Enum)


class Default(str):
    """An argument's default, where it matters whether the caller chose that value."""


def mode(modes: type[Mode], name: str, value: Any) -> Mode:
    if isinstance(value, enum.Enum):  # ours, or Gymnasium's AutoresetMode
        value = value.name.lower()
    return modes(choice(name, value, [mode.value for mode in modes]))


def mapping(name: str, value: Any) -> Mapping[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise ConfigError(f"{name} must be a dict, not {value!r}")
    return value or {}


def choice(name: str, value: Any, allowed: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ConfigError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r}")
    return value


def require_int(name: str, value: Any, least: int = 1) -> int:
    if type(value) is int and value >= least:  # spares recv() the slow checks below
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ConfigError(f"{name} must be an int from {least} up, not {value!r}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    """Text is refused, since "false" would count as true."""
    if not isinstance(value, (numbers.Integral, np.bool_)) or value not in (0, 1):
        raise ConfigError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def number(name: str, value: Any) -> float:
    if math.isnan(found := _float_or_nan(value)):
        raise ConfigError(f"{name} must be a number, not {value!r}")
    return found


def positive(name: str, value: Any) -> float:
    if not (number := _float_or_nan(value)) > 0:
        raise ConfigError(f"{name} must be a number above 0, not {value!r}")
    return number


def finite(name: str, value: Any, least: float) -> float:
    if not least <= (number := _float_or_nan(value)) < math.inf:
        raise ConfigError(f"{name} must be a finite number from {least:g} up, not {value!r}")
    return number


def optional(check: Callable[..., Any], name: str, value: Any, *limits: float) -> Any:
    return None if value is None else check(name, value, *limits)


def _float_or_nan(value: Any) -> float:
    """NaN, which lies in no range, for anything but a number that a float can hold."""
    if not isinstance(value, bool) and isinstance(value, numbers.Real):
        with contextlib.suppress(OverflowError):
            return float(value)
    return math.nan
