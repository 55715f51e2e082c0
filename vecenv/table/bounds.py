"""The bounds of each env's `Box` actions, which may differ between envs that share arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.spec.game import GameSpec
from vecenv.spec.spaces import leaves, pick
from vecenv.table.layout import Layout


class ActionBounds:
    """A `place` is that of a `Box` leaf among the layout's action arrays."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._first = layout.game.action_spaces
        self._boxes = {
            place: (group.spec.indices, leaf)
            for group in layout.groups
            for place, leaf in enumerate(group.action_leaves, group.actions.start)
            if isinstance(leaf.space, spaces.Box)
        }
        self._unlike: dict[int, np.ndarray] = {}  # (2, E, A, ...): the lows and the highs

    def declare(self, env: int, game: GameSpec) -> None:
        """Take note of the spec of an env's new game."""
        own = game.action_spaces if self._boxes else ()
        for place, (agents, leaf) in self._boxes.items():
            for member, agent in enumerate(agents):
                box, first = pick(own[agent], leaf.path), pick(self._first[agent], leaf.path)
                if place not in self._unlike and not _same(box, first):
                    shape = (2, self._layout.num_rows, len(agents), *leaf.shape)
                    self._unlike[place] = bounds = np.empty(shape, leaf.dtype)
                    bounds[0], bounds[1] = leaf.space.low, leaf.space.high
                if place in self._unlike:
                    self._unlike[place][:, env, member] = box.low, box.high

    def are_alike(self, place: int) -> bool:
        return place not in self._unlike

    def of(self, place: int, envs: np.ndarray) -> Any:
        """The lows and the highs, which broadcast against the actions of `envs`."""
        if place in self._unlike:
            return self._unlike[place][:, envs]
        box = self._boxes[place][1].space
        return box.low, box.high


def same_bounds(game: GameSpec, other: GameSpec) -> bool:
    """For the specs of two envs that share arrays."""
    ours, theirs = ((*spec.observation_spaces, *spec.action_spaces) for spec in (game, other))
    distinct = {(id(a), id(b)): (a, b) for a, b in zip(ours, theirs, strict=True) if a is not b}
    return all(
        _same(leaf.space, pick(expected, leaf.path))
        for space, expected in distinct.values()
        for leaf in leaves(space)
        if isinstance(leaf.space, spaces.Box)
    )


def _same(box: Any, other: Any) -> bool:
    return box is other or (
        box.low.tobytes() == other.low.tobytes() and box.high.tobytes() == other.high.tobytes()
    )
