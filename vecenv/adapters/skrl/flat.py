"""skrl's layout of a value: one row of numbers, with a Dict's parts in the order of their keys."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.adapters.common.actions import from_zero
from vecenv.adapters.common.masks import mask_width
from vecenv.spec.groups import MASK_KEY
from vecenv.spec.gymnasium_versions import starts
from vecenv.spec.nested import to_array
from vecenv.spec.spaces import leaves, nester, pick
from vecenv.transforms.flattening import Flattener


def _rebuilt(space: Space[Any], convert: Callable[[Any], Space[Any]]) -> Space[Any]:
    """With sorted keys, and each leaf converted."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _rebuilt(space[key], convert)) for key in sorted(space.spaces)])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_rebuilt(part, convert) for part in space.spaces])
    return convert(space)


# skrl has no MultiBinary, and takes a MultiDiscrete to have one axis.


def _observed(space: Any) -> Space[Any]:
    if isinstance(space, spaces.MultiBinary):
        return spaces.Box(0, 1, space.shape)
    if isinstance(space, spaces.MultiDiscrete) and len(space.shape) != 1:
        first = starts(space)
        return spaces.Box(np.float32(first), np.float32(first + space.nvec - 1))
    return space


def _chosen(space: Any) -> Space[Any]:
    if isinstance(space, spaces.MultiBinary):
        return spaces.MultiDiscrete([2] * math.prod(space.shape))
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec.ravel())
    return from_zero(space)[0]


class FlatView:
    """Flattens observations or states, behind the masks of `actions` if those are given.

    Attributes:
        space: The space to declare to skrl.
        has_masks: Whether any part of `actions` has a mask.
    """

    def __init__(self, space: Space[Any], actions: Space[Any] | None = None) -> None:
        self.space = _rebuilt(space, _observed)
        self._flattener = Flattener(self.space, one_hot=False)
        parts = () if actions is None else leaves(_rebuilt(actions, lambda part: part))
        self._masked = [leaf for leaf in parts if mask_width(leaf)]
        self.has_masks = bool(self._masked)
        if self.has_masks:
            mask = spaces.Box(0, 1, (sum(map(mask_width, self._masked)),))
            self.space = spaces.Dict({MASK_KEY: mask, "observations": self.space})

    def of(self, value: Any, rows: int, masks: Any = None) -> np.ndarray:
        """A new float32 array, (rows, n)."""
        flat = self._flattener.flatten(value, (rows,))
        if not self.has_masks:
            return flat
        return np.concatenate([*[pick(masks, leaf.path) for leaf in self._masked], flat], axis=1)


class FlatActions:
    """Reads one agent's actions, whose discrete parts count from zero.

    Attributes:
        space: The space to declare to skrl.
    """

    def __init__(self, agent: Any, space: Space[Any], rows: int) -> None:
        self.space = _rebuilt(space, _chosen)
        self._agent, self._rows = agent, rows
        ordered = _rebuilt(space, lambda part: part)
        self._nest, self._parts, self._width = nester(ordered), [], 0
        for leaf in leaves(ordered):
            columns = slice(self._width, self._width + math.prod(leaf.shape))
            self._parts.append((columns, (rows, *leaf.shape), from_zero(leaf.space)[1]))
            self._width = columns.stop

    def read(self, given: Any) -> Any:
        flat = to_array(given)
        if flat.ndim == 1 == self._width:
            flat = flat[:, None]
        if flat.shape != (self._rows, self._width):
            raise ValueError(
                f"actions[{self._agent!r}] has shape {flat.shape}, not {(self._rows, self._width)}"
            )
        parts = [(flat[:, columns].reshape(shape), first) for columns, shape, first in self._parts]
        return self._nest([part if first is None else part + first for part, first in parts])
