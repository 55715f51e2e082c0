"""Draws random actions that the masks allow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from vecenv.runner.parts import FieldReader
from vecenv.spec.masks import branch_offsets, branch_sizes
from vecenv.spec.nested import to_array
from vecenv.spec.spaces import Leaf, choices, nester
from vecenv.table.bounds import ActionBounds
from vecenv.table.kernels import choose_masked
from vecenv.table.layout import ACTING, Frame, GroupLayout

_Draw = Callable[[Frame, np.ndarray, np.random.Generator], np.ndarray]


class ActionSampler:
    """Draws actions for the rows of a frame, which are those of `envs`."""

    def __init__(self, reader: FieldReader, bounds: ActionBounds) -> None:
        self._padding = reader.padding
        self._nests = {name: nester(group.action_space) for name, group in reader.groups.items()}
        self._draws = [
            [_make_draw(group, index, bounds) for index in range(len(group.action_leaves))]
            for group in reader.layout.groups
        ]

    def sample(self, frame: Frame, envs: np.ndarray, rng: np.random.Generator) -> Any:
        """Actions for every row of a frame: an array, or with several groups a dict by name."""
        by_group = [[draw(frame, envs, rng) for draw in draws] for draws in self._draws]
        if self._padding is not None:
            by_group = [self._padding.merge_actions(by_group)]
        actions = {name: nest(by_group.pop(0)) for name, nest in self._nests.items()}
        return actions if len(actions) > 1 else actions.popitem()[1]


def _make_draw(group: GroupLayout, index: int, bounds: ActionBounds) -> _Draw:
    leaf, masks = group.action_leaves[index], group.masks[index]
    space, dtype, row = leaf.space, leaf.dtype, (len(group.spec.agents), *leaf.shape)
    if masks is not None and masks == group.avail:
        start = int(space.start)
        return lambda frame, envs, rng: np.asarray(
            choose_masked(to_array(frame[masks]), start, rng), dtype
        )
    if (values := choices(space)) is not None:
        low, high = values[0], values[0] + values[1]

        def draw(frame: Frame, envs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
            return np.asarray(rng.integers(low, high, (len(envs), *row)), dtype)

        return draw if masks is None else _with_masks(draw, group, leaf, masks, low)
    return _make_box_draw(leaf, row, bounds, group.actions.start + index)


def _with_masks(draw: _Draw, group: GroupLayout, leaf: Leaf, masks: int, low: Any) -> _Draw:
    """Wrap `draw` so that it draws again where a branch's value is masked.

    A game that masks nothing then takes no extra numbers from the generator.
    """
    sizes: Any = branch_sizes(leaf)
    offsets, columns = branch_offsets(sizes), list(group.spec.indices)
    shifts = offsets - np.broadcast_to(low, leaf.shape).ravel()  # from a value to its column

    def draw_legal(frame: Frame, envs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        drawn, allowed = draw(frame, envs, rng), to_array(frame[masks])
        if allowed[to_array(frame[ACTING])[:, columns]].all():
            return drawn
        chosen = drawn.reshape(*allowed.shape[:2], len(sizes)) + shifts
        masked = ~np.take_along_axis(allowed, chosen, 2)
        counts = np.add.reduceat(allowed, offsets, 2, np.int64)
        # Each branch's run in the list of all allowed columns. One with none takes its first value.
        firsts = (counts.cumsum() - counts.ravel()).reshape(counts.shape)
        again = masked & (counts > 0)
        chosen = np.where(masked, offsets, chosen)
        chosen[again] = allowed.nonzero()[2][firsts[again] + rng.integers(counts[again])]
        return np.asarray(chosen - shifts, leaf.dtype).reshape(drawn.shape)

    return draw_legal


def _make_box_draw(leaf: Leaf, row: tuple[int, ...], bounds: ActionBounds, place: int) -> _Draw:
    shared = _Range(leaf.space.low, leaf.space.high)

    def draw(frame: Frame, envs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        own = shared if bounds.are_alike(place) else _Range(*bounds.of(place, envs))
        return own.draw((len(envs), *row), rng)

    return draw


class _Range:
    """Draws values between bounds, any of which may be infinite."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self._bounds = low, high
        self._below, self._above = below, above = np.isfinite(low), np.isfinite(high)
        self._finite = np.where(below, low, 0.0), np.where(above, high, 0.0)
        self._bounded = bool((below & above).all())

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        dtype = self._bounds[0].dtype
        if dtype.kind != "f":
            return rng.integers(*self._bounds, shape, dtype, True)
        (low, high), below, above = self._finite, self._below, self._above
        share = rng.random(shape)
        values = low * (1 - share) + high * share
        if not self._bounded:
            normal = rng.standard_normal(shape)
            unbounded = np.where(
                below, low + abs(normal), np.where(above, high - abs(normal), normal)
            )
            values = np.where(below & above, values, unbounded)
        return values.astype(dtype).clip(*self._bounds)
