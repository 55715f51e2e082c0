# cython: wraparound=False
"""A layout's arrays in memory, as the fields that the caller and the steppers read and write."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.spec.masks import branch_sizes, first_values
from vecenv.table.field import Field
from vecenv.table.layout import ACTING, ALIVE, IN_EPISODE, GroupLayout, Layout


class GroupFields:
    """One group's fields. Its agent `member` is agent `indices[member]` of the roster.

    Attributes:
        masks: Those of a plain `Discrete` action, or `None`. Any other has `branch_masks`.
    """

    def __init__(self, layout: GroupLayout, frames: list[Field], actions: list[Field]) -> None:
        self.layout = layout
        self.size = len(layout.spec.agents)
        self._indices = Field(np.array([layout.spec.indices], np.int64))
        self.indices = self._indices.longs_at(0)
        self.obs = frames[layout.obs]
        self.masks: Any = None if layout.avail is None else frames[layout.avail]
        self.num_actions = 0 if self.masks is None else self.masks.array.shape[2]
        self.actions = actions[layout.actions]
        self._idle_column = layout.idle_column
        self.branch_masks: list[Field] = []
        self._idle_masks = []
        for leaf, place in zip(layout.action_leaves, layout.masks, strict=True):
            sizes = branch_sizes(leaf) if layout.avail is None else None
            if place is not None and sizes is not None:
                self.branch_masks.append(frames[place])
                self._idle_masks.append(first_values(sizes))

    def leave_only_idle_action(self, row: int, member: int) -> None:
        """The mask of an agent whose action will not be used."""
        if self.masks is not None:
            self.masks.clear_item(row, member)
            self.masks.bytes_at(row)[member * self.num_actions + self._idle_column] = True
        for place in range(len(self.branch_masks)):
            self.branch_masks[place].put_item(row, member, self._idle_masks[place])


class Buffers:
    """The fields in `memory` (by default private), which starts as zeros.

    Attributes:
        frames: A row for each slot of each env. `alive`, `acting` and `in_episode` are among them.
        final: A row per env: the last frame of the episode that ended most recently.
        results: A row per env: `rewards`, `terminated`, `truncated` and `done`.
        actions: A row per env.
        target_slots: Per env, the slot for its next frame. The caller chooses it.
    """

    def __init__(self, layout: Layout, memory: Any = None) -> None:
        self.layout = layout
        self.num_envs = layout.num_envs
        self.num_agents = layout.num_agents
        if memory is None:
            memory = np.zeros(layout.size_bytes, np.uint8)
        sections = [list(map(Field, arrays)) for arrays in layout.arrays_in(memory)]
        self.frames, self.final, self.results, self.actions, (self._targets,) = sections
        self.alive, self.acting = self.frames[ALIVE], self.frames[ACTING]
        self.in_episode = self.frames[IN_EPISODE]
        self.rewards, self.terminated, self.truncated, self.done = self.results
        self.target_slots = self._targets.bytes_at(0)
        self.groups = [GroupFields(group, self.frames, self.actions) for group in layout.groups]

    def row_of(self, env: int, slot: int) -> int:
        if not 0 <= env < self.num_envs:
            raise IndexError(f"no env {env}")
        return slot * self.num_envs + env

    def target_row(self, env: int) -> int:
        return self.row_of(env, 0) + self.target_slots[env] * self.num_envs

    def target_rows(self, envs: tuple[int, ...]) -> tuple[int, ...]:
        return tuple([self.target_row(env) for env in envs])

    def clear_results(self, env: int) -> None:
        for field in self.results:
            field.fill(env, 0)

    def keep_as_final(self, env: int, row: int) -> None:
        copy_frame(self.final, env, self.frames, row)

    def clear_acting(self, row: int) -> None:
        """Let nobody act, as on the step that ends an episode without a reset."""
        self.acting.fill(row, 0)
        for group in self.groups:
            for member in range(group.size):
                group.leave_only_idle_action(row, member)


def copy_frame(target: list[Field], row: int, source: list[Field], source_row: int) -> None:
    for place in range(len(target)):
        target[place].copy_row(row, source[place], source_row)
