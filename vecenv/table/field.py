"""Reads and writes single rows of an array. field.pyx is the compiled twin of this file.

These are the core's primitives: they move numbers and hold no rule.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np


class Field:
    """A C-contiguous, writable array of numbers with a row per env or per slot.

    An *item* is one entry along a row's first axis, usually one agent's. The `..._at` methods give
    a row as a flat sequence, which is a C pointer when compiled: keep the field while you use it.
    """

    def __init__(self, array: np.ndarray) -> None:
        if not (array.ndim and array.flags.carray and array.dtype.kind in "biuf"):
            raise ValueError("a field needs a writable C-contiguous array of numbers")
        self.array = array
        self._flat = array.reshape(len(array), array[:1].size)
        self._bytes = self._flat.view(np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        return Field, (self.array,)

    def bytes_at(self, row: int) -> Any:
        return self._bytes[row].data

    def floats_at(self, row: int) -> Any:
        return self._flat[row].data

    doubles_at = longs_at = floats_at

    def integer(self, row: int, place: int) -> int:
        """The number at `place` in the flattened row."""
        return int(self._flat.item(row, place))

    def is_blank(self, item: int) -> bool:
        """Here and in `fill_items`, items are numbered through all rows."""
        return not self.array[divmod(item, self.array.shape[1])].any()

    def item(self, row: int, item: int) -> np.ndarray:
        """A new array."""
        return self.array[row, item, ...].copy()

    def row(self, row: int) -> np.ndarray:
        """A new array."""
        return self.array[row, ...].copy()

    def copy_into(self, row: int, target: bytearray, offset: int) -> int:
        """Gives the offset after the row. `target` is doubled if it has no room."""
        data = self._bytes[row].tobytes()
        if (end := offset + len(data)) > len(target):
            target += bytes(end)
        target[offset:end] = data
        return end

    def digest(self, row: int, earlier: int) -> int:
        """64 bits that depend on `earlier` and on every byte of the row. Files hold these."""
        data = self._bytes[row].tobytes()
        words = np.frombuffer(data + bytes(-len(data) % 8), "<u8")
        # SplitMix64 of each word, at its own place in the sequence.
        places = np.arange(1, len(words) + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        mixed = words + places + np.uint64(earlier)
        mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        return (earlier + int((mixed ^ mixed >> np.uint64(31)).sum())) % 2**64

    def put(self, row: int, value: Any) -> bool:
        """Write a row, if `value` plainly has its shape and loses nothing.

        `False` only means that the caller must convert the value. The row may be partly written.
        """
        return _put(self.array[row, ...], value)

    def put_item(self, row: int, item: int, value: Any) -> bool:
        """As `put`, for one item."""
        return _put(self.array[row, item, ...], value)

    def put_rows(self, values: np.ndarray) -> bool:
        """As `put`, for the first `len(values)` rows."""
        return _put(self.array[: len(values)], values)

    def fill(self, row: int, byte: int) -> None:
        self._bytes[row] = byte

    def clear_rows(self, row: int, count: int) -> None:
        self._bytes[row : row + count] = 0

    def clear_item(self, row: int, item: int) -> None:
        self.array[row, item] = 0

    def fill_items(self, items: np.ndarray, count: int, value: Any) -> None:
        """Write one item's worth, or zeros for `None`, to the first `count` of these items."""
        every = self.array.reshape(math.prod(self.array.shape[:2]), *self.array.shape[2:])
        every[items[:count]] = 0 if value is None else value

    def copy_row(self, row: int, source: Field, source_row: int) -> None:
        """The rows need only have equal sizes."""
        self._flat[row] = source._flat[source_row]

    def copy_rows(self, row: int, source: Field, source_row: int, count: int) -> None:
        self._flat[row : row + count] = source._flat[source_row : source_row + count]

    def lend_item(self, row: int, item: int) -> np.ndarray:
        """A view of one item."""
        return self.array[row, item, ...]


def _put(target: np.ndarray, value: Any) -> bool:
    plain = type(value) is np.ndarray and value.dtype == target.dtype
    if plain and value.shape == target.shape:
        target[...] = value
        return True
    return False


class Flat:
    """Gives a whole C-contiguous array as a flat sequence of bytes, int64, float32 or float64.

    That is an unchecked C pointer when compiled: keep the array while you use it.
    """

    @staticmethod
    def u8(array: np.ndarray) -> Any:
        return array.reshape(-1).view(np.uint8).data

    @staticmethod
    def i64(array: np.ndarray) -> Any:
        return array.reshape(-1).data

    f32 = f64 = i64


def new_longs(count: int) -> np.ndarray:
    return np.empty(count, np.int64)


def take_rows(fields: list[Field], rows: np.ndarray) -> list[np.ndarray]:
    """For each field, a new array that holds these rows."""
    return [field.array.take(rows, axis=0) for field in fields]


def copy_rows(
    targets: list[Field], places: np.ndarray, sources: list[Field], rows: np.ndarray
) -> None:
    """For each pair of fields, `target[places] = source[rows]`."""
    for target, source in zip(targets, sources, strict=True):
        target.array[places] = source.array[rows]


def copy_run(targets: list[Field], place: int, sources: list[Field], row: int, count: int) -> None:
    """As `copy_rows`, for `count` consecutive places and rows."""
    for target, source in zip(targets, sources, strict=True):
        target.copy_rows(place, source, row, count)


def put_away(columns: list[np.ndarray], at: tuple[Any, Any], arrays: list[np.ndarray]) -> None:
    """For each pair, `column[at] = array`. `at` is a step, or one for each row, and the envs.

    Compiled, a long copy goes past the cache, and so leaves there what the next step needs.
    """
    for column, array in zip(columns, arrays, strict=True):
        column[at] = array


def find_runs(rows: np.ndarray) -> np.ndarray:
    """The place at which each run of consecutive rows begins, and then the number of rows."""
    return np.append(np.flatnonzero(np.diff(rows, prepend=rows[:1]) != 1), len(rows))


def is_run(rows: np.ndarray) -> bool:
    """Whether there are any rows, and each is one more than the last."""
    return len(rows) > 0 and bool((np.diff(rows) == 1).all())


def build(kind: Any, values: tuple[Any, ...]) -> Any:
    """A named tuple, more quickly than by `kind(*values)`."""
    return tuple.__new__(kind, values)


def values_of(named: tuple[Any, ...]) -> tuple[Any, ...]:
    """Something that compiled code unpacks as quickly as a plain tuple."""
    return named


def digest_rows(fields: list[Field], rows: np.ndarray, totals: np.ndarray) -> None:
    """Take each of the int64 `totals` through `Field.digest` of its row in every field."""
    unsigned = totals.view(np.uint64)
    for field in fields:
        unsigned[:] = list(map(field.digest, rows.tolist(), unsigned.tolist()))
