"""Reads and writes single rows of an array. field.pyx is the compiled twin of this file.

These are the core's primitives: they move numbers and hold no rule.
"""

from __future__ import annotations

from collections.abc import Sequence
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

    def has_nan(self, row: int, item: int) -> bool:
        return bool(np.isnan(self.array[row, item]).any())

    def item(self, row: int, item: int) -> np.ndarray:
        """A new array."""
        return self.array[row, item, ...].copy()

    def row(self, row: int) -> np.ndarray:
        """A new array."""
        return self.array[row, ...].copy()

    def row_bytes(self, row: int) -> bytes:
        return self._bytes[row].tobytes()

    def copy_into(self, row: int, target: bytearray, offset: int) -> int:
        """Gives the offset after the row. `target` is doubled if it has no room."""
        data = self.row_bytes(row)
        if (end := offset + len(data)) > len(target):
            target += bytes(end)
        target[offset:end] = data
        return end

    def digest(self, row: int, earlier: int) -> int:
        """64 bits that depend on `earlier` and on every byte of the row. Files hold these."""
        data = self.row_bytes(row)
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

    def clear_item(self, row: int, item: int) -> None:
        self.array[row, item] = 0

    def copy_row(self, row: int, source: Field, source_row: int) -> None:
        """The rows need only have equal sizes."""
        self._flat[row] = source._flat[source_row]

    def copy_rows(self, row: int, source: Field, source_row: int, count: int) -> None:
        self._flat[row : row + count] = source._flat[source_row : source_row + count]

    def lend(self, first: int, count: int) -> np.ndarray:
        """Some rows, not copied, in an array that lives as long as any view of it does."""
        # numpy makes every view refer to the last array in its chain of bases. A base that is no
        # array ends that chain.
        return np.asarray(self.array[first : first + count].data)

    def lend_item(self, row: int, item: int) -> np.ndarray:
        """A view of one item."""
        return self.array[row, item, ...]


def _put(target: np.ndarray, value: Any) -> bool:
    plain = type(value) is np.ndarray and value.dtype == target.dtype
    if plain and value.shape == target.shape:
        target[...] = value
        return True
    return False


def take_rows(fields: list[Field], rows: tuple[int, ...]) -> list[np.ndarray]:
    """For each field, a new array that holds these rows."""
    places = np.array(rows, np.intp)
    return [field.array.take(places, axis=0) for field in fields]


def is_run(rows: Sequence[int]) -> bool:
    """Whether there are any rows, and each is one more than the last."""
    return bool(rows) and rows == tuple(range(rows[0], rows[0] + len(rows)))
