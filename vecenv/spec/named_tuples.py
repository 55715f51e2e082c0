"""Quick ways into and out of a named tuple. named_tuples.pyx is the compiled twin of this file."""

from __future__ import annotations

from typing import Any


def build(kind: Any, values: tuple[Any, ...]) -> Any:
    """`kind(*values)`, for a value of each of its fields."""
    return tuple.__new__(kind, values)


def values_of(named: tuple[Any, ...]) -> tuple[Any, ...]:
    """Something that compiled code unpacks as quickly as a plain tuple."""
    return named
