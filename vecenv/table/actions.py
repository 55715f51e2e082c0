"""Which actions are legal. Both a runner and a server store actions only through here."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from vecenv.errors import ActionError
from vecenv.spec.conversion import changed_by_cast
from vecenv.spec.spaces import Leaf, choices, format_path
from vecenv.table.bounds import ActionBounds
from vecenv.table.field import Field, copy_rows
from vecenv.table.kernels import fill_idle, store_choices
from vecenv.table.table import GroupFields, Table

_INT64 = np.dtype(np.int64)
_IS_NAN = "is NaN; the policy's output has probably diverged"


class _ActionColumn:
    """One array of a group's actions.

    Attributes:
        ranges: For choices, the first value of each number in an action, and how many it has.
        staged: Where actions are converted, choices to int64.
        checked: The table's array, or for choices of another dtype an int64 one to go through.
        masks: Those that the choices must obey, or `None`.
    """

    def __init__(self, group: GroupFields, leaf: Leaf, target: Field, check_masks: bool) -> None:
        self.group, self.leaf, self.target = group, leaf, target
        self.masks = group.masks if check_masks else None
        bounds = choices(leaf.space)
        self.staged = Field(np.zeros(target.array.shape, np.int64 if bounds else leaf.dtype))
        start, count = (np.broadcast_to(part, leaf.shape) for part in bounds or (0, 0))
        self.ranges: Any = np.array([start.ravel(), count.ravel()], np.int64) if bounds else None
        dtype = self.staged.array.dtype
        self.idle = np.array(start + group.layout.idle_column, dtype)
        self.checked = target.array if dtype == leaf.dtype else np.zeros(target.array.shape, dtype)

    def is_in_range(self, action: np.ndarray) -> bool:
        start, count = self.ranges
        return bool(((start <= action) & (action < start + count)).all())

    def refuse(self, values: np.ndarray, envs: np.ndarray, at: Any, why: str) -> NoReturn:
        agent = self.group.layout.spec.agents[at[1]]
        action = f"action{format_path(self.leaf.path)} {values[at[0], at[1]].tolist()}"
        raise ActionError(f"env {envs[at[0]]}, agent {agent!r}: {action} {why}")


class ActionStore:
    """Checks actions against the frames that they answer, and writes them to the table.

    Args:
        clip_to: `None` leaves the actions of a `Box` as they are.
        own_counts: For envs that are padded, the (E, A) sizes of their own `Discrete` spaces.
    """

    def __init__(
        self,
        table: Table,
        check_masks: bool = False,
        clip_to: ActionBounds | None = None,
        own_counts: np.ndarray | None = None,
    ) -> None:
        self._table, self._clip_to, self._own_counts = table, clip_to, own_counts
        self._places = np.arange(table.num_rows)
        self._columns = [
            _ActionColumn(group, leaf, target, check_masks)
            for group in table.groups
            for leaf, target in zip(group.layout.action_leaves, group.actions, strict=True)
        ]

    def write(
        self, arrays: list[np.ndarray], envs: np.ndarray, rows: np.ndarray, frames: np.ndarray
    ) -> None:
        """`arrays` has one for each of the table's actions, with a row for each of `envs`."""
        for place, column in enumerate(self._columns):
            values = arrays[place]
            if column.ranges is not None:
                self._write_choices(column, values, envs, rows, frames)
                continue
            if self._clip_to is not None:
                values = np.clip(values, *self._clip_to.of(place, envs))
            staged = self._stage(column, values, envs, frames)
            fill_idle(column.staged, column.idle, self._table, column.group, frames)
            if np.count_nonzero(is_nan := np.isnan(staged)):
                column.refuse(values, envs, np.argwhere(is_nan)[0], _IS_NAN)
            copy_rows([column.target], rows, [column.staged], self._places[: len(rows)])

    def _stage(
        self, column: _ActionColumn, values: np.ndarray, envs: np.ndarray, frames: np.ndarray
    ) -> np.ndarray:
        dtype, staged = column.leaf.dtype, column.staged.array[: len(envs)]
        if column.staged.put_rows(values):
            return staged
        if (changed := changed_by_cast(values, dtype)) is not None:
            acting = self._table.acting.array[frames][:, column.group.agents]
            for at in np.argwhere(acting & changed.reshape(*acting.shape, -1).any(2))[:1]:
                unfit = f"is not a whole number that fits {dtype}"
                is_nan = np.isnan(values[at[0], at[1]]).any()
                column.refuse(values, envs, at, _IS_NAN if is_nan else unfit)
            values = np.where(changed, values.dtype.type(0), values)
        staged[...] = values
        return staged

    def _write_choices(
        self, column: _ActionColumn, values: Any, envs: np.ndarray, rows: Any, frames: np.ndarray
    ) -> None:
        group, space = column.group, column.leaf.space
        is_plain = values.dtype is _INT64 and values.flags.c_contiguous and values.flags.aligned
        staged = values if is_plain else self._stage(column, values, envs, frames)
        place = store_choices(column, staged, self._table, frames, rows)
        at = divmod(place, group.size)
        if place >= 0 and not column.is_in_range(staged[at].ravel()):
            column.refuse(values, envs, at, f"is outside {space}")
        if self._own_counts is not None and group.masks is not None:
            own = self._own_counts[envs][:, group.agents]
            is_padding = (own > 0) & (column.checked[rows] - space.start >= own)
            for padded in np.argwhere(is_padding)[:1]:
                why = (
                    f"is padding, since the agent has only {own[tuple(padded)]} actions in that env"
                )
                column.refuse(values, envs, padded, why)
        if place >= 0:
            legal = np.flatnonzero(group.masks.array[frames[at[0]], at[1]]) + space.start
            why = f"is masked; choose from {legal.tolist()}, or pass check_masks=False to make()"
            column.refuse(values, envs, at, why)
        if column.checked is not column.target.array:
            column.target.array[rows] = column.checked[rows]
