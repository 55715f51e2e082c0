"""Checks of a caller's arguments, and their limits. Each gives the value or raises ConfigError."""

from __future__ import annotations

import array
import collections
import contextlib
import enum
import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from gymnasium import Space

from vecenv.errors import ConfigError, FailureCode

Mode = TypeVar("Mode", bound=enum.Enum)

# A Tuple space is a `Sequence`, and a Dict space a `Mapping`.
_NO_LISTS = (str, bytes, bytearray, memoryview, collections.UserString, Space)
_NO_CONFIGS = (list, tuple, dict, range, collections.deque, array.array, Space)


class Default(str):
    """An argument's default, where it matters whether the caller chose that value."""


def mode(modes: type[Mode], name: str, value: Any) -> Mode:
    if isinstance(value, enum.Enum):  # ours, or Gymnasium's AutoresetMode
        value = value.name.lower()
    return modes(choice(name, value, [mode.value for mode in modes]))


def is_list(value: Any) -> bool:
    """Whether it is a sequence and no text, such as a tuple or a config library's list."""
    if isinstance(value, (list, tuple)):  # spares most callers the slow check below
        return True
    return isinstance(value, Sequence) and not isinstance(value, _NO_LISTS)


def is_config(value: Any) -> bool:
    """Whether it only stands for a list or a dict, as OmegaConf's containers do."""
    return not isinstance(value, _NO_CONFIGS) and (is_list(value) or isinstance(value, Mapping))


def without_configs(value: Any) -> Any:
    """`value` with real lists and dicts in place of those that stand for them, at any depth."""
    if type(value) not in (list, tuple, dict) and not is_config(value):
        return value
    if isinstance(value, Mapping):
        return {key: without_configs(part) for key, part in value.items()}
    return (tuple if type(value) is tuple else list)(map(without_configs, value))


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


# These lie far above real use, and turn a slip into a prompt error.
MOST_ENVS = 1 << 20
MOST_WORKERS = 4096
MOST_BATCH_BYTES = 64 << 30
MOST_TAGS, LONGEST_TAG = 1000, 100


def count_within(name: str, value: Any, most: int, least: int = 1) -> int:
    if (count := require_int(name, value, least)) > most:
        raise ConfigError(f"{name}={count} is past vecenv's limit of {most:,}; lower it")
    return count


def is_tag(value: Any) -> bool:
    """Tags are shown in terminals, and become labels of metrics."""
    return isinstance(value, str) and 0 < len(value) <= LONGEST_TAG and value.isprintable()


def check_batch_size(num_envs: int, size_bytes: int) -> None:
    if size_bytes > MOST_BATCH_BYTES:
        raise ConfigError(
            f"one batch of {num_envs} envs would take {size_bytes / 2**30:,.0f} GiB, past vecenv's "
            f"limit of {MOST_BATCH_BYTES >> 30}; use fewer envs, or check the sizes of the spaces "
            "(a Discrete action has a mask with a flag for each value)",
            code=FailureCode.TOO_LARGE,
        )


def check_servers_limit(num_envs: int, size_bytes: int, most_bytes: float) -> None:
    if size_bytes > most_bytes:
        raise ConfigError(
            f"a batch of these {num_envs} envs takes {size_bytes / 2**20:.1f} MB, and the "
            f"server allows {most_bytes / 2**20:g} (--max-batch-mb); use fewer envs",
            code=FailureCode.TOO_LARGE,
        )
