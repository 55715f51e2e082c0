"""Converts between a runner's arrays and the lists of dicts by agent that some trainers use."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.adapters.common.actions import ActionReader, action_array
from vecenv.games.common.agent_dicts import AgentDicts
from vecenv.spec.groups import Spec
from vecenv.spec.nested import at
from vecenv.spec.spaces import Leaf
from vecenv.table.field import Field


class ActionStacker:
    """Makes what a runner's `step` takes from a dict per env with an action for every agent."""

    def __init__(self, spec: Spec) -> None:
        self._groups = []
        for group in spec.groups.values():
            remedy = f"Give a list with a dict per env, which has actions for {list(group.agents)}"
            as_array = functools.partial(_stack, len(group.agents))
            reader = ActionReader(group.action_space, as_array, remedy)
            self._groups.append((group.name, AgentDicts(group.agents), reader))

    def stack(self, actions: Sequence[Mapping[Any, Any]]) -> Any:
        stacked = {}
        for name, dicts, reader in self._groups:
            try:
                rows = [dicts.required(by_agent, "each") for by_agent in actions]
            except (TypeError, ValueError) as error:
                raise reader.refusal(error) from error
            stacked[name] = reader.read(rows, lists=2)
        return stacked if len(stacked) > 1 else stacked.popitem()[1]


def _stack(agents: int, leaf: Leaf, rows: list[list[Any]]) -> np.ndarray:
    # In float64, so that clipping comes before any rounding, as it does for an array.
    dtype = np.float64 if leaf.dtype.kind == "f" else leaf.dtype
    holder = Field(np.empty((1, len(rows), agents, *leaf.shape), dtype))
    if holder.put(0, rows):
        return holder.array[0]
    array = action_array(rows, (len(rows), agents), leaf.shape)
    return array[..., 0] if array.shape[2:] == (*leaf.shape, 1) else array


def unstack(value: Any, count: int) -> Any:
    """The `count` items along the first axis of nested arrays, as something to iterate over."""
    if isinstance(value, np.ndarray):
        return value
    return [at(value, index) for index in range(count)]
