"""Tracks which row of the buffers shows each env, and picks the row for its next view."""

from __future__ import annotations

import functools

import numpy as np

from vecenv.buffers import PLAYING, SIDES, Buffers, Selection, View, copy_rows, select
from vecenv.running.loans import Loans

# Below this, copying costs less than keeping track of a loan.
_LEAST_LOAN_BYTES = 1 << 16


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
        self._loans = Loans()
        self._plan = functools.lru_cache(maxsize=256)(self._new_plan)
        layout = buffers.layout
        places = range(len(buffers.views))
        # Not masks or flags: actions are checked against those, so the caller may not edit them.
        self._lendable = {*places[layout.state], *[i for g in layout.groups for i in places[g.obs]]}
        self._widest = max([buffers.views[i][0].nbytes for i in self._lendable], default=0)

    def shown_for(self, envs: Selection) -> Selection:
        return _rows_in(self.shown[envs.at].tobytes())

    def aim(self, envs: Selection) -> tuple[int, ...]:
        """Choose the envs' targets: on one side if possible, so that they are consecutive."""
        rows = self._plan(self.shown[envs.at].tobytes(), self._loans.sides())
        self.target[envs.at] = rows.array
        return rows.ids

    def _new_plan(self, shown: bytes, on_loan: int) -> Selection:
        sides, envs = np.divmod(np.frombuffer(shown, np.int64), self._num_envs)
        occupied = np.bincount(sides, minlength=SIDES).tolist()
        best, second, *_ = sorted(_free_sides(on_loan), key=occupied.__getitem__)
        return select(
            tuple((np.where(sides == best, second, best) * self._num_envs + envs).tolist())
        )

    def view(self, envs: Selection, owned: bool) -> View:
        """What the envs show. If `owned`, in arrays that will never change."""
        rows, views = self.shown_for(envs), self._buffers.views
        at = rows.at
        if not (owned and rows.consecutive):
            return [array[at] for array in views]
        if self._widest * len(rows.ids) >= _LEAST_LOAN_BYTES:
            side = rows.ids[0] // self._num_envs
            if rows.ids[-1] // self._num_envs == side and self._loans.can_lend(side):
                return [
                    self._loans.lend(part, side)
                    if (part := array[at]).nbytes >= _LEAST_LOAN_BYTES and place in self._lendable
                    else part.copy()
                    for place, array in enumerate(views)
                ]
        return [array[at].copy() for array in views]

    def show(self, envs: Selection) -> None:
        self.shown[envs.at] = self.target[envs.at]

    def cut(self, env: int, show_next_episode: bool) -> int:
        """Write the row of an episode that a fault has cut short. Gives the row to show."""
        buffers, shown, target = self._buffers, int(self.shown[env]), int(self.target[env])
        copy_rows(buffers.final, env, buffers.views, shown)
        buffers.clear_results(env)
        buffers.results.done[env] = True
        buffers.results.truncated[env] = buffers.views[PLAYING][shown]
        if show_next_episode:
            return target
        own = [side * self._num_envs + env for side in _free_sides(self._loans.sides())]
        spare = next(row for row in own if row not in (shown, target))
        copy_rows(buffers.views, spare, buffers.views, shown)
        buffers.layout.silence(buffers.views, spare)
        return spare


@functools.lru_cache(maxsize=1024)
def _rows_in(packed: bytes) -> Selection:
    return select(tuple(np.frombuffer(packed, np.int64).tolist()))


def _free_sides(on_loan: int) -> list[int]:
    return [side for side in range(SIDES) if not on_loan >> side & 1]
