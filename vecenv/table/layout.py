"""The named columns of a game's table. Memory, the wire, `Batch` and `Rollout` all follow them.

A *frame* is what an env shows: observations, masks, state and who is there. *Results* are what came
of a step, and a *record* is what is kept of a finished episode.

Traces and checkpoints hold digests over the frame's and the results' columns in this order, so the
order is part of their formats.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from vecenv.arguments import check_batch_size
from vecenv.spec.family import Family, find_family
from vecenv.spec.game import GameSpec
from vecenv.spec.groups import MASK_KEY, GroupSpec, carries_mask, group_agents, idle_column
from vecenv.spec.masks import branch_sizes
from vecenv.spec.spaces import Leaf, leaves

# A frame is a list of arrays. These three come first; each group and the state know their places.
# IN_EPISODE is wider than ALIVE: it includes a dead unit that still shares its team's reward.
ALIVE, ACTING, IN_EPISODE = range(3)
Frame = list[np.ndarray]

_CACHE_LINE = 64
_FLAG, _COUNT, _SUM = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)


class Column(NamedTuple):
    """`shape` is that of one row."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def size_bytes(self, rows: int) -> int:
        """Rounded up, so that no two arrays share a cache line."""
        exact = rows * math.prod(self.shape) * self.dtype.itemsize
        return -(-exact // _CACHE_LINE) * _CACHE_LINE


@dataclass(frozen=True)
class GroupLayout:
    """Where a group's arrays are in a frame, and among the actions.

    Attributes:
        declared: Its observation space with any mask still in it, at the leaf `mask_leaf`.
        avail: The mask of a plain `Discrete` action.
        masks: For each action leaf of any space, its mask or `None`.
    """

    spec: GroupSpec
    declared: Space[Any]
    mask_leaf: int | None
    obs: slice
    avail: int | None
    actions: slice
    action_leaves: tuple[Leaf, ...]
    idle_column: int
    masks: tuple[int | None, ...] = ()


class Layout:
    """The columns of one kind of game. Equal specs give equal layouts in every process.

    Args:
        family: The caller's choice, which overrides the game's own.
        is_shelved: The observations and the state are on a shelf; see table/shelf.py.

    Attributes:
        frame, results, record, actions: The four lists of columns.
        state, branch_masks: Their places in the frame. The latter are the masks other than `avail`.
        object_places, shelved_places: The columns of a frame that hold tickets: for objects (see
            runner/objects.py), and for what is shelved. `ticket_places` has both.
        shown: The frame's columns as they would be without a shelf.
        figures: The names of the family's figures, in the order of the record's columns.
    """

    def __init__(
        self, game: GameSpec, num_rows: int, family: Family | None = None, is_shelved: bool = False
    ) -> None:
        self.game = game
        self.num_rows = num_rows
        self.num_agents = len(game.agents)
        self.family = family = family or find_family(game.family)
        self.figures = figure_names(family)
        agents = (self.num_agents,)
        self.frame = [Column(name, agents, _FLAG) for name in ("alive", "acting", "playing")]
        self.actions: list[Column] = []
        self.results = [
            Column("rewards", agents, np.dtype(np.float32)),
            Column("terminated", agents, _FLAG),
            Column("truncated", agents, _FLAG),
            Column("done", (), _FLAG),
        ]
        self.record = record_columns(self.num_agents, family)
        declared = game.observation_spaces
        self.object_places: list[int] = []
        groups = [self._place(g, declared[g.indices[0]]) for g in group_agents(game)]
        state = () if game.state_space is None else leaves(game.state_space, "the state space")
        self.state = self._add_to_frame("state", state, ())
        self.branch_masks = slice(len(self.frame), None)
        self.groups = list(map(self._with_masks, groups))
        check_batch_size(num_rows, size_bytes([*self.frame, *self.actions], num_rows))
        self.shown, self.shelved_places = list(self.frame), list[int]()
        if is_shelved:
            for group in self.groups:
                self._shelve(group.obs, (len(group.spec.agents),))
            self._shelve(self.state, ())
        self.ticket_places = [*self.object_places, *self.shelved_places]

    def _shelve(self, places: slice, shape: tuple[int, ...]) -> None:
        for place in range(len(self.frame))[places]:
            self.frame[place] = Column(self.frame[place].name, shape, np.dtype(np.uint8))
            self.shelved_places.append(place)

    def _add_to_frame(self, stem: str, parts: Sequence[Leaf], lead: tuple[int, ...]) -> slice:
        for place, leaf in enumerate(parts, len(self.frame)):
            if leaf.dtype.hasobject:
                self.object_places.append(place)
        return _append(self.frame, stem, parts, lead)

    def _add_mask(self, name: str, group: GroupSpec, width: int) -> int:
        self.frame.append(Column(name, (len(group.agents), width), _FLAG))
        return len(self.frame) - 1

    def _with_masks(self, group: GroupLayout) -> GroupLayout:
        places: list[int | None] = [] if group.avail is None else [group.avail]
        for leaf in group.action_leaves if group.avail is None else ():
            name, sizes = _name(f"action_masks/{group.spec.name}", leaf), branch_sizes(leaf)
            places.append(
                None if sizes is None else self._add_mask(name, group.spec, int(sizes.sum()))
            )
        return dataclasses.replace(group, masks=tuple(places))

    def _place(self, group: GroupSpec, declared: Space[Any]) -> GroupLayout:
        size, name = (len(group.agents),), group.name
        obs = self._add_to_frame(f"obs/{name}", leaves(group.observation_space), size)
        avail = None
        if isinstance(group.action_space, spaces.Discrete):
            avail = self._add_mask(f"avail_actions/{name}", group, int(group.action_space.n))
        action_leaves = leaves(group.action_space)
        actions = _append(self.actions, f"actions/{name}", action_leaves, size)
        mask_leaf = None
        if carries_mask(declared, group.action_space):
            mask_leaf = [leaf.path[0] for leaf in leaves(declared)].index(MASK_KEY)
        idle = idle_column(self.game, group.action_space)
        return GroupLayout(group, declared, mask_leaf, obs, avail, actions, action_leaves, idle)

    @property
    def row_bytes(self) -> int:
        """Of one env's frame, results and actions."""
        columns = (*self.frame, *self.results, *self.actions)
        return sum(math.prod(column.shape) * column.dtype.itemsize for column in columns)


def figure_names(family: Family | None) -> tuple[str, ...]:
    return () if family is None else (*family.summed, *family.last)


def record_columns(num_agents: int, family: Family | None) -> list[Column]:
    """`absent` marks the agents who took no part, and `reported` the known figures."""
    figures = (len(figure_names(family)),)
    return [
        Column("length", (), _COUNT),
        Column("absent", (num_agents,), _FLAG),
        Column("outcome", (), _COUNT),
        Column("returns", (num_agents,), _SUM),
        Column("figures", figures, _SUM),
        Column("reported", figures, _FLAG),
    ]


def zeroed(columns: Sequence[Column], *lead: int) -> list[np.ndarray]:
    return [np.zeros((*lead, *column.shape), column.dtype) for column in columns]


def size_bytes(columns: Sequence[Column], rows: int) -> int:
    return sum(column.size_bytes(rows) for column in columns)


def carve(columns: Sequence[Column], rows: int, memory: Any, offset: int = 0) -> list[np.ndarray]:
    """An array for each column, end to end in `memory`."""
    arrays = []
    for column in columns:
        arrays.append(np.ndarray((rows, *column.shape), column.dtype, memory, offset))
        offset += column.size_bytes(rows)
    return arrays


def _name(stem: str, leaf: Leaf) -> str:
    return "/".join([stem, *map(str, leaf.path)])


def _append(
    columns: list[Column], stem: str, parts: Sequence[Leaf], lead: tuple[int, ...]
) -> slice:
    start = len(columns)
    for leaf in parts:
        dtype = _COUNT if leaf.dtype.hasobject else leaf.dtype
        columns.append(Column(_name(stem, leaf), (*lead, *leaf.shape), dtype))
    return slice(start, len(columns))
