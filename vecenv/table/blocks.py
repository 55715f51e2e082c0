"""Memory in which steppers write the caller's copy of a step, so that the caller copies nothing.

A *block* has the frames, the results and the last frames of one step command, with the columns end
to end. It is the caller's until the last array over it has gone, and then serves another step.
"""

from __future__ import annotations

import functools
import mmap
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from vecenv.table.field import Field
from vecenv.table.layout import Column, Frame, Layout, carve, size_bytes

SMALLEST_BYTES = 1 << 18  # less is copied more quickly than a block is lent
# A loop holds one batch while the next is written, and one with halves holds twice that. A caller
# who keeps more gets copies of its own making.
BLOCKS = NO_BLOCK = 4  # the blocks' numbers are those below it


def _columns(layout: Layout) -> list[Column]:
    return [*layout.frame, *layout.results, *layout.frame]


def _sections(layout: Layout, columns: list[Any]) -> tuple[list[Any], list[Any], list[Any]]:
    size = len(layout.frame)
    return columns[:size], columns[size:-size], columns[-size:]


def block_bytes(layout: Layout) -> int:
    """In whole pages, so that each block can be mapped by itself."""
    return -(-size_bytes(_columns(layout), layout.num_rows) // mmap.PAGESIZE) * mmap.PAGESIZE


class Block:
    """One block, in the layout for any number of rows."""

    def __init__(self, layout: Layout, memory: Any) -> None:
        self.memory = memory
        self._layout, self._columns = layout, _columns(layout)
        # numpy makes this the base of every view, so its reference count tells of them all.
        self._bytes = np.frombuffer(memory, np.uint8)
        self._unlent = sys.getrefcount(self._bytes)
        self._shapes: dict[int, tuple[Frame, list[np.ndarray], Frame]] = {}
        self.fields = functools.lru_cache(2)(functools.partial(_fields, layout, memory))

    def is_lent(self) -> bool:
        own = len(self._shapes) * len(self._columns)
        return sys.getrefcount(self._bytes) > self._unlent + own

    def lend(self, count: int, has_ends: bool) -> tuple[Frame, list[np.ndarray], Frame | None]:
        """The sections for a step of `count` rows. Only the ended rows' last frames are its own.

        The results are copies, since callers keep lists of those, which would hold every block.
        """
        if count not in self._shapes:
            arrays = carve(self._columns, count, self._bytes)
            self._shapes = {count: _sections(self._layout, arrays)}
        frame, results, final = self._shapes[count]
        last_frames = list(map(np.ndarray.view, final)) if has_ends else None
        return list(map(np.ndarray.view, frame)), list(map(np.ndarray.copy, results)), last_frames


def _fields(layout: Layout, memory: Any, count: int) -> tuple[list[Field], ...]:
    """As `Block.lend`, for a stepper to write to."""
    return _sections(layout, list(map(Field, carve(_columns(layout), count, memory))))


class Blocks:
    """A runner's blocks, each of which gets its memory from `provide` when it is first needed.

    Attributes:
        reserved: Those that a step is writing to, or whose batch is yet to be made.
    """

    def __init__(self, layout: Layout, provide: Callable[[int], Any] | None = None) -> None:
        self.are_worthwhile = layout.row_bytes * layout.num_rows >= SMALLEST_BYTES
        self.reserved: set[int] = set()
        self.made: dict[int, Block] = {}
        self._layout = layout
        self._provide = provide or (lambda _: np.empty(block_bytes(layout), np.uint8).data)

    def __getitem__(self, number: int) -> Block:
        if (block := self.made.get(number)) is None:
            block = self.made[number] = Block(self._layout, self._provide(number))
        return block

    def reserve(self) -> int:
        """The number of a free block, or `NO_BLOCK`."""
        for number in range(BLOCKS):
            if number not in self.reserved and not self[number].is_lent():
                self.reserved.add(number)
                return number
        return NO_BLOCK
