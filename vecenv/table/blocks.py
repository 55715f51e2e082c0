"""Memory in which steppers write the caller's copy of a step, so that the caller copies nothing.

A *block* has the frames and the results of one step command, with the columns end to end. It is the
caller's until the last array over it has gone, and then serves another step.
"""

from __future__ import annotations

import functools
import mmap
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from vecenv.table.field import Field
from vecenv.table.layout import Layout, carve, size_bytes

SMALLEST_BYTES = 1 << 18  # less is copied more quickly than a block is lent
# A loop holds one batch while the next is written, and one with halves holds twice that. A caller
# who keeps more gets copies of its own making.
BLOCKS = NO_BLOCK = 4  # the blocks' numbers are those below it


def block_bytes(layout: Layout) -> int:
    """In whole pages, so that each block can be mapped by itself."""
    exact, page = size_bytes([*layout.frame, *layout.results], layout.num_rows), mmap.PAGESIZE
    return -(-exact // page) * page


class Block:
    """One block, in the layout for any number of rows."""

    def __init__(self, layout: Layout, memory: Any) -> None:
        self.memory = memory
        self._columns, self._split = [*layout.frame, *layout.results], len(layout.frame)
        # numpy makes this the base of every view, so its reference count tells of them all.
        self._bytes = np.frombuffer(memory, np.uint8)
        self._unlent = sys.getrefcount(self._bytes)
        self._shapes: dict[int, list[np.ndarray]] = {}
        self.fields = functools.lru_cache(2)(functools.partial(_fields, layout, memory))

    def is_lent(self) -> bool:
        own = len(self._shapes) * len(self._columns)
        return sys.getrefcount(self._bytes) > self._unlent + own

    def lend(self, count: int) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The frame and the results of a step of `count` rows.

        The results are copies, since callers keep lists of those, which would hold every block.
        """
        if (arrays := self._shapes.get(count)) is None:
            arrays = carve(self._columns, count, self._bytes)
            self._shapes = {count: arrays}
        frame, results = arrays[: self._split], arrays[self._split :]
        return list(map(np.ndarray.view, frame)), list(map(np.ndarray.copy, results))


def _fields(layout: Layout, memory: Any, count: int) -> tuple[list[Field], list[Field]]:
    """As `Block.lend`, for a stepper to write to."""
    fields = list(map(Field, carve([*layout.frame, *layout.results], count, memory)))
    return fields[: len(layout.frame)], fields[len(layout.frame) :]


class Blocks:
    """A runner's blocks, each of which gets its memory from `provide` when it is first needed.

    Attributes:
        reserved: Those that a step is writing to, or whose batch is yet to be made.
    """

    def __init__(self, layout: Layout, provide: Callable[[int], Any] | None = None) -> None:
        self.are_worthwhile = block_bytes(layout) >= SMALLEST_BYTES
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
