"""Keeps the observations and states of an engine on a GPU there, in the caller's process.

The table then has only a *ticket* for each: which of its row's latest few it is, or 0 for zeros. So
they are hidden and kept by the same rules as any number, and never need to visit the CPU.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from vecenv.spec.arrays import cast, is_tensor, like, namespace, put_rows, rows_at, to_tensor
from vecenv.spec.nested import to_array
from vecenv.table import cuda
from vecenv.table.layout import Column, Frame, Layout

# A frame is wanted until the next is handed over. A step that fails, and the resets that follow it,
# write four more at most.
_DEPTH = 5


class ShelfColumn:
    """Stands in for one of the arrays that an engine writes to.

    Attributes:
        tickets: What the engine shows the table.
        values: By ticket and row. An array at first, and a tensor once a device has been chosen.
    """

    def __init__(self, column: Column, tickets: Column, rows: int) -> None:
        self.shape, self.dtype = (rows, *column.shape), column.dtype
        self.tickets = np.zeros((rows, *tickets.shape), tickets.dtype)
        self.values: Any = np.zeros((_DEPTH + 1, *self.shape), column.dtype)
        self._latest, self._everyone = np.zeros(rows, tickets.dtype), np.arange(rows)

    @property
    def _device_kind(self) -> int:
        return int(self.values.__dlpack_device__()[0])

    def adopt(self, array: Any) -> Any:
        """Another library's array as one of the kind of `values`, if possible without a copy."""
        if is_tensor(self.values) and array.__dlpack_device__()[0] == self._device_kind:
            return namespace(self.values).from_dlpack(array)
        return to_array(array)  # torch may have been built without the engine's kind of device

    def __setitem__(self, rows: Any, value: Any) -> None:
        values = self.values
        self._latest[rows] = latest = self._latest[rows] % _DEPTH + 1
        self.tickets.T[..., rows] = latest
        cells = like(latest.astype(np.int64) * len(self._everyone) + self._everyone[rows], values)
        put_rows(
            values.reshape(len(values) * self.shape[0], *self.shape[1:]), cells, like(value, values)
        )
        if is_tensor(values) and cuda.copies_later(values.device):
            cuda.mark(values.device)()  # whoever has lent `value` may use its memory again at once

    def redeem(self, tickets: np.ndarray, rows: np.ndarray) -> Any:
        values, size = self.values, math.prod(tickets.shape[1:])
        items = like(rows, values)[:, None] * size + like(np.arange(size), values)
        cells = (
            cast(like(tickets, values), "int64").reshape(items.shape) * self.tickets.size + items
        )
        by_item = values.reshape(len(values) * self.tickets.size, *self.shape[tickets.ndim :])
        return rows_at(by_item, cells.reshape(-1)).reshape(len(rows), *self.shape[1:])


class Shelf:
    """The shelved columns of a layout, by their places in a frame.

    Attributes:
        gives_tensors: Otherwise `redeem` gives arrays, wherever the values are.
    """

    def __init__(self, layout: Layout) -> None:
        self.columns = {
            place: ShelfColumn(layout.shown[place], layout.frame[place], layout.num_rows)
            for place in layout.shelved_places
        }
        self.gives_tensors = False

    def move_to(self, device: Any) -> None:
        with sys.modules["torch"].inference_mode(False):  # or they could be written only in it
            for column in self.columns.values():
                column.values = to_tensor(column.values, device)

    def redeem(self, frame: Frame, rows: np.ndarray) -> None:
        """Put values in place of the tickets of these rows."""
        for place, column in self.columns.items():
            values = column.redeem(frame[place], rows)
            frame[place] = values if self.gives_tensors else to_array(values)
