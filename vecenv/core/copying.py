"""Gives each env its own copy of what the caller passes to many."""

from __future__ import annotations

import copy
import inspect
from typing import Any

import numpy as np


def own_copy(value: Any) -> Any:
    """A deep copy, but for the parts that are there to be shared, or that cannot be copied."""
    copies: dict[int, Any] = {}
    seen, parts = set(), [value]
    while parts:
        if id(part := parts.pop()) in seen:
            continue
        seen.add(id(part))
        if type(part) in (dict, list, tuple):
            parts += part.values() if type(part) is dict else part
            continue
        try:
            copies[id(part)] = part if _is_for_sharing(part) else copy.deepcopy(part, copies)
        except Exception:  # such as a lock, a queue or an open file
            copies[id(part)] = part
    return copy.deepcopy(value, copies)


def _is_for_sharing(part: Any) -> bool:
    if isinstance(part, np.ndarray):
        return not part.flags.writeable or isinstance(part, np.memmap)
    is_proxy = any(kind.__name__ == "BaseProxy" for kind in type(part).__mro__)
    return is_proxy or inspect.isroutine(part)
