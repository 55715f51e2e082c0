"""Presents unlike groups as one, by padding every array to the largest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.spec.arrays import blank_like, put_rows
from vecenv.spec.game import GameSpec
from vecenv.spec.groups import GroupSpec, name_group
from vecenv.spec.padding import REMEDY, JoinedSpec, corner, cover
from vecenv.spec.spaces import Leaf, leaves

_OWN_REMEDY = "leave it off and read batch.groups"


class Padding:
    """Merges the arrays of several groups into those of one `group` that has every agent."""

    def __init__(self, groups: Sequence[GroupSpec], game: GameSpec) -> None:
        agents, remedy = game.agents, REMEDY if isinstance(game, JoinedSpec) else _OWN_REMEDY
        observation = cover([group.observation_space for group in groups], "observation", remedy)
        action = cover([group.action_space for group in groups], "action", remedy)
        everyone = tuple(range(len(agents)))
        self.group = GroupSpec(name_group(agents), tuple(agents), everyone, observation, action)
        self._columns = [list(group.indices) for group in groups]
        self._observations = _match(observation, [group.observation_space for group in groups])
        self._leaves = [leaves(group.action_space) for group in groups]
        self._actions = _match(action, [group.action_space for group in groups])

    def merge_observations(self, by_group: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
        return self._merge_leaves(self._observations, by_group)

    def merge_actions(self, by_group: Sequence[Sequence[np.ndarray]]) -> list[np.ndarray]:
        return self._merge_leaves(self._actions, by_group)

    def merge_masks(self, by_group: Sequence[Sequence[Any]]) -> list[np.ndarray | None]:
        """Merge the masks of each action leaf. Padding is masked, and a padded bit must be 0."""
        merged: list[np.ndarray | None] = []
        for leaf, places in self._actions:
            masks = [arrays[place] for arrays, place in zip(by_group, places, strict=True)]
            if any(mask is None for mask in masks):
                merged.append(None)
            elif isinstance(leaf.space, spaces.MultiBinary):
                shapes = [own[place].shape for own, place in zip(self._leaves, places, strict=True)]
                pairs = [m.reshape(*m.shape[:2], *s, 2) for m, s in zip(masks, shapes, strict=True)]
                bits = self._merge(pairs, (*leaf.shape, 2), np.dtype(bool))
                bits[..., 0] |= ~bits[..., 1]
                merged.append(bits.reshape(*bits.shape[:2], 2 * math.prod(leaf.shape)))
            else:
                merged.append(self._merge(masks, (max(m.shape[2] for m in masks),), np.dtype(bool)))
        return merged

    def _merge_leaves(
        self, matched: Sequence[tuple[Leaf, list[int]]], by_group: Sequence[Sequence[np.ndarray]]
    ) -> list[np.ndarray]:
        return [
            self._merge(
                [arrays[place] for arrays, place in zip(by_group, places, strict=True)],
                leaf.shape,
                leaf.dtype,
            )
            for leaf, places in matched
        ]

    def _merge(
        self, arrays: Sequence[np.ndarray], shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Any:
        merged = blank_like(arrays[0], (len(arrays[0]), len(self.group.agents), *shape), dtype)
        for columns, array in zip(self._columns, arrays, strict=True):
            put_rows(merged, corner(array.shape[2:], slice(None), columns), array)
        return merged


def _match(padded: Space[Any], parts: Sequence[Space[Any]]) -> list[tuple[Leaf, list[int]]]:
    """Each leaf of `padded`, with its place among the leaves of each part."""
    paths = [[leaf.path for leaf in leaves(part)] for part in parts]
    return [(leaf, [own.index(leaf.path) for own in paths]) for leaf in leaves(padded)]
