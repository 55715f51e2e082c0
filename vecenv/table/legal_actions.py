# cython: wraparound=False
"""Which actions are legal. Both a runner and a server store actions only through here."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from vecenv.errors import ActionError
from vecenv.spec.conversion import changed_by_cast
from vecenv.spec.spaces import Leaf, choices, format_path
from vecenv.table.bounds import ActionBounds
from vecenv.table.buffers import Buffers, GroupFields
from vecenv.table.field import Field, is_run

_IS_NAN = "is NaN; the policy's output has probably diverged"


class _ActionLeaf:
    """One array of a group's actions. They wait in `staged` until all have been checked."""

    def __init__(self, group: GroupFields, leaf: Leaf, target: Field) -> None:
        self.group = group
        self.leaf = leaf
        self.target = target
        self.staged = Field(np.zeros(target.array.shape, leaf.dtype))
        self.width = math.prod(leaf.shape)
        bounds = choices(leaf.space)
        self.is_choice = bounds is not None
        self.is_float = leaf.dtype.kind == "f"
        start, count = (np.broadcast_to(part, leaf.shape) for part in bounds or (0, 0))
        # Stands for the action of an agent not acting.
        self.idle = np.array(start + group.layout.idle_column, leaf.dtype)
        self._bounds = Field(np.array([start.ravel(), count.ravel()], np.int64))
        self.starts, self.counts = self._bounds.longs_at(0), self._bounds.longs_at(1)


class ActionStore:
    """Writes actions to the buffers if all are legal, and otherwise writes none.

    Args:
        shown_slots: One row: per env, the slot whose masks and `acting` the actions answer.
        clip_to: `None` leaves the actions of a `Box` as they are.
    """

    def __init__(
        self, buffers: Buffers, shown_slots: Field, check_masks: bool, clip_to: ActionBounds | None
    ) -> None:
        self._buffers = buffers
        self._shown_slots = shown_slots
        self._check_masks = check_masks
        self._clip_to = clip_to
        self._own_counts: Any = None
        self._leaves = []
        for group in buffers.groups:
            for leaf, target in zip(group.layout.action_leaves, group.actions, strict=True):
                self._leaves.append(_ActionLeaf(group, leaf, target))

    def limit_choices(self, counts: np.ndarray) -> None:
        """For envs that are padded. `counts` is (E, A), and 0 where an action is no `Discrete`."""
        self._own_counts = Field(counts)

    def write(self, arrays: list[np.ndarray], envs: tuple[int, ...]) -> None:
        """`arrays` has the shapes of `buffers.actions`, with a row for each of `envs`."""
        for place in range(len(self._leaves)):
            leaf, values = self._leaves[place], arrays[place]
            if self._clip_to is not None and not leaf.is_choice:
                values = np.clip(values, *self._clip_to.of(place, envs))
            if not leaf.staged.put_rows(values):
                self._stage_slowly(leaf, values, envs)
            for position in range(len(envs)):
                self._check(leaf, values, position, envs[position])
        consecutive = is_run(envs)
        for leaf in self._leaves:
            if consecutive:
                leaf.target.copy_rows(envs[0], leaf.staged, 0, len(envs))
                continue
            for position in range(len(envs)):
                leaf.target.copy_row(envs[position], leaf.staged, position)

    def _shown_row(self, env: int) -> int:
        return self._buffers.row_of(env, self._shown_slots.integer(0, env))

    def _stage_slowly(self, leaf: _ActionLeaf, values: np.ndarray, envs: tuple[int, ...]) -> None:
        changed = changed_by_cast(values, leaf.leaf.dtype)
        if changed is not None:
            for position, member in np.argwhere(changed)[:, :2].tolist():
                env = envs[position]
                if self._buffers.acting.bytes_at(self._shown_row(env))[leaf.group.indices[member]]:
                    unfit = f"is not a whole number that fits {leaf.leaf.dtype}"
                    problem = _IS_NAN if np.isnan(values[position, member]).any() else unfit
                    raise _refusal(leaf, values[position], env, member, problem)
            values = np.where(changed, values.dtype.type(0), values)
        leaf.staged.array[: len(envs)] = values

    def _check(self, leaf: _ActionLeaf, values: np.ndarray, position: int, env: int) -> None:
        group, staged, row = leaf.group, leaf.staged, self._shown_row(env)
        acting = self._buffers.acting.bytes_at(row)
        masked = self._check_masks and group.masks is not None
        masks = group.masks.bytes_at(row) if masked else acting
        for member in range(group.size):
            if not acting[group.indices[member]]:
                if not staged.put_item(position, member, leaf.idle):
                    staged.array[position, member] = leaf.idle
            elif leaf.is_choice:
                for place in range(leaf.width):
                    action = staged.integer(position, member * leaf.width + place)
                    start = leaf.starts[place]
                    if not start <= action < start + leaf.counts[place]:
                        problem = f"is outside {leaf.leaf.space}"
                        raise _refusal(leaf, values[position], env, member, problem)
                    if self._own_counts is not None:
                        self._check_own(leaf, values, position, env, member)
                    if masked and not masks[member * group.num_actions + action - start]:
                        problem = _is_masked(leaf, row, member)
                        raise _refusal(leaf, values[position], env, member, problem)
            elif leaf.is_float and staged.has_nan(position, member):
                raise _refusal(leaf, values[position], env, member, _IS_NAN)

    def _check_own(
        self, leaf: _ActionLeaf, values: np.ndarray, position: int, env: int, member: int
    ) -> None:
        count = self._own_counts.integer(env, leaf.group.indices[member])
        if count and leaf.staged.integer(position, member) - leaf.starts[0] >= count:
            problem = f"is padding, since the agent has only {count} actions in that env"
            raise _refusal(leaf, values[position], env, member, problem)


def _is_masked(leaf: _ActionLeaf, row: int, member: int) -> str:
    legal = np.flatnonzero(leaf.group.masks.array[row, member]) + leaf.leaf.space.start
    return f"is masked; choose from {legal.tolist()}, or pass check_masks=False to make()"


def _refusal(leaf: _ActionLeaf, actions: Any, env: int, member: int, problem: str) -> ActionError:
    agent = leaf.group.layout.spec.agents[member]
    action = f"action{format_path(leaf.leaf.path)} {actions[member].tolist()}"
    return ActionError(f"env {env}, agent {agent!r}: {action} {problem}")
