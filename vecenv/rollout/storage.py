"""The columns of a rollout while they are being filled: the table's, with a time axis."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vecenv.errors import ConfigError
from vecenv.rollout.recycler import Recycler
from vecenv.rollout.rollout import Later, Rollout
from vecenv.runner.batch import FieldReader, Parts
from vecenv.spec import nested
from vecenv.spec.nested import map_arrays
from vecenv.spec.spaces import blank
from vecenv.table import episodes
from vecenv.table.episodes import Episode, Episodes
from vecenv.table.field import Field, put_away
from vecenv.table.kernels import is_all_true, unmark_seen
from vecenv.table.layout import ACTING, ALIVE, Frame, Layout, zeroed
from vecenv.worker.commands import NO_ROWS

# A step, or one for each row; and the envs of the rows, as a slice or as ids.
At = tuple[Any, Any]


class Storage:
    """`steps` steps of `count` envs. Frames have one more, with which the next rollout begins."""

    def __init__(self, reader: FieldReader, steps: int, count: int, memory: Recycler) -> None:
        self._reader, self._steps, self._count, self._memory = reader, steps, count, memory
        memory.begin()
        self._frames = [self._column(steps + 1, rows) for rows in reader.layout.blank_frame(0)]
        results = [*zeroed(reader.layout.results, 0), np.zeros(0, bool)]
        self._results = [self._column(steps, rows) for rows in results]
        self._first = np.zeros((steps + 1, count), bool)
        self._unseen = np.zeros(self._frames[ACTING].shape, bool)
        self._endings = _Endings(reader, steps, count)
        self._given: dict[str, Any] = {}

    def _column(self, steps: int, rows: np.ndarray) -> np.ndarray:
        return self._memory.take((steps, self._count, *rows.shape[1:]), rows.dtype)

    def put_frame(self, at: At, parts: Parts, first: np.ndarray) -> None:
        frame = parts.frame
        put_away([self._first, *self._frames], at, [first, *frame])
        if not is_all_true(frame[ACTING]):  # now, while the frame is in the cache
            self._unseen[at] = _unseen(self._reader.layout, frame)

    def put_results(self, at: At, parts: Parts) -> None:
        put_away(self._results, at, parts.results)
        if parts.last_frames is not None:
            self._endings.add(at[0], parts)

    def put_given(self, name: str, at: At, value: Any, count: int) -> None:
        """Check and put what the policy gives, which numpy would silently broadcast or round."""
        if name not in self._given:
            _check_rows(name, value, count)
            self._given[name] = map_arrays(functools.partial(self._column, self._steps), value)
        if not _put(self._given[name], at, value, count):
            _check_rows(name, value, count)
            raise ConfigError(
                f"the policy's {name} changed from {_form(self._given[name], 2)} to "
                f"{_form(value, 1)} for each env; return the same keys, shapes and dtypes on every "
                "step"
            )

    def rollout(self) -> Rollout:
        rewards, terminated, truncated, done, faulted = self._results
        steps, count = self._steps, self._count
        acting = self._frames[ACTING][:-1]
        flat = [array.reshape((steps + 1) * count, *array.shape[2:]) for array in self._frames]
        fields = _fields(self._reader, flat)
        shown = map_arrays(lambda a: a.reshape(steps + 1, count, *a.shape[1:]), fields)
        later: dict[str, Any] = {
            "episodes": Later(self._endings.episodes),
            "_unseen": Later(self._endings.complete_unseen, self._unseen[1:]),
        }
        return Rollout(
            **_named("", shown, lambda name: nested.at(shown[name], slice(-1))),
            **_named("last_", shown, lambda name: nested.at(shown[name], -1)),
            **_named("final_", shown, functools.partial(Later, self._endings.field)),
            **self._given,
            acting=acting,
            first=self._first[:-1],
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            done=done,
            faulted=faulted,
            valid=acting & ~faulted[..., None] if faulted.any() else acting.copy(),
            **later,
        )


class _Endings:
    """What a rollout has of ended episodes. Its fields are built from this when they are read."""

    def __init__(self, reader: FieldReader, steps: int, count: int) -> None:
        self._reader, self._lead = reader, (steps, count)
        self._frames, self._places = [reader.layout.blank_frame(0)], [(NO_ROWS, NO_ROWS)]
        self._episodes: list[tuple[np.ndarray, Episodes]] = []

    def add(self, step: Any, parts: Parts) -> None:
        def steps_at(places: np.ndarray) -> np.ndarray:
            return step[places] if isinstance(step, np.ndarray) else np.full(len(places), step)

        self._frames.append(parts.ended_frames())
        self._places.append((steps_at(parts.ended), parts.envs[parts.ended]))
        if parts.episodes is not None:
            self._episodes.append((steps_at(parts.recorded), parts.episodes))

    @functools.cached_property
    def _joined(self) -> tuple[tuple[np.ndarray, ...], Frame]:
        frames, self._frames = self._frames, []
        places = tuple(map(np.concatenate, zip(*self._places, strict=True)))
        return places, list(map(np.concatenate, zip(*frames, strict=True)))

    def field(self, name: str) -> Any:
        places, frame = self._joined

        def spread(rows: np.ndarray) -> np.ndarray:
            array = blank((*self._lead, *rows.shape[1:]), rows.dtype)
            array[places] = rows
            return array

        return map_arrays(spread, _fields(self._reader, frame)[name])

    def complete_unseen(self, unseen: np.ndarray) -> np.ndarray:
        places, frame = self._joined
        unseen[places] = _unseen(self._reader.layout, frame)
        return unseen

    def episodes(self) -> list[Episode]:
        if not self._episodes:
            return []
        steps_by_part, parts = zip(*self._episodes, strict=True)
        finished, steps = episodes.concatenated(parts), np.concatenate(steps_by_part)
        order = np.lexsort((finished.envs, steps))
        return finished.take(order).as_objects(steps[order].tolist())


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
    if isinstance(fields["avail_actions"], np.ndarray):  # the two kinds of mask are one array
        named[f"{prefix}action_masks"] = named[f"{prefix}avail_actions"]
    return named


def _unseen(layout: Layout, frame: Frame) -> np.ndarray:
    """The agents who do not act and see only zeros, shaped like `acting`."""
    unseen: np.ndarray = ~frame[ACTING]
    for group in layout.groups:
        for array in frame[group.obs]:
            if array.dtype.hasobject:
                array = np.array([x is not None for x in array.flat], bool).reshape(array.shape)
            unmark_seen(unseen, Field(array), np.array(group.spec.indices, np.int64))
    return unseen


def _put(target: Any, at: At, value: Any, count: int) -> bool:
    """False if `value` has another form than `target`, which may then be partly written."""
    if isinstance(target, np.ndarray):
        fits = isinstance(value, np.ndarray) and value.shape == (count, *target.shape[2:])
        if fits := fits and value.dtype == target.dtype:
            put_away([target], at, [value])
        return fits
    if isinstance(target, dict):
        fits = isinstance(value, dict) and value.keys() == target.keys()
        for key in target:
            fits = fits and _put(target[key], at, value[key], count)
        return fits
    if isinstance(target, tuple) and isinstance(value, tuple) and len(value) == len(target):
        return all(_put(part, at, own, count) for part, own in zip(target, value, strict=True))
    return target is value is None


def _form(value: Any, lead: int) -> Any:
    return map_arrays(lambda array: f"{array.dtype}{list(array.shape[lead:])}", value)


def _check_rows(name: str, value: Any, count: int) -> None:
    if isinstance(value, (Mapping, tuple)):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            _check_rows(f"{name}[{key!r}]", part, count)
    elif value is not None and value.shape[:1] != (count,):
        raise ConfigError(
            f"the policy's {name} has shape {value.shape}; "
            f"give it a row for each of the batch's {count} envs"
        )
