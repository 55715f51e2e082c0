"""Tracks which row of the buffers shows each env, and picks the row for its next view."""

from __future__ import annotations

import numpy as np

from vecenv.buffers import PLAYING, SIDES, Buffers, Selection, copy_rows, select

_MOST_PLANS = 256


class Rows:
    """The runner's bookkeeping of sides.

    Attributes:
        shown: Per env, the row that the caller saw last.
        target: Per env, the row that is being written or waits to be shown.
    """

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._num_envs = buffers.layout.num_envs
        self.shown = np.arange(self._num_envs)
        self.target = self.shown.copy()
        self._plans: dict[bytes, Selection] = {}

    def shown_for(self, envs: Selection) -> Selection:
        return select(tuple(self.shown[envs.at].tolist()))

    def aim(self, envs: Selection) -> tuple[int, ...]:
        """Choose the envs' targets: on one side if possible, so that they are consecutive."""
        shown = self.shown[envs.at]
        key = shown.tobytes()
        rows = self._plans.get(key)
        if rows is None:
            sides = shown // self._num_envs
            best = np.bincount(sides, minlength=SIDES).argmin()
            chosen = np.where(sides == best, (best + 1) % SIDES, best)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            rows = self._plans[key] = select(tuple((chosen * self._num_envs + envs.array).tolist()))
        self.target[envs.at] = rows.array
        return rows.ids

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
        own = range(env, SIDES * self._num_envs, self._num_envs)
        spare = next(row for row in own if row not in (shown, target))
        copy_rows(buffers.views, spare, buffers.views, shown)
        buffers.layout.silence(buffers.views, spare)
        return spare
