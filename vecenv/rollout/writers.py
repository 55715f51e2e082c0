"""Writes rows to a rollout's columns, which are (steps, envs, ...) arrays or tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from vecenv.rollout.recycler import Recycler
from vecenv.spec.arrays import is_tensor, joined, like, namespace, put_rows
from vecenv.spec.nested import to_array
from vecenv.table.field import is_run, put_away

# A step, or one for each row; and the envs of the rows.
At = tuple[Any, np.ndarray]

# Starting a copy on a GPU takes as long as copying megabytes, while a CPU wants its rows cached.
_MOST_WAITING_BYTES = {"cpu": 1 << 20, "other": 1 << 27}


class ArrayWriter:
    def __init__(self, memory: Recycler) -> None:
        self._memory = memory
        memory.begin()

    def column(self, lead: tuple[int, int], rows: Any) -> Any:
        """For rows like these. It has any contents."""
        return self._memory.take((*lead, *rows.shape[1:]), rows.dtype)

    def put(self, columns: list[Any], at: At, arrays: list[Any]) -> None:
        put_away(columns, at, arrays)

    def finish(self) -> None:
        """Call it before the columns are read."""


class TensorWriter(ArrayWriter):
    """It lets rows wait, and writes many steps at once. So nobody may edit what it is given."""

    def __init__(self, memory: Recycler, device: Any) -> None:
        super().__init__(memory)
        self._is_on_cpu = device.type == "cpu"
        self._most_bytes = _MOST_WAITING_BYTES["cpu" if self._is_on_cpu else "other"]
        self._waiting: dict[int, _Waiting] = {}  # by the id of the list of columns

    def column(self, lead: tuple[int, int], rows: Any) -> Any:
        if not is_tensor(rows):
            return super().column(lead, rows)
        if self._is_on_cpu:  # a GPU's allocator recycles by itself
            return namespace(rows).from_numpy(super().column(lead, to_array(rows[:0])))
        return rows.new_empty((*lead, *rows.shape[1:]))

    def put(self, columns: list[Any], at: At, arrays: list[Any]) -> None:
        if (waiting := self._waiting.get(id(columns))) is None:
            waiting = self._waiting[id(columns)] = _Waiting(columns)
        if waiting.add(at, arrays) >= self._most_bytes:
            waiting.write()

    def finish(self) -> None:
        for waiting in self._waiting.values():
            waiting.write()


class _Waiting:
    def __init__(self, columns: list[Any]) -> None:
        self._columns, self._count = columns, columns[0].shape[1]
        self._flat = [
            column.reshape(len(column) * self._count, *column.shape[2:]) for column in columns
        ]
        self._row_bytes = sum(column[0, :1].nbytes for column in columns)
        self._places: list[np.ndarray] = []
        self._arrays: list[Sequence[Any]] = []
        self._rows = 0

    def add(self, at: At, arrays: Sequence[Any]) -> int:
        """Gives the bytes that wait."""
        self._places.append(at[1] + at[0] * self._count)
        self._arrays.append(arrays)
        self._rows += len(at[1])
        return self._rows * self._row_bytes

    def write(self) -> None:
        if not self._rows:
            return
        places, by_column = np.concatenate(self._places), zip(*self._arrays, strict=True)
        self._places, self._arrays, self._rows = [], [], 0
        if is_run(places):
            for column, parts in zip(self._flat, by_column, strict=True):
                namespace(column).concatenate(parts, out=column[places[0] : places[-1] + 1])
            return
        sent = like(places, next(filter(is_tensor, self._flat), places))
        for column, parts in zip(self._flat, by_column, strict=True):
            rows = parts[0] if len(parts) == 1 else joined(parts)
            put_rows(column, sent if is_tensor(column) else places, rows)
