"""Gives each env its own copy of what the caller passes to many."""

from __future__ import annotations

import copy
import gc
import inspect
import random
from collections.abc import Iterator
from typing import Any

import numpy as np

# Copies of these would all give the same values.
_STREAMS = (np.random.Generator, np.random.RandomState, random.Random, Iterator)
_SHARING_PACKAGES = {"multiprocessing", "multiprocess", "ctypes", "_ctypes", "mmap"}
_PLAIN = (type(None), bool, int, float, str, bytes)


def own_copy(value: Any) -> Any:
    """A deep copy, but for the parts that are there to be shared, or that cannot be copied."""
    copies = {id(part): part for part in _shared_parts(value)}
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


def _shared_parts(value: Any) -> Iterator[Any]:
    seen, parts = set(), [value]
    while parts:
        if type(part := parts.pop()) in _PLAIN or id(part) in seen:
            continue
        seen.add(id(part))
        if _is_for_sharing(part):
            yield part
        else:
            parts += gc.get_referents(part)


def _is_for_sharing(part: Any) -> bool:
    kind = type(part)
    if kind in (dict, list, tuple):
        return False
    if issubclass(kind, np.ndarray):
        return not part.flags.writeable or _is_in_shared_memory(part)
    if issubclass(kind, (type, *_STREAMS)) or inspect.ismodule(part) or inspect.isroutine(part):
        return True
    if callable(getattr(kind, "is_shared", None)) and hasattr(kind, "share_memory_"):  # torch's
        return bool(part.is_shared())
    return any(base.__module__.partition(".")[0] in _SHARING_PACKAGES for base in kind.__mro__)


def _is_in_shared_memory(array: np.ndarray) -> bool:
    memory: Any = array
    while isinstance(memory, (np.ndarray, memoryview)):
        memory = memory.base if isinstance(memory, np.ndarray) else memory.obj
    return _is_for_sharing(memory)
