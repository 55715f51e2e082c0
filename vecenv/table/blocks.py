"""Memory in which steppers write the caller's copy of a step, so that the caller copies nothing.

A *block* has the frames, the results and the last frames of one step command, with the columns end
to end. It is the caller's until the last array over it has gone, and then serves another step.
"""

from __future__ import annotations

import functools
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from vecenv.supervisor.interrupts import Hold
from vecenv.table.field import Field
from vecenv.table.layout import Column, Frame, Layout, carve, size_bytes

SMALLEST_BYTES = 1 << 18  # less is copied more quickly than a block is lent
# A loop holds one batch while the next is written, and one with halves holds twice that. A caller
# who keeps more gets copies of its own making.
BLOCKS = NO_BLOCK = 4  # the blocks' numbers are those below it

# Those of open runners, by the id of the array that is the base of all that they lend.
_lenders: weakref.WeakValueDictionary[int, Block] = weakref.WeakValueDictionary()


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
        self._unlent, self.base_id = sys.getrefcount(self._bytes), id(self._bytes)
        self._shapes: dict[int, tuple[Frame, list[np.ndarray], Frame]] = {}
        self.fields = functools.lru_cache(2)(functools.partial(_fields, layout, memory))
        self._unpin: Callable[[], None] | None = None
        self._front_bytes = self._all_bytes = 0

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
            self._all_bytes = size_bytes(self._columns, count)
            self._front_bytes = self._all_bytes - size_bytes(self._layout.frame, count)
        frame, results, final = self._shapes[count]
        last_frames = list(map(np.ndarray.view, final)) if has_ends else None
        return list(map(np.ndarray.view, frame)), list(map(np.ndarray.copy, results)), last_frames

    def front(self, results: list[np.ndarray]) -> np.ndarray:
        """The bytes of the lent frames, and of `results`, which the caller may have edited."""
        ((_, own, _),) = self._shapes.values()
        for target, array in zip(own, results, strict=False):
            target[...] = array
        return self._bytes[: self._front_bytes]

    def back(self) -> np.ndarray:
        """The bytes of the lent last frames."""
        return self._bytes[self._front_bytes : self._all_bytes]

    def pin(self, pin: Callable[[np.ndarray], Callable[[], None]]) -> None:
        """Call `pin` on its memory, unless that is pinned. It gives what undoes it."""
        if self._unpin is None:
            with Hold():
                self._unpin = pin(self._bytes)

    def unpin(self) -> None:
        undo, self._unpin = self._unpin, None
        if undo is not None:
            undo()


def lender_of(array: Any) -> Block | None:
    """The block that has lent this array, if one has and its runner is open."""
    return _lenders.get(id(array.base)) if type(array) is np.ndarray else None


def unpin_all() -> None:
    """Before a fork, after which an address may mean other pages than those that were pinned."""
    for block in list(_lenders.values()):
        block.unpin()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=unpin_all)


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
        self._provide = provide or (lambda _: _whole_pages(block_bytes(layout)))

    def __getitem__(self, number: int) -> Block:
        if (block := self.made.get(number)) is None:
            block = self.made[number] = Block(self._layout, self._provide(number))
            _lenders[block.base_id] = block
        return block

    def reserve(self) -> int:
        """The number of a free block, or `NO_BLOCK`."""
        for number in range(BLOCKS):
            if number not in self.reserved and not self[number].is_lent():
                self.reserved.add(number)
                return number
        return NO_BLOCK

    def close(self) -> None:
        """Batches may outlive this, and then take their memory along, so none may stay pinned."""
        for block in self.made.values():
            _lenders.pop(block.base_id, None)
            block.unpin()


def _whole_pages(size: int) -> Any:
    """Memory that shares no page with other memory, which pinning would take in too."""
    spare = np.empty(size + mmap.PAGESIZE, np.uint8)
    return spare[-spare.ctypes.data % mmap.PAGESIZE :][:size].data
