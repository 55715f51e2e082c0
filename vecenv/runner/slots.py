"""Tracks which row of the buffers shows each env, and picks the row for its next view."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from vecenv.core.buffers import (
    IN_EPISODE,
    SLOTS_PER_ENV,
    Buffers,
    Selection,
    View,
    copy_rows,
    select,
    take_rows,
)
from vecenv.runner.pinning import PinnedSlots

# Below this, copying costs less than keeping track of a loan.
_LEAST_LOAN_BYTES = 1 << 15


class _Loan(NamedTuple):
    """Which of some rows' arrays to lend, with their places in a view, and which to copy."""

    side: int
    lent: list[tuple[int, memoryview]]
    copied: list[np.ndarray]


class Rows:
    """The runner's bookkeeping of sides.

    Attributes:
        shown: Per env, the row that the caller saw last.
        target: Per env, the row that is being written or waits to be shown.
    """

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._num_envs = buffers.layout.num_envs
        self.shown = np.arange(self._num_envs, dtype=np.int64)
        self.target = self.shown.copy()
        self._loans = PinnedSlots()
        self._plan = functools.lru_cache(maxsize=256)(self._new_plan)
        layout = buffers.layout
        places = range(len(buffers.views))
        # Not masks or flags: actions are checked against those, so the caller may not edit them.
        self._lendable = {*places[layout.state], *[i for g in layout.groups for i in places[g.obs]]}
        self._loan_for = functools.lru_cache(maxsize=256)(self._plan_loan)

    def shown_for(self, envs: Selection) -> Selection:
        return _rows_in(self.shown[envs.at].tobytes())

    def aim(self, envs: Selection) -> tuple[int, ...]:
        """Choose the envs' targets: on one side if possible, so that they are consecutive."""
        rows = self._plan(self.shown[envs.at].tobytes(), self._loans.sides())
        self.target[envs.at] = rows.array
        return rows.ids

    def _new_plan(self, shown: bytes, on_loan: int) -> Selection:
        rows, count = _rows_in(shown).ids, self._num_envs
        sides = [row // count for row in rows]
        best, second, *_ = sorted(_free_sides(on_loan), key=sides.count)
        targets = [(second if row // count == best else best) * count + row % count for row in rows]
        return select(tuple(targets))

    def view(self, envs: Selection, owned: bool) -> View:
        """What the envs show. If `owned`, in arrays that will never change."""
        rows, views = self.shown_for(envs), self._buffers.views
        if not owned:
            return [array[rows.at] for array in views]
        loan = self._loan_for(rows.ids) if rows.consecutive else None
        if loan is None or not self._loans.can_lend(loan.side):
            return take_rows(views, rows)
        view = take_rows(loan.copied, rows)
        for place, part in loan.lent:
            view.insert(place, self._loans.lend(part, loan.side))
        return view

    def _plan_loan(self, ids: tuple[int, ...]) -> _Loan | None:
        rows, views = select(ids), self._buffers.views
        sides = {row // self._num_envs for row in ids}
        if len(sides) != 1:
            return None
        parts = {place: views[place][rows.at] for place in self._lendable}
        lent = {
            place: part.data for place, part in parts.items() if part.nbytes >= _LEAST_LOAN_BYTES
        }
        copied = [array for place, array in enumerate(views) if place not in lent]
        return _Loan(sides.pop(), sorted(lent.items()), copied) if lent else None

    def show(self, envs: Selection) -> None:
        self.shown[envs.at] = self.target[envs.at]

    def cut(self, env: int, show_next_episode: bool) -> int:
        """Write the row of an episode that a fault has cut short. Gives the row to show."""
        buffers, shown, target = self._buffers, int(self.shown[env]), int(self.target[env])
        copy_rows(buffers.final, env, buffers.views, shown)
        buffers.clear_results(env)
        buffers.results.done[env] = True
        buffers.results.truncated[env] = buffers.views[IN_EPISODE][shown]
        if show_next_episode:
            return target
        own = [side * self._num_envs + env for side in _free_sides(self._loans.sides())]
        spare = next(row for row in own if row not in (shown, target))
        copy_rows(buffers.views, spare, buffers.views, shown)
        buffers.layout.silence(buffers.views, spare)
        return spare


@functools.lru_cache(maxsize=1024)
def _rows_in(packed: bytes) -> Selection:
    return select(tuple(memoryview(packed).cast("q")))


@functools.cache
def _free_sides(on_loan: int) -> list[int]:
    return [side for side in range(SLOTS_PER_ENV) if not on_loan >> side & 1]
