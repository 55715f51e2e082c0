"""Draws random actions that the masks allow."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.core.buffers import ALIVE, GroupLayout, View
from vecenv.core.spaces import Leaf, choices, nest
from vecenv.runner.batch import FieldReader


def sample_actions(reader: FieldReader, view: View, rng: np.random.Generator) -> Any:
    """Actions for every row of a view: an array, or with several groups a dict by group name."""
    by_group = [
        [_sample(group, leaf, view, rng) for leaf in group.action_leaves]
        for group in reader.layout.groups
    ]
    if reader.padding is not None:
        by_group = [reader.padding.merge_actions(by_group)]
    actions = {
        name: nest(group.action_space, arrays)
        for (name, group), arrays in zip(reader.groups.items(), by_group, strict=True)
    }
    return actions if len(actions) > 1 else actions.popitem()[1]


def _sample(group: GroupLayout, leaf: Leaf, view: View, rng: np.random.Generator) -> np.ndarray:
    space = leaf.space
    if group.avail is not None:
        masks = view[group.avail]
        # Adding the mask, where multiplying would let a draw of 0.0 tie with the masked actions.
        scores = rng.random(masks.shape, np.float32) * 0.5 + masks
        return np.asarray(scores.argmax(axis=2) + space.start, leaf.dtype)
    shape = (len(view[ALIVE]), len(group.spec.agents), *leaf.shape)
    if (bounds := choices(space)) is not None:
        return np.asarray(rng.integers(bounds[0], bounds[0] + bounds[1], shape), leaf.dtype)
    if leaf.dtype.kind != "f":
        return np.asarray(rng.integers(space.low, space.high, shape, leaf.dtype, endpoint=True))
    below, above = np.isfinite(space.low), np.isfinite(space.high)
    low, high = np.where(below, space.low, 0.0), np.where(above, space.high, 0.0)
    share = rng.random(shape)
    values = low * (1 - share) + high * share
    if not (below & above).all():
        normal = rng.standard_normal(shape)
        open_ended = np.where(below, low + abs(normal), np.where(above, high - abs(normal), normal))
        values = np.where(below & above, values, open_ended)
    return np.asarray(np.clip(values.astype(leaf.dtype), space.low, space.high))
