"""Draws random actions that the masks allow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from vecenv.core.layout import ALIVE, Frame, GroupLayout
from vecenv.core.spaces import Leaf, choices, nester
from vecenv.runner.batch import FieldReader
from vecenv.runner.masked_choice import choose_masked

_Draw = Callable[[Frame, np.random.Generator], np.ndarray]


class ActionSampler:
    """The order and form of its draws are fixed: released seeds must give the same actions."""

    def __init__(self, reader: FieldReader) -> None:
        self._padding = reader.padding
        self._nests = {name: nester(group.action_space) for name, group in reader.groups.items()}
        groups = reader.layout.groups
        self._draws = [[_drawer(group, leaf) for leaf in group.action_leaves] for group in groups]

    def sample(self, frame: Frame, rng: np.random.Generator) -> Any:
        """Actions for every row of a frame: an array, or with several groups a dict by name."""
        by_group = [[draw(frame, rng) for draw in draws] for draws in self._draws]
        if self._padding is not None:
            by_group = [self._padding.merge_actions(by_group)]
        actions = {name: nest(by_group.pop(0)) for name, nest in self._nests.items()}
        return actions if len(actions) > 1 else actions.popitem()[1]


def _drawer(group: GroupLayout, leaf: Leaf) -> _Draw:
    space, dtype, row = leaf.space, leaf.dtype, (len(group.spec.agents), *leaf.shape)
    if (masks := group.avail) is not None:
        start = int(space.start)
        return lambda frame, rng: np.asarray(choose_masked(frame[masks], start, rng), dtype)
    if (bounds := choices(space)) is not None:
        low, high = bounds[0], bounds[0] + bounds[1]
        return lambda frame, rng: np.asarray(rng.integers(low, high, _shape(frame, row)), dtype)
    if dtype.kind != "f":
        return lambda frame, rng: rng.integers(
            space.low, space.high, _shape(frame, row), dtype, True
        )
    return _float_drawer(leaf, row)


def _float_drawer(leaf: Leaf, row: tuple[int, ...]) -> _Draw:
    space = leaf.space
    below, above = np.isfinite(space.low), np.isfinite(space.high)
    low, high = np.where(below, space.low, 0.0), np.where(above, space.high, 0.0)
    bounded = bool((below & above).all())

    def draw(frame: Frame, rng: np.random.Generator) -> np.ndarray:
        share = rng.random(_shape(frame, row))
        values = low * (1 - share) + high * share
        if not bounded:
            normal = rng.standard_normal(share.shape)
            unbounded = np.where(
                below, low + abs(normal), np.where(above, high - abs(normal), normal)
            )
            values = np.where(below & above, values, unbounded)
        return values.astype(leaf.dtype).clip(space.low, space.high)

    return draw


def _shape(frame: Frame, row: tuple[int, ...]) -> tuple[int, ...]:
    return (len(frame[ALIVE]), *row)
