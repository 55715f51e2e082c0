"""Checks of a caller's arguments. Each gives the value, or raises `ConfigError` with its name."""

from __future__ import annotations

import contextlib
import enum
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from vecenv.core.errors import ConfigError

Mode = TypeVar("Mode", bound=enum.Enum)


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


def positive(name: str, value: Any) -> float:
    if not isinstance(value, bool) and isinstance(value, numbers.Real):
        with contextlib.suppress(OverflowError):
            if float(value) > 0:
                return float(value)
    raise ConfigError(f"{name} must be a number above 0, not {value!r}")


def optional(check: Callable[[str, Any], Any], name: str, value: Any) -> Any:
    return None if value is None else check(name, value)
