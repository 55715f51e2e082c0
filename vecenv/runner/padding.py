"""Presents unlike groups as one, by padding every array to the largest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.core.errors import ConfigError
from vecenv.core.spaces import Leaf, children, choices, is_object, leaves
from vecenv.core.spec import GroupSpec, name_group


class Padding:
    def __init__(self, groups: Sequence[GroupSpec], agents: Sequence[Any]) -> None:
        observation = _cover([group.observation_space for group in groups], "observation")
        action = _cover([group.action_space for group in groups], "action")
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
        """For each action leaf. Padded values are masked, and a padded bit can only be 0."""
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
    ) -> np.ndarray:
        merged = np.zeros((len(arrays[0]), len(self.group.agents), *shape), dtype)
        for columns, array in zip(self._columns, arrays, strict=True):
            merged[corner(array.shape[2:], slice(None), columns)] = array
        return merged


def corner(shape: Sequence[int], *lead: Any) -> tuple[Any, ...]:
    """Indexes the part of a padded array that `shape` fills, after the indices `lead`."""
    return (*lead, *map(slice, shape))


def _match(padded: Space[Any], parts: Sequence[Space[Any]]) -> list[tuple[Leaf, list[int]]]:
    """Each leaf of `padded`, with its place among the leaves of each part."""
    paths = [[leaf.path for leaf in leaves(part)] for part in parts]
    return [(leaf, [own.index(leaf.path) for own in paths]) for leaf in leaves(padded)]


def _cover(parts: Sequence[Any], what: str) -> Space[Any]:
    """The smallest space that holds a padded value of each part."""
    first = parts[0]
    refusal = ConfigError(
        f"pad=True cannot merge the {what} spaces {', '.join(map(str, parts))}; "
        "leave it off and read batch.groups"
    )
    if len(set(map(type, parts))) > 1:
        raise refusal
    if (entries := children(first)) is not None:
        keys = [key for key, _ in entries]
        if any(dict(children(part) or ()).keys() != set(keys) for part in parts):
            raise refusal
        covers = [_cover([part[key] for part in parts], what) for key in keys]
        if isinstance(first, spaces.Tuple):
            return spaces.Tuple(covers)
        return spaces.Dict(list(zip(keys, covers, strict=True)))
    if all(part == first for part in parts):
        return first
    if is_object(first) or len({len(part.shape) for part in parts}) > 1:
        raise refusal
    shape = tuple(map(max, zip(*[part.shape for part in parts], strict=True)))
    if isinstance(first, spaces.MultiBinary):
        return spaces.MultiBinary(shape if len(shape) > 1 else shape[0])
    if isinstance(first, spaces.Box):
        dtype = np.result_type(*[part.dtype for part in parts])
        low, high = _bounds([(part.low, part.high) for part in parts], shape, dtype)
        return spaces.Box(low, high, dtype=dtype.type)
    ranges = [found for part in parts if (found := choices(part))]
    # Only a Discrete action has a mask to rule the padding out, and its column i is `start + i`.
    if what == "action" and (shape or len({start for start, _ in ranges}) > 1):
        raise refusal
    low, high = _bounds([(start, start + n - 1) for start, n in ranges], shape, np.dtype(np.int64))
    if isinstance(first, spaces.Discrete):
        return spaces.Discrete(int(high - low + 1), start=int(low))
    return spaces.MultiDiscrete(high - low + 1, start=low)


def _bounds(
    pairs: Sequence[tuple[Any, Any]], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[np.ndarray, np.ndarray]:
    padded = np.zeros((len(pairs), 2, *shape), dtype)
    for index, (low, high) in enumerate(pairs):
        padded[corner(np.shape(low), index, slice(None))] = low, high
    return np.asarray(padded[:, 0].min(axis=0)), np.asarray(padded[:, 1].max(axis=0))
