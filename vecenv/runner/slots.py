# cython: wraparound=False
"""Tracks which slot shows each env, chooses the slot for its next frame, and hands frames out."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.table.buffers import Buffers, copy_frame
from vecenv.table.field import Field, is_run, take_rows
from vecenv.table.layout import ACTING, SLOTS_PER_ENV, Frame


class SlotTable:
    """The caller's use of the slots.

    Attributes:
        shown: One row: per env, the slot that the caller saw last.
    """

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self.shown = Field(np.zeros((1, buffers.num_envs), np.int64))
        self._shown = self.shown.longs_at(0)
        self._counter = Field(np.zeros((1, SLOTS_PER_ENV), np.int64))
        masks = [place for group in buffers.layout.groups for place in group.masks]
        self._mask_places = [ACTING, *[place for place in masks if place is not None]]
        self._mask_fields = [buffers.frames[place] for place in self._mask_places]

    def _shown_row(self, env: int) -> int:
        return self._buffers.row_of(env, self.shown.integer(0, env))

    def choose_targets(self, envs: tuple[int, ...]) -> None:
        """Choose for each env's next frame a slot that it does not show.

        If possible all get the same slot, so that their rows can be copied at once.
        """
        self._counter.fill(0, 0)
        showing = self._counter.longs_at(0)
        for env in envs:
            showing[self.shown.integer(0, env)] += 1
        best = second = -1
        for slot in range(SLOTS_PER_ENV):
            if best < 0 or showing[slot] < showing[best]:
                best, second = slot, best
            elif second < 0 or showing[slot] < showing[second]:
                second = slot
        for env in envs:
            self._buffers.target_slots[env] = second if self._shown[env] == best else best

    def show_target(self, env: int) -> None:
        self._shown[env] = self._buffers.target_slots[env]

    def cut_episode(self, env: int) -> None:
        """Write the results of an episode that a fault has cut short, from its last good frame."""
        buffers, last = self._buffers, self._shown_row(env)
        buffers.keep_as_final(env, last)
        buffers.clear_results(env)
        buffers.done.fill(env, True)
        buffers.truncated.copy_row(env, buffers.in_episode, last)

    def show_final(self, env: int) -> None:
        """Show the ended episode's last frame, and leave the next one's first in the target."""
        buffers, spare = self._buffers, 0
        while spare == self._shown[env] or spare == buffers.target_slots[env]:
            spare += 1
        copy_frame(buffers.frames, buffers.row_of(env, spare), buffers.final, env)
        buffers.clear_acting(buffers.row_of(env, spare))
        self._shown[env] = spare

    def _shown_rows(self, envs: tuple[int, ...]) -> tuple[int, ...]:
        return tuple([self._shown_row(env) for env in envs])

    def copy_frames(self, envs: tuple[int, ...]) -> Frame:
        return take_rows(self._buffers.frames, self._shown_rows(envs))

    def copy_masks(self, envs: tuple[int, ...]) -> list[Any]:
        """As `copy_frames`, with `None` for all but `acting` and the masks."""
        frame: list[Any] = [None] * len(self._buffers.frames)
        arrays = take_rows(self._mask_fields, self._shown_rows(envs))
        for position in range(len(arrays)):
            frame[self._mask_places[position]] = arrays[position]
        return frame

    def borrow_frames(self, envs: tuple[int, ...]) -> Frame:
        """What the envs show, in arrays that hold only until their next step."""
        return borrow_rows(self._buffers.frames, self._shown_rows(envs))


def borrow_rows(fields: list[Field], rows: tuple[int, ...]) -> list[np.ndarray]:
    """Views where the rows are consecutive, and otherwise copies."""
    if is_run(rows):
        return [field.lend(rows[0], len(rows)) for field in fields]
    return take_rows(fields, rows)
