"""Gives each env its own copy of what the caller passes to many."""

from __future__ import annotations

import copy
import gc
import inspect
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from vecenv.errors import ConfigError
from vecenv.values.sharing import is_ctype, is_shared, is_tensor, owners

_PLAIN = (type(None), bool, int, float, str, bytes)


def own_copy(value: Any) -> Any:
    """A deep copy, but for the parts that are there to be shared, or that cannot be copied.

    Random generators stay too, since `worker/streams.py` has given the env its own.
    """
    copies = _parts(value, _needs_no_copy)
    seen, parts = set(), [value]
    while parts:
        if type(part := parts.pop()) in _PLAIN or id(part) in seen:
            continue
        seen.add(id(part))
        if type(part) in (dict, list, tuple):
            parts += part.values() if type(part) is dict else part
            continue
        known = len(copies)
        try:
            copy.deepcopy(part, copies)
        except Exception:  # it holds something like a lock, a queue or an open file
            while len(copies) > known:  # these may be half built
                copies.popitem()
            copies[id(part)] = part
    return copy.deepcopy(value, copies)


def kept_copy(value: Any) -> Any:
    """A copy that the caller's later edits cannot reach, but for what is there to be shared."""
    try:
        return copy.deepcopy(value, _parts(value, _is_one_for_all))
    except Exception as error:
        raise ConfigError(f"each env needs its own copy of {value!r}, but: {error}") from error


def copier(value: Any) -> Callable[[], Any]:
    """For a value that is copied at every reset: its shared parts are looked for only once."""
    kept = _parts(value, lambda part: _is_one_for_all(part) or is_generator(part))
    return lambda: copy.deepcopy(value, kept.copy())


def holds_shared(value: Any) -> bool:
    return any(map(is_shared, _parts(value, is_shared).values()))


def is_generator(value: Any) -> bool:
    """Whether it is a random generator whose copies would all give the same numbers."""
    kind = type(value)
    if issubclass(kind, (np.random.Generator, np.random.RandomState, np.random.BitGenerator)):
        return True
    if issubclass(kind, random.Random):
        return not issubclass(kind, random.SystemRandom)
    return kind.__name__ == "Generator" and kind.__module__ in ("torch", "torch._C")


def _parts(value: Any, is_wanted: Callable[[Any], bool]) -> dict[int, Any]:
    """The wanted parts and the code in `value`, as a memo with which `deepcopy` leaves them."""
    found, seen, parts = {}, set(), [value]
    while parts:
        if (kind := type(part := parts.pop())) in _PLAIN or id(part) in seen:
            continue
        seen.add(id(part))
        if kind not in (dict, list, tuple) and (_is_code(part) or is_wanted(part)):
            found[id(part)] = part
        else:
            parts += gc.get_referents(part)
    return found


def _is_code(part: Any) -> bool:
    return issubclass(type(part), type) or inspect.ismodule(part) or inspect.isroutine(part)


def _is_one_for_all(part: Any) -> bool:
    return issubclass(type(part), Iterator) or is_shared(part)


def _needs_no_copy(part: Any) -> bool:
    if _is_one_for_all(part) or is_generator(part) or isinstance(part, random.Random):
        return True
    if isinstance(part, np.ndarray) and not part.flags.writeable:
        return True
    # What ctypes points to is unknown, and copies on a GPU would soon fill it.
    return is_ctype(owners(part)[-1]) or (is_tensor(part) and part.is_cuda)
