# cython: wraparound=False
"""A layout's columns in memory, where the caller and the steppers read and write them.

The table has a *row* for each game instance. Each row has several *slots* for frames, and a step
writes to a slot other than the one last shown. A worker that dies half way therefore never spoils
the last good frame. Slot `s` of a row is *frame number* `s * num_rows + row`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.spec.masks import branch_sizes, first_values
from vecenv.table.field import Field, Flat, copy_rows, copy_run, new_longs
from vecenv.table.layout import (
    ACTING,
    ALIVE,
    IN_EPISODE,
    Column,
    GroupLayout,
    Layout,
    carve,
    size_bytes,
)
from vecenv.table.shelf import Shelf

# One is shown and one is being written. Rows that were stepped apart may show different slots, and
# the third gives them a common one to write to, so that their frames are consecutive again.
SLOTS = 3


def _sections(layout: Layout) -> list[tuple[list[Column], int]]:
    marks = [Column("target", (), np.dtype(np.int64)), Column("finished", (), np.dtype(bool))]
    once = layout.frame, layout.results, layout.record, layout.actions, marks
    rows = layout.num_rows
    return [(layout.frame, SLOTS * rows), *[(columns, rows) for columns in once]]


def table_bytes(layout: Layout) -> int:
    return sum([size_bytes(*section) for section in _sections(layout)])


class GroupFields:
    """One group's columns. Its agent `member` is agent `indices[member]` of the roster.

    Attributes:
        masks: Those of a plain `Discrete` action, or `None`. Any other has `branch_masks`.
    """

    def __init__(self, layout: GroupLayout, frames: list[Field], actions: list[Field]) -> None:
        self.layout = layout
        self.size = len(layout.spec.agents)
        self.agents = np.array(layout.spec.indices, np.int64)
        self.indices = Flat.i64(self.agents)
        self.obs = frames[layout.obs]
        self.masks: Any = None if layout.avail is None else frames[layout.avail]
        self.num_actions = 0 if self.masks is None else self.masks.array.shape[2]
        self.actions = actions[layout.actions]
        self.branch_masks: list[Field] = []
        self._idle_masks: list[tuple[Field, np.ndarray]] = []
        if self.masks is not None:
            self._idle_masks.append((self.masks, np.arange(self.num_actions) == layout.idle_column))
        for leaf, place in zip(layout.action_leaves, layout.masks, strict=True):
            sizes = branch_sizes(leaf) if layout.avail is None else None
            if place is not None and sizes is not None:
                self.branch_masks.append(frames[place])
                self._idle_masks.append((frames[place], first_values(sizes)))

    def leave_only_idle_action(self, items: np.ndarray, count: int) -> None:
        """Mask agents whose actions will not be used. An item is `frame * size + member`."""
        for field, mask in self._idle_masks:
            field.fill_items(items, count, mask)


class Table:
    """The columns in `memory` (by default private), which starts as zeros.

    Attributes:
        frames: By frame number. `alive`, `acting` and `in_episode` are among them.
        final, record: The last frame and the record of the row's latest finished episode.
        results: Of its latest step: `rewards`, `terminated`, `truncated` and `done`.
        shelf: Has the values of the layout's shelved columns, or is `None`.
        targets: The number of each row's next frame. The caller chooses it.
        finished: The row's step has ended an episode, and `results`, `final` and `record` stand,
            whatever becomes of the game after that. The stepper sets it, and the caller clears it.
    """

    def __init__(self, layout: Layout, memory: Any = None) -> None:
        self.layout = layout
        self.num_rows, self.num_agents = layout.num_rows, layout.num_agents
        if memory is None:
            memory = np.zeros(table_bytes(layout), np.uint8)
        sections, offset = [], 0
        for columns, rows in _sections(layout):
            sections.append(carve(columns, rows, memory, offset))
            offset += size_bytes(columns, rows)
        self.targets, self.finished = sections.pop()
        self.frames, self.final, self.results, self.record, self.actions = [
            list(map(Field, arrays)) for arrays in sections
        ]
        self.alive, self.acting = self.frames[ALIVE], self.frames[ACTING]
        self.in_episode = self.frames[IN_EPISODE]
        self.rewards, self.terminated, self.truncated, self.done = self.results
        self.lengths, self.absent, self.outcomes, self.returns, self.figures, self.reported = (
            self.record
        )
        self.groups = [GroupFields(group, self.frames, self.actions) for group in layout.groups]
        self.shelf = Shelf(layout) if layout.shelved_places else None

    def targets_of(self, rows: np.ndarray) -> np.ndarray:
        return pick(self.targets, rows)

    def clear_results(self, row: int) -> None:
        for field in self.results:
            field.fill(row, 0)

    def keep_as_final(self, row: int, frame: int) -> None:
        for place in range(len(self.final)):
            self.final[place].copy_rows(row, self.frames[place], frame, 1)

    def show_final(self, frame: int, row: int) -> None:
        """Make a frame of the row's last one, in which nobody acts."""
        for place in range(len(self.final)):
            self.frames[place].copy_rows(frame, self.final[place], row, 1)
        self.clear_acting(frame)

    def clear_acting(self, frame: int) -> None:
        self.acting.fill(frame, 0)
        for group in self.groups:
            items = new_longs(group.size)
            for member in range(group.size):
                Flat.i64(items)[member] = frame * group.size + member
            group.leave_only_idle_action(items, group.size)


class Outlet:
    """Copies what has come of rows' steps to the block of the step under way, if it has one."""

    def __init__(self, table: Table) -> None:
        self._table, self._places = table, np.zeros(table.num_rows, np.int64)
        self.close()

    def open(self, sections: tuple[list[Field], ...], rows: np.ndarray, places: Any) -> None:
        """`places` says where each of `rows` goes in the block, or is `None` if they fill it."""
        self._frame, self._results, self._final = sections
        by_row, chosen = Flat.i64(self._places), Flat.i64(rows)
        given, are_given = Flat.i64(rows if places is None else places), places is not None
        for place in range(len(rows)):
            by_row[chosen[place]] = given[place] if are_given else place

    def close(self) -> None:
        self._frame = self._results = self._final = []

    def copy(self, rows: np.ndarray, are_whole: bool = False) -> None:
        """`are_whole` means that the rows, their frames and their places are consecutive."""
        table = self._table
        if self._frame and are_whole:
            row = Flat.i64(rows)[0]
            place, frame = Flat.i64(self._places)[row], Flat.i64(table.targets)[row]
            copy_run(self._frame, place, table.frames, frame, len(rows))
            copy_run(self._results, place, table.results, row, len(rows))
        elif self._frame:
            places = pick(self._places, rows)
            copy_rows(self._frame, places, table.frames, table.targets_of(rows))
            copy_rows(self._results, places, table.results, rows)

    def copy_final(self, rows: np.ndarray) -> None:
        if self._final:
            copy_rows(self._final, pick(self._places, rows), self._table.final, rows)


def pick(column: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`column[rows]` for int64 numbers, at a fraction of numpy's cost for a call."""
    picked = new_longs(len(rows))
    numbers, chosen, to = Flat.i64(column), Flat.i64(rows), Flat.i64(picked)
    for place in range(len(rows)):
        to[place] = numbers[chosen[place]]
    return picked
