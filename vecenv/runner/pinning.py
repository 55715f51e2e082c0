"""Hands large arrays to the caller without copying them, and keeps their rows from reuse."""

from __future__ import annotations

import os
import weakref

import numpy as np

from vecenv.core.buffers import SLOTS_PER_ENV, WORKING_SLOTS

_ledgers: weakref.WeakSet[PinnedSlots] = weakref.WeakSet()


class PinnedSlots:
    """A side is on loan while the caller holds any array, or view of one, that lives there."""

    def __init__(self) -> None:
        self._open: list[tuple[int, weakref.ref[np.ndarray]]] = []
        self._pinned_by_fork = 0
        _ledgers.add(self)

    def sides(self) -> int:
        """The sides on loan, as bits."""
        bits = self._pinned_by_fork
        if self._open:
            self._open = [loan for loan in self._open if loan[1]() is not None]
            for side, _ in self._open:
                bits |= 1 << side
        return bits

    def can_lend(self, side: int) -> bool:
        """False once the caller keeps so many batches that stepping would run out of sides."""
        return (self.sides() | 1 << side).bit_count() <= SLOTS_PER_ENV - WORKING_SLOTS

    def lend(self, rows: memoryview, side: int) -> np.ndarray:
        # numpy makes every view refer to the last array in its chain of bases. The memoryview ends
        # that chain here, so this array lives exactly as long as anything that shows its memory.
        lent = np.asarray(rows)
        self._open.append((side, weakref.ref(lent)))
        return lent


def _before_fork() -> None:
    """A child shares the memory of the arrays that it inherits, and we cannot see it drop them."""
    for loans in _ledgers:
        loans._pinned_by_fork = loans.sides()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
