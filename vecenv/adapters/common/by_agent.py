"""Converts between a runner's arrays and the lists of dicts by agent that some trainers use."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.adapters.common.actions import action_array
from vecenv.errors import ActionError
from vecenv.games.common.agent_dicts import AgentDicts
from vecenv.spec.groups import Spec
from vecenv.spec.nested import at
from vecenv.spec.spaces import Leaf, leaves, nest, pick
from vecenv.table.field import Field


class ActionStacker:
    """Makes what a runner's `step` takes from a dict per env with an action for every agent."""

    def __init__(self, spec: Spec) -> None:
        self._groups = [
            (group, AgentDicts(group.agents), leaves(group.action_space))
            for group in spec.groups.values()
        ]

    def stack(self, actions: Sequence[Mapping[Any, Any]]) -> Any:
        stacked = {}
        for group, dicts, parts in self._groups:
            try:
                rows = [dicts.required(by_agent, "each") for by_agent in actions]
                arrays = [_stack(leaf, rows, len(group.agents)) for leaf in parts]
            except (LookupError, TypeError, ValueError) as error:
                raise ActionError(
                    f"actions must be a list with a dict per env, each with an action in "
                    f"{group.action_space} for {list(group.agents)}: {error!r}"
                ) from error
            stacked[group.name] = nest(group.action_space, arrays)
        return stacked if len(stacked) > 1 else stacked.popitem()[1]


def _stack(leaf: Leaf, rows: list[list[Any]], agents: int) -> np.ndarray:
    picked = [[pick(one, leaf.path) for one in row] for row in rows] if leaf.path else rows
    # In float64, so that clipping comes before any rounding, as it does for an array.
    dtype = np.float64 if leaf.dtype.kind == "f" else leaf.dtype
    holder = Field(np.empty((1, len(rows), agents, *leaf.shape), dtype))
    if holder.put(0, picked):
        return holder.array[0]
    array = action_array(picked, (len(rows), agents), leaf.shape)
    return array[..., 0] if array.shape[2:] == (*leaf.shape, 1) else array


def unstack(value: Any, count: int) -> Any:
    """The `count` items along the first axis of nested arrays, as something to iterate over."""
    if isinstance(value, np.ndarray):
        return value
    return [at(value, index) for index in range(count)]
