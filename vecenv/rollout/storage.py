"""The columns of a rollout while they are being filled: the table's, with a time axis."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vecenv.errors import ConfigError
from vecenv.rollout.rollout import Later, Rollout
from vecenv.rollout.writers import ArrayWriter, At
from vecenv.runner.link import Packed, originals
from vecenv.runner.parts import FieldReader, Parts
from vecenv.spec import nested
from vecenv.spec.arrays import blank_like, is_tensor, joined, like, spread
from vecenv.spec.nested import arrays_in, map_arrays
from vecenv.table import episodes
from vecenv.table.episodes import Episode, Episodes
from vecenv.table.field import Field
from vecenv.table.kernels import is_all_true, unmark_seen
from vecenv.table.layout import ACTING, ALIVE, Frame, Layout


class Storage:
    """The rows of `count` envs at `steps + 1` *moments*.

    Moment t has the frame that the policy sees at step t, and the results of the step before.
    """

    def __init__(self, reader: FieldReader, steps: int, count: int, writer: ArrayWriter) -> None:
        self._reader, self._steps, self._count, self._writer = reader, steps, count, writer
        self._columns: list[Any] = []
        self._first = np.zeros(count, bool)
        self._unseen = np.zeros((steps + 1, count, reader.layout.num_agents), bool)
        self._endings = _Endings(reader, steps, count)
        self._given: dict[str, Any] = {}
        self._given_columns: list[Any] = []

    def begin(self, parts: Parts, first: np.ndarray) -> None:
        """Put rows at moment 0."""
        self._first[parts.envs] = first
        self._put_rows(0, parts)

    def put(self, moment: Any, parts: Parts, faulted: np.ndarray) -> None:
        """Put what a step has given, before the policy can edit it."""
        self._put_rows(moment, parts)
        if parts.last_frames is not None:
            self._endings.add(moment - 1, parts, faulted)

    def _put_rows(self, moment: Any, parts: Parts) -> None:
        frame, at = parts.frame, (moment, parts.envs)
        arrays = originals(frame) + originals(parts.results)[:-1]
        if not self._columns:
            lead = self._steps + 1, self._count
            self._columns = [self._writer.column(lead, rows) for rows in arrays]
        self._writer.put(self._columns, at, arrays)
        if type(frame) is list and not is_all_true(frame[ACTING]):  # now, while it is in the cache
            self._writer.put([self._unseen], at, [_unseen(self._reader.layout, frame)])

    def put_given(self, at: At, given: dict[str, Any]) -> None:
        """Check and put the actions and the extras, which would silently broadcast or round."""
        count = len(at[1])
        if not self._given:
            for name, value in given.items():
                _check_rows(name, value, count)
            column = functools.partial(self._writer.column, (self._steps, self._count))
            self._given = map_arrays(column, given)
            self._given_columns = arrays_in(self._given)
        arrays: list[Any] = []
        for name, columns in self._given.items():
            if not _gather(columns, given[name], count, arrays):
                _check_rows(name, given[name], count)
                raise ConfigError(
                    f"the policy's {name} changed from {_form(columns, 2)} to "
                    f"{_form(given[name], 1)} for each env; return the same keys, shapes and "
                    "dtypes on every step"
                )
        if arrays:
            self._writer.put(self._given_columns, at, arrays)

    def rollout(self) -> Rollout:
        self._writer.finish()
        steps, count, size = self._steps, self._count, len(self._reader.layout.frame)
        rewards, terminated, truncated, done = (column[1:] for column in self._columns[size:])
        flat = [a.reshape((steps + 1) * count, *a.shape[2:]) for a in self._columns[:size]]
        acting, unseen = self._columns[ACTING][:-1], self._unseen
        if is_tensor(acting):
            unseen = _unseen(self._reader.layout, flat).reshape(unseen.shape)
        fields = _fields(self._reader, flat)
        shown = map_arrays(lambda a: a.reshape(steps + 1, count, *a.shape[1:]), fields)
        faulted, valid = self._endings.faulted(done), acting & acting
        if self._endings.has_faults:
            valid[faulted] = False
        self._endings.begin_with([array[:0] for array in flat])
        later: dict[str, Any] = {
            "episodes": Later(self._endings, "episodes"),
            "_unseen": Later(self._endings, "complete_unseen", unseen[1:]),
        }
        return Rollout(
            **_named("", shown, lambda name: nested.at(shown[name], slice(-1))),
            **_named("last_", shown, lambda name: nested.at(shown[name], -1)),
            **_named("final_", shown, functools.partial(Later, self._endings, "field")),
            **self._given,
            acting=acting,
            first=joined([like(self._first[None], done), done[:-1]]),
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            done=done,
            faulted=faulted,
            valid=valid,
            _groups=self._reader.groups,
            **later,
        )


class _Endings:
    """What a rollout has of ended episodes. Its fields are built from this when they are read."""

    def __init__(self, reader: FieldReader, steps: int, count: int) -> None:
        self._reader, self._lead = reader, (steps, count)
        self._frames: list[Any] = []
        self._steps, self._envs = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        self._faulted = [np.zeros(0, bool)]
        self._episodes: list[tuple[np.ndarray, Episodes]] = []

    def add(self, step: Any, parts: Parts, faulted: np.ndarray) -> None:
        def steps_at(places: np.ndarray) -> np.ndarray:
            return step[places] if isinstance(step, np.ndarray) else np.full(len(places), step)

        is_packed = isinstance(parts.last_frames, Packed)
        self._frames.append(parts.last_frames if is_packed else parts.ended_frames())
        self._steps.append(steps_at(parts.ended))
        self._envs.append(parts.envs[parts.ended])
        self._faulted.append(faulted[parts.ended])
        if parts.episodes is not None:
            self._episodes.append((steps_at(parts.recorded), parts.episodes))

    def begin_with(self, no_rows: Frame) -> None:
        """Give the frames their form, which there may be no last frame to show."""
        self._frames.insert(0, [blank_like(array, array.shape) for array in no_rows])

    @functools.cached_property
    def has_faults(self) -> bool:
        return bool(np.concatenate(self._faulted).any())

    def faulted(self, done: Any) -> Any:
        if not self.has_faults:
            return blank_like(done, done.shape)
        return spread(like(np.concatenate(self._faulted), done), self._places, self._lead)

    @functools.cached_property
    def _places(self) -> tuple[np.ndarray, np.ndarray]:
        return np.concatenate(self._steps), np.concatenate(self._envs)

    @functools.cached_property
    def _frame(self) -> Frame:
        frames, self._frames = self._frames, []
        return list(map(joined, zip(*map(originals, frames), strict=True)))

    def field(self, name: str) -> Any:
        spread_out = functools.partial(spread, index=self._places, lead=self._lead)
        return map_arrays(spread_out, _fields(self._reader, self._frame)[name])

    def complete_unseen(self, unseen: Any) -> Any:
        whole = unseen & unseen  # a tensor of inference mode cannot be edited outside it
        whole[self._places] = _unseen(self._reader.layout, self._frame)
        return whole

    def columns(self) -> tuple[Episodes, np.ndarray] | None:
        """The episodes in order of step and env, and the step of each."""
        if not self._episodes:
            return None
        steps_by_part, parts = zip(*self._episodes, strict=True)
        finished, steps = episodes.concatenated(parts), np.concatenate(steps_by_part)
        order = np.lexsort((finished.envs, steps))
        return finished.take(order), steps[order]

    def episodes(self) -> list[Episode]:
        return [] if (found := self.columns()) is None else found[0].as_objects(found[1].tolist())


def _fields(reader: FieldReader, frame: Frame) -> dict[str, Any]:
    """As a batch has them, but by group if there are several."""
    fields = {"state": reader.state(frame), "alive": frame[ALIVE]}
    readers = {"obs": reader.obs, "avail_actions": reader.avail, "action_masks": reader.masks}
    for name, read in readers.items():
        by_group = {group: read(frame, group) for group in reader.groups}
        fields[name] = by_group if len(by_group) > 1 else by_group.popitem()[1]
    return fields


def _named(prefix: str, fields: dict[str, Any], make: Callable[[str], Any]) -> dict[str, Any]:
    named = {prefix + name: make(name) for name in fields}
    if hasattr(fields["avail_actions"], "shape"):  # the two kinds of mask are one array
        named[f"{prefix}action_masks"] = named[f"{prefix}avail_actions"]
    return named


def _unseen(layout: Layout, frame: Frame) -> Any:
    """The agents who do not act and see only zeros, shaped like `acting`."""
    unseen: Any = ~frame[ACTING]
    for group in layout.groups if unseen.any() else ():
        agents = np.array(group.spec.indices, np.int64)
        for array in frame[group.obs]:
            if not is_tensor(array) and array.dtype.hasobject:
                array = np.array([x is not None for x in array.flat], bool).reshape(array.shape)
            if is_tensor(unseen):
                unseen[:, agents] &= ~like(array, unseen)[..., None].flatten(2).bool().any(2)
            else:
                unmark_seen(unseen, Field(array), agents)
    return unseen


def _gather(columns: Any, value: Any, count: int, arrays: list[Any]) -> bool:
    """Append the arrays of `value` in the order of `columns`. False if it has another form."""
    if hasattr(columns, "dtype") and hasattr(value, "dtype"):
        arrays.append(value)
        return bool(value.shape == (count, *columns.shape[2:]) and value.dtype == columns.dtype)
    if isinstance(columns, dict):
        fits = isinstance(value, dict) and value.keys() == columns.keys()
        for key in columns:
            fits = fits and _gather(columns[key], value[key], count, arrays)
        return fits
    if isinstance(columns, tuple):
        fits = isinstance(value, tuple) and len(value) == len(columns)
        return fits and all(
            _gather(*pair, count, arrays) for pair in zip(columns, value, strict=True)
        )
    return columns is value


def _form(value: Any, lead: int) -> Any:
    return map_arrays(lambda array: f"{array.dtype}{list(array.shape[lead:])}", value)


def _check_rows(name: str, value: Any, count: int) -> None:
    if isinstance(value, (Mapping, tuple)):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            _check_rows(f"{name}[{key!r}]", part, count)
    elif value is not None and value.shape[:1] != (count,):
        raise ConfigError(
            f"the policy's {name} has shape {tuple(value.shape)}; "
            f"give it a row for each of the batch's {count} envs"
        )
