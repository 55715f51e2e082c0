"""The shapes and dtypes of a game's arrays, and their places in one block of memory.

A *frame* is what an env shows: observations, masks, state and who is there. Each env has several
*slots* for frames, and a step writes to a slot other than the one last shown. A worker that dies
half way therefore never spoils the last good frame. Slot `s` of `env` is row `s * num_envs + env`.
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
from vecenv.spec.game import GameSpec
from vecenv.spec.groups import MASK_KEY, GroupSpec, carries_mask, group_agents, idle_column
from vecenv.spec.masks import branch_sizes
from vecenv.spec.spaces import Leaf, blank, leaves

# One is shown and one is being written. Envs that were stepped apart may show different slots,
# and the third gives them a common one to write to, so that their rows are consecutive again.
SLOTS_PER_ENV = 3

# A frame is a list of arrays. These three come first; each group and the state know their places.
# IN_EPISODE is wider than ALIVE: it includes a dead unit that still shares its team's reward.
ALIVE, ACTING, IN_EPISODE = range(3)
Frame = list[np.ndarray]

_CACHE_LINE = 64
_TICKET = np.dtype(np.int64)


class RowType(NamedTuple):
    """The shape and dtype of one env's row in an array."""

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
    """The arrays of one kind of game. Equal specs give equal layouts in every process.

    Attributes:
        branch_masks: The masks other than `avail`. They end a frame, since the first release's
            clients and servers do not know them.
        object_places: The arrays of a frame that hold tickets; see runner/objects.py.
    """

    def __init__(self, game: GameSpec, num_envs: int) -> None:
        self.game = game
        self.num_envs = num_envs
        self.num_agents = len(game.agents)
        flags = RowType((self.num_agents,), np.dtype(bool))
        rewards = RowType((self.num_agents,), np.dtype(np.float32))
        self.frame_types = [flags] * 3
        self.action_types: list[RowType] = []
        self.result_types = [rewards, flags, flags, RowType((), np.dtype(bool))]
        declared = game.observation_spaces
        self.object_places: list[int] = []
        groups = [self._place(g, declared[g.indices[0]]) for g in group_agents(game)]
        state = () if game.state_space is None else leaves(game.state_space, "the state space")
        self.state = self._add_to_frame(state, ())
        self.branch_masks = slice(len(self.frame_types), None)
        self.groups = list(map(self._with_masks, groups))
        rows = (*self.frame_types, *self.action_types)
        check_batch_size(num_envs, sum(each.size_bytes(num_envs) for each in rows))

    def _add_to_frame(self, parts: Sequence[Leaf], lead: tuple[int, ...]) -> slice:
        for place, leaf in enumerate(parts, len(self.frame_types)):
            if leaf.dtype.hasobject:
                self.object_places.append(place)
        return _append(self.frame_types, parts, lead)

    def _add_mask(self, group: GroupSpec, width: int) -> int:
        self.frame_types.append(RowType((len(group.agents), width), np.dtype(bool)))
        return len(self.frame_types) - 1

    def _with_masks(self, group: GroupLayout) -> GroupLayout:
        masks = [group.avail]
        if group.avail is None:
            sizes = map(branch_sizes, group.action_leaves)
            masks = [None if n is None else self._add_mask(group.spec, int(n.sum())) for n in sizes]
        return dataclasses.replace(group, masks=tuple(masks))

    def _place(self, group: GroupSpec, declared: Space[Any]) -> GroupLayout:
        size = (len(group.agents),)
        obs = self._add_to_frame(leaves(group.observation_space), size)
        avail = None
        if isinstance(group.action_space, spaces.Discrete):
            avail = self._add_mask(group, int(group.action_space.n))
        action_leaves = leaves(group.action_space)
        actions = _append(self.action_types, action_leaves, size)
        mask_leaf = None
        if carries_mask(declared, group.action_space):
            mask_leaf = [leaf.path[0] for leaf in leaves(declared)].index(MASK_KEY)
        idle = idle_column(self.game, group.action_space)
        return GroupLayout(group, declared, mask_leaf, obs, avail, actions, action_leaves, idle)

    def blank_frame(self, rows: int) -> Frame:
        """As the caller sees one, with objects in place of tickets."""
        frame = zeroed(self.frame_types, rows)
        for place in self.object_places:
            frame[place] = blank(frame[place].shape, np.dtype(object))
        return frame

    def _sections(self) -> list[tuple[int, list[RowType]]]:
        envs = self.num_envs
        return [
            (SLOTS_PER_ENV * envs, self.frame_types),
            (envs, self.frame_types),
            (envs, self.result_types),
            (envs, self.action_types),
            (1, [RowType((envs,), np.dtype(np.uint8))]),
        ]

    @property
    def row_bytes(self) -> int:
        """Of one env's frame, results and actions."""
        types = (*self.frame_types, *self.result_types, *self.action_types)
        return sum(math.prod(shape) * dtype.itemsize for shape, dtype in types)

    @property
    def size_bytes(self) -> int:
        return sum(each.size_bytes(rows) for rows, types in self._sections() for each in types)

    def arrays_in(self, memory: Any) -> list[list[np.ndarray]]:
        """The frames, final frames, results, actions and target slots; see `Buffers`."""
        sections: list[list[np.ndarray]] = []
        offset = 0
        for rows, types in self._sections():
            sections.append([])
            for each in types:
                sections[-1].append(np.ndarray((rows, *each.shape), each.dtype, memory, offset))
                offset += each.size_bytes(rows)
        return sections


def zeroed(types: Sequence[RowType], rows: int) -> list[np.ndarray]:
    return [np.zeros((rows, *shape), dtype) for shape, dtype in types]


def _append(types: list[RowType], parts: Sequence[Leaf], lead: tuple[int, ...]) -> slice:
    start = len(types)
    for leaf in parts:
        types.append(RowType((*lead, *leaf.shape), _TICKET if leaf.dtype.hasobject else leaf.dtype))
    return slice(start, len(types))
