"""What a batch is made of, and how the caller's fields are found in that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vecenv.runner.padding import Padding
from vecenv.spec.arrays import rows_at
from vecenv.spec.spaces import nest, nester
from vecenv.table.episodes import Episodes
from vecenv.table.layout import ALIVE, Frame, Layout
from vecenv.worker.commands import NO_ROWS, InfoRows


class FieldReader:
    """Finds the caller's fields in a frame."""

    def __init__(self, layout: Layout, pad: bool) -> None:
        self.layout = layout
        stored = [group.spec for group in layout.groups]
        self.padding = Padding(stored, layout.game) if pad and len(stored) > 1 else None
        shown = stored if self.padding is None else [self.padding.group]
        self.groups = {group.name: group for group in shown}
        self._places = {g.spec.name: (g.obs, g.avail, g.masks) for g in layout.groups}
        self._state_places = layout.state
        self._nest_obs = {group.name: nester(group.observation_space) for group in shown}
        state = layout.game.state_space
        self._nest_state = None if state is None else nester(state)
        # The one group's name, if its fields are in a frame as they are.
        self.plain = stored[0].name if len(stored) == 1 else None

    def obs(self, frame: Frame, name: str) -> Any:
        if self.padding is None:
            arrays = frame[self._places[name][0]]
        else:
            arrays = self.padding.merge_observations([frame[g.obs] for g in self.layout.groups])
        return self._nest_obs[name](arrays)

    def avail(self, frame: Frame, name: str) -> Any:
        index = self._places[name][1] if self.padding is None else self.layout.groups[0].avail
        if index is None:
            return None
        return frame[index] if self.padding is None else self.masks(frame, name)

    def masks(self, frame: Frame, name: str) -> Any:
        if self.padding is None:
            arrays = _found(frame, self._places[name][2])
        else:
            arrays = self.padding.merge_masks([_found(frame, g.masks) for g in self.layout.groups])
        return nest(self.groups[name].action_space, arrays)

    def state(self, frame: Frame) -> Any:
        return None if self._nest_state is None else self._nest_state(frame[self._state_places])


def _found(frame: Frame, places: Sequence[int | None]) -> list[Any]:
    return [None if place is None else frame[place] for place in places]


class Parts(NamedTuple):
    """What a batch is made of.

    Attributes:
        frame, results: The layout's columns, and after the results `faulted`.
        ended, recorded: The places of the rows that have a last frame, and one of the `episodes`.
        last_frames: With a row for each of `ended`, or else a block's, with one for each env.
        infos, reset_infos: By env. They may tell of others too.
    """

    reader: FieldReader
    envs: np.ndarray
    frame: Frame
    results: list[np.ndarray]
    ended: np.ndarray = NO_ROWS
    last_frames: Frame | None = None
    recorded: np.ndarray = NO_ROWS
    episodes: Episodes | None = None
    infos: Sequence[InfoRows] = ()
    reset_infos: Sequence[InfoRows] = ()

    def ended_frames(self) -> Frame:
        """A row for each of `ended`, in memory that is no block's. Empty if there are none."""
        if self.last_frames is None or len(self.last_frames[ALIVE]) < len(self.envs):
            return self.last_frames or []
        return [rows_at(array, self.ended) for array in self.last_frames]
