"""Lays every fixed-shape field out in one block of memory.

A *view* is what an env shows: observations, masks, state and who is there. Each env has several
rows for views, one on each *side*, and a step writes to a row other than the one last shown. A
worker that dies half way therefore never spoils the last good view. Row `side * E + env` belongs
to `env`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from vecenv.core.game import GameSpec
from vecenv.core.spaces import Leaf, leaves
from vecenv.core.spec import MASK_KEY, GroupSpec, carries_mask, group_agents
from vecenv.core.speedups import native

# Shown, being written, and one to spare so that envs on different sides can come together again.
WORKING_SLOTS = 3
# The others can be on loan to the caller. A side takes no memory until it is written to.
SLOTS_PER_ENV = 6

# A view is a list of arrays. These three come first; each group and the state know their places.
# PLAYING is wider than ALIVE: a dead unit that still shares its team's reward is playing.
ALIVE, ACTING, IN_EPISODE = range(3)
View = list[np.ndarray]

_CACHE_LINE = 64
_Field = tuple[tuple[int, ...], np.dtype[Any]]


class Results(NamedTuple):
    """What a step did, with a row per env."""

    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    done: np.ndarray


class Selection(NamedTuple):
    """Some rows. `at` indexes them: it is a slice where they are consecutive, to spare a copy."""

    ids: tuple[int, ...]
    array: np.ndarray
    at: Any
    consecutive: bool


@functools.lru_cache(maxsize=1024)
def select(ids: tuple[int, ...]) -> Selection:
    array = np.array(ids, np.int64)
    array.setflags(write=False)
    first = ids[0] if ids else 0
    consecutive = ids == tuple(range(first, first + len(ids)))
    return Selection(
        ids, array, slice(first, first + len(ids)) if consecutive else array, consecutive
    )


@dataclass(frozen=True)
class GroupLayout:
    """Where a group's arrays are.

    Attributes:
        declared: Its observation space with any mask still in it, at the leaf `mask_leaf`.
        columns: Indexes its agents in the roster.
    """

    spec: GroupSpec
    declared: Space[Any]
    mask_leaf: int | None
    columns: Any
    obs: slice
    avail: int | None
    actions: slice
    action_leaves: tuple[Leaf, ...]


class Layout:
    """The fields of one kind of game. Equal specs give equal layouts in every process."""

    def __init__(self, game: GameSpec, num_envs: int) -> None:
        self.game = game
        self.num_envs = num_envs
        self.num_agents = len(game.agents)
        flags: _Field = ((self.num_agents,), np.dtype(bool))
        self.view_fields = [flags] * 3
        self.action_fields: list[_Field] = []
        self.result_fields: list[_Field] = [
            ((self.num_agents,), np.dtype(np.float32)),
            flags,
            flags,
            ((), np.dtype(bool)),
        ]
        self.groups = [self._place(group) for group in group_agents(game)]
        state = () if game.state_space is None else leaves(game.state_space, "the state space")
        self.state = _append(self.view_fields, state, ())

    def _place(self, group: GroupSpec) -> GroupLayout:
        size = (len(group.agents),)
        obs = _append(self.view_fields, leaves(group.observation_space), size)
        avail = None
        if isinstance(group.action_space, spaces.Discrete):
            avail = len(self.view_fields)
            self.view_fields.append(((*size, int(group.action_space.n)), np.dtype(bool)))
        action_leaves = leaves(group.action_space)
        actions = _append(self.action_fields, action_leaves, size)
        declared = self.game.observation_spaces[group.indices[0]]
        columns = select(group.indices).at
        mask_leaf = None
        if carries_mask(declared, group.action_space):
            mask_leaf = [leaf.path[0] for leaf in leaves(declared)].index(MASK_KEY)
        return GroupLayout(group, declared, mask_leaf, columns, obs, avail, actions, action_leaves)

    def sections(self) -> list[tuple[int, list[_Field]]]:
        envs = self.num_envs
        return [
            (SLOTS_PER_ENV * envs, self.view_fields),
            (envs, self.view_fields),
            (envs, self.result_fields),
            (envs, self.action_fields),
        ]

    @property
    def size_bytes(self) -> int:
        return sum(_size(rows, field) for rows, fields in self.sections() for field in fields)

    def new_view(self, rows: int) -> View:
        return [np.zeros((rows, *shape), dtype) for shape, dtype in self.view_fields]

    def new_results(self, rows: int) -> Results:
        return Results(*[np.zeros((rows, *shape), dtype) for shape, dtype in self.result_fields])

    def silence(self, view: View, rows: Any) -> None:
        """Let nobody act in `rows`, as on the step that ends an episode without a reset."""
        view[ACTING][rows] = False
        for group in self.groups:
            if group.avail is not None:
                view[group.avail][rows] = False
                view[group.avail][rows, :, 0] = True


def _append(fields: list[_Field], parts: Sequence[Leaf], lead: tuple[int, ...]) -> slice:
    start = len(fields)
    fields.extend(((*lead, *leaf.shape), leaf.dtype) for leaf in parts)
    return slice(start, len(fields))


def _size(rows: int, field: _Field) -> int:
    exact = rows * math.prod(field[0]) * field[1].itemsize
    return -(-exact // _CACHE_LINE) * _CACHE_LINE


class Buffers:
    """A layout's arrays in `memory` (by default private), which starts as zeros.

    Attributes:
        views: `SLOTS_PER_ENV` rows per env.
        final: A row per env: the last view of the episode that ended most recently.
        results, actions: A row per env.
    """

    def __init__(self, layout: Layout, memory: Any = None) -> None:
        self.layout = layout
        if memory is None:
            memory = np.zeros(layout.size_bytes, np.uint8)
        sections: list[list[np.ndarray]] = []
        offset = 0
        for rows, fields in layout.sections():
            sections.append([])
            for field in fields:
                sections[-1].append(np.ndarray((rows, *field[0]), field[1], memory, offset))
                offset += _size(rows, field)
        self.views, self.final, results, self.actions = sections
        self.results = Results(*results)

    def clear_results(self, envs: Any) -> None:
        for array in self.results:
            array[envs] = 0


def take_rows(arrays: Sequence[np.ndarray], rows: Selection) -> list[np.ndarray]:
    """New arrays that hold these rows."""
    return (native and native.take_rows(arrays, rows.at)) or [
        array.take(rows.array, axis=0) for array in arrays
    ]


def copy_rows(
    target: Sequence[np.ndarray], to: Any, source: Sequence[np.ndarray], from_: Any
) -> None:
    if native and native.copy_rows(target, to, source, from_):
        return
    for destination, array in zip(target, source, strict=True):
        destination[to] = array[from_]
