"""Copies a game's timestep into its rows, refusing whatever does not fit exactly.

Each value is first offered to its field, which takes the usual forms at once. Any other goes
through `convert`, which costs only that value a slow copy.
"""

from __future__ import annotations

import itertools
import secrets
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space

from vecenv.spec.conversion import (
    SpaceMismatch,
    as_numbers,
    convert,
    describe_value,
    is_one_number,
    not_one_per_agent,
)
from vecenv.spec.game import Timestep
from vecenv.spec.groups import MASK_KEY, has_mask_entry
from vecenv.spec.masks import MaskReader
from vecenv.spec.spaces import Path, children, format_path, is_object
from vecenv.table.field import Field, values_of
from vecenv.table.rules import Said
from vecenv.table.table import GroupFields, Table
from vecenv.worker.snapshot import snapshot

WHOLE_ROW = -1
_NUMPY_BOOL = np.bool_


class _Tickets:
    """Numbers that stand in the table for objects; see runner/objects.py."""

    def __init__(self) -> None:
        self.objects: dict[int, Any] = {}
        # From a random start, so that no two steppers of a runner give out the same.
        self._numbers = itertools.count(1 + secrets.randbits(62))

    def ticket_for(self, value: Any) -> int:
        ticket = next(self._numbers)
        self.objects[ticket] = snapshot(value)
        return ticket


class _Target:
    """Where a value of a space goes: in one field, or by `keys` in further targets."""

    def __init__(
        self,
        space: Space[Any] | None,
        fields: Iterator[Field],
        tickets: _Tickets,
        what: str,
        path: Path = (),
    ) -> None:
        self.name = f"{what}{format_path(path)}"
        entries = None if space is None else children(space)
        self.field: Any = next(fields) if entries is None else None
        # Interned, as the keys in a game's source are, so that lookups need not compare text.
        self.keys = [sys.intern(key) if type(key) is str else key for key, _ in entries or ()]
        self.parts = [
            _Target(part, fields, tickets, what, (*path, key)) for key, part in entries or ()
        ]
        self._is_object, self._tickets = space is not None and is_object(space), tickets

    def store(self, row: int, item: int, value: Any) -> None:
        if self.field is not None:
            if self._is_object:
                value = self._tickets.ticket_for(value)
            _store(self.field, row, item, value, self.name)
            return
        if _length(value) != len(self.keys):
            raise self._wrong_entries(value)
        for place in range(len(self.keys)):
            try:
                entry = value[self.keys[place]]
            except (LookupError, TypeError):
                raise self._wrong_entries(value) from None
            self.parts[place].store(row, item, entry)

    def _wrong_entries(self, value: Any) -> SpaceMismatch:
        got = f"the entries {list(value)}" if isinstance(value, dict) else describe_value(value)
        return SpaceMismatch(f"{self.name} should have the entries {self.keys}, but is {got}")

    def clear(self, row: int, item: int) -> None:
        if self.field is not None:
            self.field.clear_item(row, item)
        for part in self.parts:
            part.clear(row, item)


class _GroupTargets:
    def __init__(self, group: GroupFields, tickets: _Tickets) -> None:
        self.group = group
        fields = list(group.obs)
        self.mask_is_in_obs = group.layout.mask_leaf is not None
        if self.mask_is_in_obs:
            fields.insert(group.layout.mask_leaf, group.masks)  # type: ignore[arg-type]
        self.obs = _Target(group.layout.declared, iter(fields), tickets, "the observation")
        self.mask = _Target(None, iter([group.masks]), tickets, "the action mask")
        self.takes_arrays = not is_object(group.layout.declared)
        self.has_mask_entry = has_mask_entry(group.layout.declared)
        self.mask_reader = MaskReader(group.layout.spec.action_space)


class Packer:
    """Writes a timestep's frame to the table, and the rest of it to `said`.

    Attributes:
        objects: The values of the tickets that it has given out, until they are taken.
    """

    def __init__(self, table: Table, said: Said) -> None:
        layout, tickets = table.layout, _Tickets()
        self.objects = tickets.objects
        self._table, self._said = table, said
        self._rewards, self._terminated, self._truncated = said.fields
        self._groups = [_GroupTargets(group, tickets) for group in table.groups]
        self._one_group = len(self._groups) == 1
        self._keeps_survivors = layout.game.keeps_survivors
        self._shared_reward = Field(np.zeros(1))
        self._shared_flag = Field(np.zeros(1, bool))
        self._state = None
        if layout.game.state_space is not None:
            fields = iter(table.frames[layout.state])
            self._state = _Target(layout.game.state_space, fields, tickets, "the state")

    def pack(self, timestep: Any, row: int, frame: int) -> Any:
        """Gives the timestep's info. Raises `SpaceMismatch`."""
        if not isinstance(timestep, Timestep):
            if isinstance(timestep, SpaceMismatch):  # from a `PaddedGame`
                raise timestep
            kind = type(timestep).__name__
            raise SpaceMismatch(f"the game returned a {kind}, not a vecenv.Timestep")
        values = values_of(timestep)
        obs, rewards, terminated, truncated, state, masks, alive, acting, info, done = values
        table, said = self._table, self._said
        table.alive.fill(frame, True)
        for targets in self._groups:
            self._pack_observations(targets, obs, frame)
        for targets in self._groups:
            if targets.group.masks is not None:
                self._pack_masks(targets, masks, frame)
            elif targets.group.branch_masks:
                self._pack_branch_masks(targets, masks, obs, frame)
        if self._state is not None:
            self._state.store(frame, WHOLE_ROW, state)
        self._pack_rewards(row, rewards)
        self._pack_flags(self._terminated, row, terminated, "terminated")
        self._pack_flags(self._truncated, row, truncated, "truncated")
        if alive is not None:
            _store_numbers(table.alive, frame, alive, "alive")
        if acting is not None:
            _store_numbers(table.acting, frame, acting, "acting")
        else:
            table.acting.copy_row(frame, table.alive, frame)
        one_flag = type(terminated) is bool or type(terminated) is _NUMPY_BOOL
        keeps_survivors = self._keeps_survivors or (alive is not None and one_flag)
        said.note(row, done, keeps_survivors)
        return info

    def _pack_observations(self, targets: _GroupTargets, obs: Any, row: int) -> None:
        group, field = targets.group, targets.obs.field
        if self._one_group and field is not None and targets.takes_arrays and field.put(row, obs):
            return
        items = self._per_agent(obs, "observations")
        for member in range(group.size):
            agent = group.indices[member]
            if items[agent] is None:
                targets.obs.clear(row, member)
                self._table.alive.bytes_at(row)[agent] = False
            else:
                _store_for_agent(targets.obs, group, row, member, items[agent])

    def _pack_masks(self, targets: _GroupTargets, masks: Any, row: int) -> None:
        group = targets.group
        if not targets.mask_is_in_obs:
            if masks is not None and self._one_group and group.masks.put(row, masks):
                return
            group.masks.fill(row, True)
        if masks is not None:
            items = self._per_agent(masks, "action masks")
            for member in range(group.size):
                mask = items[group.indices[member]]
                if mask is not None:
                    _store_for_agent(targets.mask, group, row, member, mask)

    def _pack_branch_masks(self, targets: _GroupTargets, masks: Any, obs: Any, row: int) -> None:
        group, fields = targets.group, targets.group.branch_masks
        for place in range(len(fields)):
            fields[place].fill(row, True)
        if masks is None and not targets.has_mask_entry:
            return
        if masks is not None:
            masks = self._per_agent(masks, "action masks")
        for member in range(group.size):
            agent = group.indices[member]
            mask = None if masks is None else masks[agent]
            if mask is None and targets.has_mask_entry and obs[agent] is not None:
                mask = obs[agent][MASK_KEY]
            if mask is None or (len(fields) == 1 and fields[0].put_item(row, member, mask)):
                continue
            try:
                arrays = targets.mask_reader.read(mask)
            except SpaceMismatch as mismatch:
                raise _of_agent(mismatch, group, member) from None
            for place in range(len(fields)):
                fields[place].put_item(row, member, arrays[place])

    def _per_agent(self, values: Any, what: str) -> Any:
        count = self._table.num_agents
        if type(values) is dict or _length(values) != count:
            raise not_one_per_agent(values, count, what)
        if type(values) is list or type(values) is tuple:
            return values
        return list(np.asarray(values) if isinstance(values, (np.ndarray, memoryview)) else values)

    def _pack_rewards(self, row: int, rewards: Any) -> None:
        if _store_each_or_shared(self._rewards, row, self._shared_reward, rewards, "rewards"):
            each, shared = self._rewards.doubles_at(row), self._shared_reward.doubles_at(0)[0]
            for agent in range(self._table.num_agents):
                each[agent] = shared

    def _pack_flags(self, field: Field, row: int, flags: Any, what: str) -> None:
        if flags is False or flags is True:
            field.fill(row, flags is True)
        elif _store_each_or_shared(field, row, self._shared_flag, flags, what):
            field.fill(row, self._shared_flag.bytes_at(0)[0])


def _store(field: Field, row: int, item: int, value: Any, what: str) -> None:
    if not (field.put(row, value) if item == WHOLE_ROW else field.put_item(row, item, value)):
        target = field.array[row, ...] if item == WHOLE_ROW else field.array[row, item, ...]
        target[...] = convert(value, target.shape, target.dtype, what)


def _store_for_agent(
    target: _Target, group: GroupFields, row: int, member: int, value: Any
) -> None:
    try:
        target.store(row, member, value)
    except SpaceMismatch as mismatch:
        raise _of_agent(mismatch, group, member) from None


def _of_agent(mismatch: SpaceMismatch, group: GroupFields, member: int) -> SpaceMismatch:
    return SpaceMismatch(f"agent {group.layout.spec.agents[member]!r}: {mismatch}")


def _store_each_or_shared(each: Field, row: int, shared: Field, value: Any, what: str) -> bool:
    """Store a number per agent in `each`, or one for all in `shared`. True for the latter."""
    if each.put(row, value):
        return False
    if shared.put(0, value):
        return True
    if is_one_number(value):
        _store(shared, 0, WHOLE_ROW, value, what)
        return True
    _store_numbers(each, row, value, what)
    return False


def _store_numbers(field: Field, row: int, values: Any, what: str) -> None:
    if not field.put(row, values):
        field.array[row] = as_numbers(values, field.array.shape[1], field.array.dtype, what)


def _length(value: Any) -> int:
    """-1 for what has none."""
    try:
        return len(value)
    except TypeError:
        return -1
