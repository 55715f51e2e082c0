"""Copies the timesteps of many games into arrays, refusing whatever does not fit exactly."""

from __future__ import annotations

import itertools
import operator
import reprlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from vecenv.core.buffers import ACTING, ALIVE, GroupLayout, Layout, View
from vecenv.core.game import Timestep
from vecenv.core.spaces import Path, children, format_path, nester, zeros
from vecenv.core.speedups import native

# Above this size, copying each item straight to its place beats stacking them first.
_LARGE_ITEM_BYTES = 1 << 14
_NONE = {type(None)}
_SCALAR_FLAGS = (bool, np.bool_)


class Draft(NamedTuple):
    """Rows as the games gave them, before the rules of an episode are applied.

    Attributes:
        rewards: float64, so that returns are summed exactly.
        survivors: Per row: `alive` holds even for terminated agents, as after a battle won.
        done: Per row: 1 or 0 where the game said whether the episode is over, else -1.
    """

    view: View
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    survivors: np.ndarray
    done: np.ndarray


class SpaceMismatch(Exception):
    """Item `position` does not fit. On the way up, `position` becomes the row."""

    def __init__(self, position: int, problem: str) -> None:
        self.position = position
        self.problem = problem


class Packer:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._agents = layout.game.agents
        self._blanks = [zeros(space) for space in layout.game.observation_spaces]
        self._has_gaps = False
        self._nest_obs = nester(layout.groups[0].declared)
        self._nest_state = nester(layout.game.state_space)

    def pack(self, timesteps: Sequence[Timestep], draft: Draft) -> Sequence[Any]:
        """Fill a row of `draft` from each timestep, and give the infos. Raises `SpaceMismatch`."""
        if (ordinary := self._pack_ordinary(timesteps, draft)) is not None:
            return ordinary
        if set(map(type, timesteps)) != {Timestep}:
            for position, timestep in enumerate(timesteps):
                if not isinstance(timestep, Timestep):
                    kind = type(timestep).__name__
                    raise SpaceMismatch(
                        position, f"the game returned a {kind}, not a vecenv.Timestep"
                    )
        obs, rewards, terminated, truncated, state, avail, alive, acting, infos, done = zip(
            *timesteps, strict=True
        )
        view = draft.view
        self._pack_observations(obs, view)
        self._pack_masks(avail, view)
        if self._layout.game.state_space is not None:
            arrays = iter(view[self._layout.state])
            _fill_nested(self._layout.game.state_space, state, arrays, "the state", ())
        _fill_per_agent(draft.rewards, rewards, "rewards")
        _fill_flags(draft.terminated, terminated, "terminated")
        _fill_flags(draft.truncated, truncated, "truncated")
        if _fill_given(view[ALIVE], alive, "alive"):
            draft.survivors[:] = [
                given is not None and isinstance(flag, _SCALAR_FLAGS)
                for given, flag in zip(alive, terminated, strict=True)
            ]
        else:
            draft.survivors.fill(False)
        view[ACTING][...] = view[ALIVE]
        _fill_given(view[ACTING], acting, "acting")
        if set(map(type, done)) == _NONE:
            draft.done.fill(-1)
        else:
            draft.done[:] = [-1 if over is None else bool(over) for over in done]
        return infos

    def _pack_ordinary(self, timesteps: Sequence[Timestep], draft: Draft) -> list[Any] | None:
        if native is None or len(self._layout.groups) > 1:
            return None
        view, group = draft.view, self._layout.groups[0]
        infos = native.pack_ordinary(
            timesteps,
            Timestep,
            self._nest_obs(_declared_leaves(group, view)),
            None if group.avail is None else view[group.avail],
            self._nest_state(view[self._layout.state]),
            draft.rewards,
            group.mask_leaf is not None,
        )
        ones = view[ALIVE], 1, view[ACTING], 1
        unset = draft.terminated, 0, draft.truncated, 0, draft.survivors, 0
        return infos if infos and native.set_bytes(*ones, *unset, draft.done, -1) else None

    def _pack_observations(self, obs: Sequence[Any], view: View) -> None:
        _check_lengths(obs, len(self._agents), "observations")
        if not self._has_gaps:
            try:
                self._fill_observations(obs, view)
                view[ALIVE].fill(True)
                return
            except SpaceMismatch:
                # Looking for absent agents costs time, so it starts with the first one.
                self._has_gaps = any(item is None for row in obs for item in row)
                if not self._has_gaps:
                    raise
        view[ALIVE][...] = [[item is not None for item in row] for row in obs]
        self._fill_observations([_patch(row, self._blanks) for row in obs], view)

    def _fill_observations(self, obs: Sequence[Any], view: View) -> None:
        for group in self._layout.groups:
            arrays = _declared_leaves(group, view)
            self._fill_group(group, group.declared, obs, arrays, "the observation")

    def _pack_masks(self, avail: Sequence[Any], view: View) -> None:
        kinds = set(map(type, avail))
        for group in self._layout.groups:
            if group.avail is None:
                continue
            masks = view[group.avail]
            in_obs = group.mask_leaf is not None
            if kinds == _NONE:
                if not in_obs:
                    masks.fill(True)
                continue
            try:
                _check_lengths(avail, len(self._agents), "action masks")
                self._fill_group(group, None, avail, [masks], "the action mask")
            except SpaceMismatch:
                defaults = masks.copy() if in_obs else np.ones_like(masks)
                patched = self._patch_masks(group, avail, defaults)
                self._fill_group(group, None, patched, [masks], "the action mask")

    def _patch_masks(
        self, group: GroupLayout, avail: Sequence[Any], defaults: np.ndarray
    ) -> list[list[Any]]:
        rows = [[None] * len(self._agents) if row is None else row for row in avail]
        _check_lengths(rows, len(self._agents), "action masks")
        rows = [list(row) for row in rows]
        for row, default in zip(rows, defaults, strict=True):
            for index, mask in zip(group.spec.indices, default, strict=True):
                if row[index] is None:
                    row[index] = mask
        return rows

    def _fill_group(
        self,
        group: GroupLayout,
        space: Space[Any] | None,
        rows: Sequence[Any],
        arrays: Sequence[np.ndarray],
        what: str,
    ) -> None:
        """Fill (rows, agents, ...) arrays from the group's entries in each env's sequence."""
        size = len(group.spec.agents)
        if size != len(self._agents):
            rows = [[row[index] for index in group.spec.indices] for row in rows]
        nested = space is not None and children(space) is not None
        if not nested and _fill_at_once(arrays[0], rows):
            return
        items = list(itertools.chain.from_iterable(rows))
        flat = (array.reshape(len(items), *array.shape[2:]) for array in arrays)
        try:
            _fill_nested(space, items, flat, what, ())
        except SpaceMismatch as misfit:
            row, member = divmod(misfit.position, size)
            raise SpaceMismatch(
                row, f"agent {group.spec.agents[member]!r}: {misfit.problem}"
            ) from None


def _declared_leaves(group: GroupLayout, view: View) -> list[np.ndarray]:
    """The arrays for the observation as the game gives it, with any mask still in it."""
    arrays = view[group.obs]
    if group.avail is not None and group.mask_leaf is not None:
        arrays.insert(group.mask_leaf, view[group.avail])
    return arrays


def _patch(row: Any, blanks: Sequence[Any]) -> Any:
    if isinstance(row, np.ndarray) and row.dtype != object:
        return row
    return [blank if item is None else item for item, blank in zip(row, blanks, strict=True)]


def _check_lengths(rows: Sequence[Any], length: int, what: str) -> None:
    try:
        if set(map(len, rows)) == {length} and dict not in map(type, rows):
            return
    except TypeError:
        pass
    for position, row in enumerate(rows):
        if not isinstance(row, (list, tuple, np.ndarray)) or _length(row) != length:
            raise SpaceMismatch(
                position, f"expected a sequence of {length} {what}, one per agent, got {_show(row)}"
            )


def _length(value: Any) -> int | None:
    try:
        return len(value)
    except TypeError:
        return None


def _show(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return reprlib.repr(value)


def _fill_nested(
    space: Space[Any] | None,
    items: Sequence[Any],
    arrays: Iterator[np.ndarray],
    what: str,
    path: Path,
) -> None:
    parts = None if space is None else children(space)
    if parts is None:
        _fill(next(arrays), items, what, path)
        return
    try:
        columns = [list(map(operator.itemgetter(key), items)) for key, _ in parts]
        fits = set(map(len, items)) == {len(parts)}
    except (LookupError, TypeError):
        fits = False
    if not fits:
        keys = [key for key, _ in parts]
        position = next(i for i, item in enumerate(items) if not _has_entries(item, keys))
        item = items[position]
        got = f"the entries {list(item)}" if isinstance(item, dict) else _show(item)
        raise SpaceMismatch(
            position, f"{what}{format_path(path)} should have the entries {keys}, but is {got}"
        )
    for (key, part), column in zip(parts, columns, strict=True):
        _fill_nested(part, column, arrays, what, (*path, key))


def _has_entries(item: Any, keys: Sequence[Any]) -> bool:
    try:
        return len([item[key] for key in keys]) == len(item)
    except (LookupError, TypeError):
        return False


def _fill_at_once(array: np.ndarray, items: Sequence[Any]) -> bool:
    """Fill `array` with one numpy call, unless the items are large or something does not fit."""
    if native is not None and native.fill(array, items):
        return True
    if array.nbytes > _LARGE_ITEM_BYTES * len(array):
        return False
    try:
        stacked = np.array(items)
    except Exception:  # ragged, or an object that refuses conversion: the slow path says which
        return False
    if stacked.shape != array.shape or not holds_exactly(array.dtype, stacked):
        return False
    array[...] = stacked
    return True


def _fill(array: np.ndarray, items: Sequence[Any], what: str, path: Path = ()) -> None:
    if _fill_at_once(array, items):
        return
    shape, dtype = array.shape[1:], array.dtype
    for position, item in enumerate(items):
        if type(item) is not np.ndarray or item.shape != shape or item.dtype != dtype:
            item = _convert(item, shape, dtype, position, f"{what}{format_path(path)}")
        array[position] = item


def _convert(
    item: Any, shape: tuple[int, ...], dtype: np.dtype[Any], position: int, what: str
) -> np.ndarray:
    try:
        value = np.asarray(item)
    except Exception:
        value = None
    if value is None or value.dtype.kind not in "biuf":
        problem = f"is {_show(item)}, expected {dtype} of shape {shape}"
    elif value.shape != shape:
        problem = f"has shape {value.shape}, expected {shape}"
    elif not holds_exactly(dtype, value):
        with np.errstate(invalid="ignore"):
            lost = value[value.astype(dtype) != value].flat[0]
        problem = f"holds {lost} ({value.dtype}), which the expected {dtype} cannot"
    else:
        return value
    raise SpaceMismatch(position, f"{what} {problem}")


def holds_exactly(dtype: np.dtype[Any], values: np.ndarray) -> bool:
    """Whether casting changes nothing but the precision of a float."""
    if values.dtype == dtype:
        return True
    if values.dtype.kind not in "biuf":
        return False
    if dtype.kind == "f" or np.can_cast(values.dtype, dtype):
        return True
    with np.errstate(invalid="ignore"):
        return not np.count_nonzero(values.astype(dtype) != values)


def _fill_per_agent(array: np.ndarray, items: Sequence[Any], what: str) -> None:
    """Fill (rows, agents) from a value per agent, or one for all, in each row."""
    if _length(items[0]) is None:
        shared = np.empty(len(array), array.dtype)
        if _fill_at_once(shared, items):
            array[...] = shared[:, None]
            return
    elif _fill_at_once(array, items):
        return
    for position, item in enumerate(items):
        shape = () if _length(item) is None else array.shape[1:]
        array[position] = _convert(item, shape, array.dtype, position, what)


def _fill_flags(array: np.ndarray, items: Sequence[Any], what: str) -> None:
    if set(map(type, items)) == {bool} and not any(items):
        array.fill(False)
    else:
        _fill_per_agent(array, items, what)


def _fill_given(array: np.ndarray, items: Sequence[Any], what: str) -> bool:
    """Overwrite the rows whose item is not `None`, and say whether there were any."""
    kinds = set(map(type, items))
    if kinds == _NONE:
        return False
    _fill(array, _patch(items, list(array)) if type(None) in kinds else items, what)
    return True
