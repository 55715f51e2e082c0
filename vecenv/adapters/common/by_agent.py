"""Converts between a runner's arrays and the dicts by agent that some trainers use."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.adapters.common.actions import ActionReader, action_array
from vecenv.errors import ActionError
from vecenv.games.common.agent_dicts import AgentDicts
from vecenv.spec.groups import Spec
from vecenv.spec.nested import at
from vecenv.spec.spaces import Leaf, format_path
from vecenv.table.field import Field


class ActionStacker:
    """Makes what a runner's `step` takes from a dict per env with an action for every agent.

    Args:
        rows: If given, there is just one dict, whose arrays have this many rows.
    """

    def __init__(self, spec: Spec, rows: int | None = None) -> None:
        self._groups, self._is_one_dict = [], rows is not None
        for group in spec.groups.values():
            if rows is None:
                form = "a list with a dict per env, which has actions"
                as_array = functools.partial(_stack, len(group.agents))
            else:
                form = f"a dict that has an array with a row for each of the {rows} envs"
                as_array = functools.partial(_side_by_side, rows, group.agents)
            remedy = f"Give {form} for {list(group.agents)}"
            reader = ActionReader(group.action_space, as_array, remedy)
            self._groups.append((group.name, AgentDicts(group.agents), reader))

    def stack(self, actions: Sequence[Mapping[Any, Any]]) -> Any:
        stacked, what = {}, "actions" if self._is_one_dict else "each"
        for name, dicts, reader in self._groups:
            try:
                rows = [dicts.required(by_agent, what) for by_agent in actions]
            except (TypeError, ValueError) as error:
                if self._is_one_dict:
                    raise ActionError(str(error)) from None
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


def _side_by_side(rows: int, agents: Sequence[Any], leaf: Leaf, given: list[list[Any]]) -> Any:
    (columns,), shape = given, (rows, *leaf.shape)
    for index, column in enumerate(columns):
        if type(column) is not np.ndarray or column.shape != shape:
            columns[index] = column = action_array(column, (rows,), leaf.shape)
            if column.shape != shape:
                raise ActionError(
                    f"actions{format_path((agents[index], *leaf.path))} has shape {column.shape}; "
                    f"give {shape}, which has a row for each env"
                )
    return np.array(columns).swapaxes(0, 1)


def unstack(value: Any, count: int) -> Any:
    """The `count` items along the first axis of nested arrays, as something to iterate over."""
    if isinstance(value, np.ndarray):
        return value
    return [at(value, index) for index in range(count)]
