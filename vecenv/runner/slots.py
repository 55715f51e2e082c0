# cython: wraparound=False
"""Tracks which slot shows each env, chooses the slot for its next frame, and hands frames out."""

from __future__ import annotations

import sys

import numpy as np

from vecenv.core.buffers import Buffers, copy_frame
from vecenv.core.field import Field, is_run, take_rows
from vecenv.core.layout import SLOTS_PER_ENV, Frame
from vecenv.runner.pinning import PinnedSlots

# Below this, copying costs less than keeping track of a loan.
_LEAST_LOAN_BYTES = 1 << 15


class SlotTable:
    """The caller's use of the slots.

    Attributes:
        shown: One row: per env, the slot that the caller saw last.
    """

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self.shown = Field(np.zeros((1, buffers.num_envs), np.int64))
        self._shown = self.shown.longs_at(0)
        self._pins = PinnedSlots()
        self._counter = Field(np.zeros((1, SLOTS_PER_ENV), np.int64))
        layout, places = buffers.layout, range(len(buffers.frames))
        # Not masks or flags: actions are checked against those, so the caller may not edit them.
        lendable = [*places[layout.state], *[i for g in layout.groups for i in places[g.obs]]]
        self._least_envs_to_lend = [sys.maxsize] * len(places)
        for place in lendable:
            if size := buffers.frames[place].array[0].nbytes:
                self._least_envs_to_lend[place] = -(-_LEAST_LOAN_BYTES // size)
        self._fewest_to_lend = min(self._least_envs_to_lend)

    def _shown_row(self, env: int) -> int:
        return self._buffers.row_of(env, self.shown.integer(0, env))

    def choose_targets(self, envs: tuple[int, ...]) -> None:
        """Choose for each env's next frame a slot that is neither shown nor pinned.

        If possible all get the same slot, so that their rows are consecutive and can be lent.
        """
        self._counter.fill(0, 0)
        showing, pinned = self._counter.longs_at(0), self._pins.bits()
        for env in envs:
            showing[self.shown.integer(0, env)] += 1
        best = second = -1
        for slot in range(SLOTS_PER_ENV):
            if pinned >> slot & 1:
                continue
            if best < 0 or showing[slot] < showing[best]:
                best, second = slot, best
            elif second < 0 or showing[slot] < showing[second]:
                second = slot
        for env in envs:
            self._buffers.target_slots[env] = second if self._shown[env] == best else best

    def show_target(self, env: int) -> None:
        self._shown[env] = self._buffers.target_slots[env]

    def show_fault(self, env: int, show_next_episode: bool) -> None:
        """Write the row of an episode that a fault has cut short, from its last good frame."""
        buffers, last = self._buffers, self._shown_row(env)
        buffers.keep_as_final(env, last)
        buffers.clear_results(env)
        buffers.done.fill(env, True)
        buffers.truncated.copy_row(env, buffers.in_episode, last)
        if show_next_episode:
            self.show_target(env)
            return
        taken = self._pins.bits() | 1 << self._shown[env] | 1 << buffers.target_slots[env]
        spare = 0
        while taken >> spare & 1:
            spare += 1
        copy_frame(buffers.frames, buffers.row_of(env, spare), buffers.frames, last)
        buffers.clear_acting(buffers.row_of(env, spare))
        self._shown[env] = spare

    def _shown_rows(self, envs: tuple[int, ...]) -> tuple[int, ...]:
        return tuple([self._shown_row(env) for env in envs])

    def copy_frames(self, envs: tuple[int, ...]) -> Frame:
        return take_rows(self._buffers.frames, self._shown_rows(envs))

    def borrow_frames(self, envs: tuple[int, ...]) -> Frame:
        """What the envs show, in arrays that hold only until their next step."""
        return borrow_rows(self._buffers.frames, self._shown_rows(envs))

    def own_frames(self, envs: tuple[int, ...]) -> Frame:
        """What the envs show, in arrays that will never change. Large ones pin their slot."""
        fields, first = self._buffers.frames, self._first_of_run(envs)
        if first < 0:
            return take_rows(fields, self._shown_rows(envs))
        slot, frame = self._shown[envs[0]], []
        may_lend = len(envs) >= self._fewest_to_lend and self._pins.can_pin(slot)
        for place in range(len(fields)):
            if may_lend and len(envs) >= self._least_envs_to_lend[place]:
                frame.append(fields[place].lend(first, len(envs)))
                self._pins.pin(slot, frame[place])
            else:
                frame.append(fields[place].copy_of(first, len(envs)))
        return frame

    def _first_of_run(self, envs: tuple[int, ...]) -> int:
        """The first of the rows that the envs show, if those are consecutive; else -1."""
        if not envs:
            return -1
        first, start = self._shown_row(envs[0]), envs[0]
        for place in range(len(envs)):
            env = envs[place]
            if env != start + place or self.shown.integer(0, env) != self._shown[start]:
                return -1
        return first


def borrow_rows(fields: list[Field], rows: tuple[int, ...]) -> list[np.ndarray]:
    """Views where the rows are consecutive, and otherwise copies."""
    if is_run(rows):
        return [field.lend(rows[0], len(rows)) for field in fields]
    return take_rows(fields, rows)
