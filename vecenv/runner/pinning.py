"""Keeps a slot from reuse while the caller holds an array that was lent from it."""

from __future__ import annotations

import os
import weakref

import numpy as np

from vecenv.core.layout import SLOTS_PER_ENV, WORKING_SLOTS

_instances: weakref.WeakSet[PinnedSlots] = weakref.WeakSet()


class PinnedSlots:
    """A slot is pinned while any lent array, or any view of one, lives there."""

    def __init__(self) -> None:
        self._lent: list[tuple[int, weakref.ref[np.ndarray]]] = []
        self.pinned_by_fork = 0
        _instances.add(self)

    def bits(self) -> int:
        """A bit for each pinned slot."""
        bits, held = self.pinned_by_fork, []
        for loan in self._lent:
            if loan[1]() is not None:
                held.append(loan)
                bits |= loan[0]
        self._lent = held
        return bits

    def can_pin(self, slot: int) -> bool:
        """False once the caller keeps so many batches that stepping would run out of slots."""
        return (self.bits() | 1 << slot).bit_count() <= SLOTS_PER_ENV - WORKING_SLOTS

    def pin(self, slot: int, lent: np.ndarray) -> None:
        self._lent.append((1 << slot, weakref.ref(lent)))


def _before_fork() -> None:
    """Pin what is lent for good, since we cannot see a child drop the arrays that it inherits."""
    for pins in _instances:
        pins.pinned_by_fork = pins.bits()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
