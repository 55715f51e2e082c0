"""Checks the caller's actions and puts them in the buffers."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np
from gymnasium import Space, spaces

from vecenv.core.buffers import ACTING, Buffers, GroupLayout, Selection, select
from vecenv.core.errors import ActionError
from vecenv.core.spaces import Leaf, Path, children, choices, format_path
from vecenv.core.speedups import native
from vecenv.runner.batch import FieldReader
from vecenv.runner.padding import corner

_count = np.count_nonzero


class ActionWriter:
    def __init__(
        self, buffers: Buffers, reader: FieldReader, check_masks: bool, clip: bool
    ) -> None:
        self._buffers = buffers
        self._reader = reader
        self._check_masks = check_masks
        self._clip = clip
        self._mask_offsets = functools.lru_cache(maxsize=64)(_mask_offsets)
        group, *others = buffers.layout.groups
        self._shortcut = None
        if group.avail is not None and not others:
            start = int(group.action_leaves[0].space.start)
            self._shortcut = start, buffers.views[group.avail], buffers.actions[0]

    def write(self, actions: Any, envs: Selection, rows: np.ndarray) -> None:
        """Store a row of actions for each of `envs`, judged by the view in `rows[env]`."""
        if self._shortcut is not None and native is not None:
            start, masks, target = self._shortcut
            if native.store_choices(
                actions, start, masks, rows, self._check_masks, envs.array, target
            ):
                return
        groups, shown = self._buffers.layout.groups, select(tuple(rows[envs.at].tolist()))
        for group, given in zip(groups, self._split(actions, len(envs.ids)), strict=True):
            targets = self._buffers.actions[group.actions]
            for leaf, target in zip(group.action_leaves, targets, strict=True):
                values = given[leaf.path]
                if not self._plainly_legal(group, leaf, values, shown):
                    values = self._examine(group, leaf, values, envs, shown)
                target[envs.at] = values

    def _split(self, actions: Any, count: int) -> list[dict[Path, np.ndarray]]:
        """Each stored group's arrays by leaf path, with their shapes checked."""
        shown, stored = self._reader.groups, self._buffers.layout.groups
        first = next(iter(shown.values()))
        if isinstance(actions, Mapping) and not _has_keys(first.action_space, actions):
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
            whole = _arrays(first.action_space, actions, (count, self._buffers.layout.num_agents))
        if len(stored) == 1:
            return [whole]
        return [
            {
                leaf.path: whole[leaf.path][corner(leaf.shape, slice(None), group.columns)]
                for leaf in group.action_leaves
            }
            for group in stored
        ]

    def _plainly_legal(
        self, group: GroupLayout, leaf: Leaf, values: np.ndarray, shown: Selection
    ) -> bool:
        """The quick check, for the usual case: int64 choices that every mask allows."""
        if group.avail is None or values.dtype != np.int64:
            return False
        masks = self._buffers.views[group.avail]
        columns = values - leaf.space.start if leaf.space.start else values
        if _count(columns.view(np.uint64) >= masks.shape[2]):  # negative ones come out huge
            return False
        if not self._check_masks:
            return True
        allowed = masks.take(columns + self._mask_offsets(shown.ids, *masks.shape[1:]))
        return bool(_count(allowed) == allowed.size)

    def _examine(
        self, group: GroupLayout, leaf: Leaf, values: np.ndarray, envs: Selection, shown: Selection
    ) -> np.ndarray:
        """Check the actions of the acting agents; the others' are replaced."""
        views = self._buffers.views
        acting = views[ACTING][shown.at][:, group.columns]
        acting = acting.reshape(*acting.shape, *[1] * len(leaf.shape))

        def refuse_any(wrong: np.ndarray, problem: str) -> None:
            if _count(wrong := wrong & acting):
                row, member = np.argwhere(wrong)[0, :2]
                action = f"action{format_path(leaf.path)} {values[row, member].tolist()}"
                agent = group.spec.agents[member]
                if problem == "is masked":
                    assert group.avail is not None
                    legal = np.flatnonzero(views[group.avail][shown.ids[row], member])
                    problem += f"; choose from {(legal + leaf.space.start).tolist()}, "
                    problem += "or pass check_masks=False to make()"
                raise ActionError(f"env {envs.ids[row]}, agent {agent!r}: {action} {problem}")

        if values.dtype.kind == "f":
            refuse_any(np.isnan(values), "is NaN; the policy's output has probably diverged")
        bounds = choices(leaf.space)
        if bounds is None and self._clip:
            values = np.clip(values, leaf.space.low, leaf.space.high)
        if leaf.dtype.kind != "f" and values.dtype != leaf.dtype:
            with np.errstate(invalid="ignore"):
                inexact = values.astype(leaf.dtype) != values
            refuse_any(inexact, f"is not a whole number that fits {leaf.dtype}")
        if bounds is None:
            return np.where(acting, values, values.dtype.type(0))
        start, size = bounds
        refuse_any((values < start) | (values >= start + size), f"is outside {leaf.space}")
        chosen = np.where(acting, values, np.asarray(start)).astype(np.int64)
        if self._check_masks and group.avail is not None:
            masks = views[group.avail][shown.at]
            refuse_any(
                ~np.take_along_axis(masks, (chosen - start)[..., None], 2)[..., 0], "is masked"
            )
        return chosen


def _mask_offsets(rows: tuple[int, ...], agents: int, actions: int) -> np.ndarray:
    """Where each agent's mask begins in the flattened array of all rows."""
    return (np.array(rows, np.int64)[:, None] * agents + np.arange(agents)) * actions


def _shapes(group: GroupLayout) -> frozenset[tuple[Path, tuple[int, ...]]]:
    return frozenset((leaf.path, leaf.shape) for leaf in group.action_leaves)


def _has_keys(space: Space[Any], value: Mapping[Any, Any]) -> bool:
    return isinstance(space, spaces.Dict) and value.keys() == space.spaces.keys()


def _arrays(
    space: Space[Any], value: Any, lead: tuple[int, int], prefix: Path = (), path: Path = ()
) -> dict[Path, np.ndarray]:
    def refuse(problem: str) -> NoReturn:
        raise ActionError(f"actions{format_path((*prefix, *path))} {problem}")

    parts = children(space)
    if parts is not None:
        if isinstance(space, spaces.Dict):
            if not isinstance(value, Mapping) or not _has_keys(space, value):
                refuse(f"must be a dict of arrays with the keys {list(space.spaces)}")
        elif not isinstance(value, (tuple, list)) or len(value) != len(parts):
            refuse(f"must be a tuple of {len(parts)} arrays")
        found = {}
        for key, part in parts:
            found.update(_arrays(part, value[key], lead, prefix, (*path, key)))
        return found
    if type(value) is not np.ndarray:
        try:
            value = np.asarray(value.detach() if hasattr(value, "detach") else value)
        except Exception as error:
            refuse(f"cannot be read as an array on the CPU: {error}")
    expected = (*lead, *(space.shape or ()))
    if not lead[0] and not value.size:
        return {path: np.zeros(expected, space.dtype)}
    if value.shape != expected:
        refuse(f"has shape {value.shape}; expected {expected}: a row per env, then one per agent")
    if value.dtype.kind not in "biuf":
        refuse(f"must hold numbers, not {value.dtype}")
    return {path: value}
