"""Converts between a runner's arrays and the lists of dicts by agent that some trainers use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.core.errors import ActionError
from vecenv.core.spaces import leaves, nest, pick
from vecenv.core.spec import GroupSpec, Spec
from vecenv.games.common.foreign_game import in_order


def stack_actions(spec: Spec, actions: Sequence[Mapping[Any, Any]]) -> Any:
    """What the runner's `step` takes, from a dict per env with an action for every agent."""
    stacked = {name: _stack(group, actions) for name, group in spec.groups.items()}
    return stacked if len(stacked) > 1 else stacked.popitem()[1]


def _stack(group: GroupSpec, actions: Sequence[Mapping[Any, Any]]) -> Any:
    arrays = []
    try:
        rows = list(map(in_order(group.agents), actions))
        for leaf in leaves(group.action_space):
            picked = [[pick(one, leaf.path) for one in row] for row in rows] if leaf.path else rows
            array = np.array(picked)
            arrays.append(array[..., 0] if array.shape[2:] == (*leaf.shape, 1) else array)
    except (LookupError, TypeError, ValueError) as error:
        raise ActionError(
            f"actions must be a list with a dict per env, each with an action in "
            f"{group.action_space} for {list(group.agents)}: {error!r}"
        ) from error
    return nest(group.action_space, arrays)


def rows_of(value: Any, rows: Any) -> Any:
    """Index every array in nested dicts and tuples."""
    if isinstance(value, dict):
        return {key: rows_of(part, rows) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple([rows_of(part, rows) for part in value])
    return None if value is None else value[rows]


def unstack(value: Any, count: int) -> Any:
    """The `count` items along the first axis of nested arrays, as something to iterate over."""
    if isinstance(value, np.ndarray):
        return value
    return [rows_of(value, index) for index in range(count)]
