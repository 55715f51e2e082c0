"""Takes the caller's actions apart into one array for each action field."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from gymnasium import Space, spaces

from vecenv.arguments import is_list
from vecenv.errors import ActionError
from vecenv.runner.parts import FieldReader
from vecenv.spec.groups import GroupSpec
from vecenv.spec.nested import to_array
from vecenv.spec.padding import corner
from vecenv.spec.spaces import Path, children, format_path
from vecenv.table.layout import GroupLayout


class ActionSplitter:
    """Checks the form and shapes of actions. `ActionStore` checks their values."""

    def __init__(self, reader: FieldReader) -> None:
        self._reader = reader
        self._layout = layout = reader.layout
        one_array = len(layout.groups) == 1 and children(layout.groups[0].spec.action_space) is None
        self._row_shape = layout.actions[0].shape if one_array else None

    def split(self, actions: Any, count: int) -> list[np.ndarray]:
        """Arrays with `count` rows, in the order of the buffers' action fields."""
        if self._row_shape is not None and type(actions) is np.ndarray:
            return [_checked(actions, (count, *self._row_shape), ())]
        groups = zip(self._layout.groups, self._by_group(actions, count), strict=True)
        return [given[leaf.path] for group, given in groups for leaf in group.action_leaves]

    def _by_group(self, actions: Any, count: int) -> list[dict[Path, np.ndarray]]:
        """Each stored group's arrays by leaf path, with their shapes checked."""
        shown, stored = self._reader.groups, self._layout.groups
        first = next(iter(shown.values()))
        if are_by_group(actions, shown):
            if actions.keys() != shown.keys():
                raise ActionError(
                    f"actions has the keys {list(actions)}; give an array with a row per env, "
                    f"or a dict with an entry for each group: {list(shown)}"
                )
            parts = [
                _arrays(group.action_space, actions[name], (count, len(group.agents)), (name,))
                for name, group in shown.items()
            ]
            if self._reader.padding is None:
                return parts
            whole = parts[0]
        else:
            if len(shown) > 1 and len({_shapes(group) for group in stored}) > 1:
                raise ActionError(
                    f"the groups have unlike actions; give a dict with the keys {list(shown)}"
                )
            whole = _arrays(first.action_space, actions, (count, self._layout.num_agents))
        if len(stored) == 1:
            return [whole]
        return [
            {
                leaf.path: whole[leaf.path][
                    corner(leaf.shape, slice(None), list(group.spec.indices))
                ]
                for leaf in group.action_leaves
            }
            for group in stored
        ]


def are_by_group(actions: Any, groups: Mapping[str, GroupSpec]) -> bool:
    """Tells a dict by group from the actions of a `Dict` space."""
    space = next(iter(groups.values())).action_space
    return isinstance(actions, Mapping) and not _has_keys(space, actions)


def _shapes(group: GroupLayout) -> frozenset[tuple[Path, tuple[int, ...]]]:
    return frozenset((leaf.path, leaf.shape) for leaf in group.action_leaves)


def _has_keys(space: Space[Any], value: Mapping[Any, Any]) -> bool:
    return isinstance(space, spaces.Dict) and value.keys() == space.spaces.keys()


def _arrays(
    space: Space[Any], value: Any, lead: tuple[int, int], prefix: Path = (), path: Path = ()
) -> dict[Path, np.ndarray]:
    parts = children(space)
    if parts is not None:
        if isinstance(space, spaces.Dict):
            if not isinstance(value, Mapping) or not _has_keys(space, value):
                _refuse(
                    (*prefix, *path), f"must be a dict of arrays with the keys {list(space.spaces)}"
                )
        elif not is_list(value) or len(value) != len(parts):
            _refuse((*prefix, *path), f"must be a tuple of {len(parts)} arrays")
        found = {}
        for key, part in parts:
            found.update(_arrays(part, value[key], lead, prefix, (*path, key)))
        return found
    if type(value) is not np.ndarray:
        try:
            value = to_array(value)
        except Exception as error:
            _refuse((*prefix, *path), f"cannot be read as an array: {error}")
    return {path: _checked(value, (*lead, *(space.shape or ())), (*prefix, *path))}


def _checked(value: np.ndarray, expected: tuple[int, ...], path: Path) -> np.ndarray:
    if not expected[0] and not value.size:
        return np.zeros(expected)
    if value.shape != expected:
        _refuse(
            path, f"has shape {value.shape}; expected {expected}: a row per env, then one per agent"
        )
    if value.dtype.kind not in "biuf":
        _refuse(path, f"must hold numbers, not {value.dtype}")
    return value


def _refuse(path: Path, problem: str) -> NoReturn:
    raise ActionError(f"actions{format_path(path)} {problem}")
