"""The columns of a rollout while they are being filled: the table's, with a time axis."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from vecenv.errors import ConfigError
from vecenv.rollout.rollout import Rollout
from vecenv.runner.batch import FieldReader, Parts
from vecenv.spec.nested import map_arrays
from vecenv.spec.spaces import blank
from vecenv.table import episodes
from vecenv.table.episodes import Episodes
from vecenv.table.field import Field
from vecenv.table.kernels import unmark_seen
from vecenv.table.layout import ACTING, ALIVE, IN_EPISODE, Frame, Layout, zeroed

# A step, or one for each row; and the envs of the rows, as a slice or as ids.
At = tuple[Any, Any]


class Storage:
    """`steps` steps of `count` envs. Frames have one more, with which the next rollout begins."""

    def __init__(self, reader: FieldReader, steps: int, count: int) -> None:
        self._reader, self._steps, self._count = reader, steps, count
        self._frames = reader.layout.blank_frame(steps + 1, count)
        self._kept = [pair for pair in enumerate(self._frames) if pair[0] != IN_EPISODE]
        self._first, faulted = np.zeros((steps + 1, count), bool), np.zeros((steps, count), bool)
        self._results = [*zeroed(reader.layout.results, steps, count), faulted]
        self._final = reader.layout.blank_frame(steps, count)
        self._episodes: list[Episodes] = []
        self._episode_steps: list[np.ndarray] = []
        self._given: dict[str, Any] = {}

    def put_frame(self, at: At, parts: Parts, first: np.ndarray) -> None:
        for place, column in self._kept:
            column[at] = parts.frame[place]
        self._first[at] = first

    def put_results(self, at: At, parts: Parts) -> None:
        for column, rows in zip(self._results, parts.results, strict=True):
            column[at] = rows
        if parts.last_frames is None:
            return
        steps = at[0] if isinstance(at[0], np.ndarray) else np.full(len(parts.envs), at[0])
        ended = steps[parts.ended], parts.envs[parts.ended]
        for place, _ in self._kept:
            self._final[place][ended] = parts.last_frames[place]
        if parts.episodes is not None:
            self._episodes.append(parts.episodes)
            self._episode_steps.append(steps[parts.recorded])

    def put_given(self, name: str, at: At, value: Any, count: int) -> None:
        """Check and put what the policy gives, which numpy would silently broadcast or round."""
        if name not in self._given:
            _check_rows(name, value, count)
            lead = self._steps, self._count
            self._given[name] = map_arrays(lambda a: blank((*lead, *a.shape[1:]), a.dtype), value)
        if not _put(self._given[name], at, value, count):
            _check_rows(name, value, count)
            raise ConfigError(
                f"the policy's {name} changed from {_form(self._given[name], 2)} to "
                f"{_form(value, 1)} for each env; return the same keys, shapes and dtypes on every "
                "step"
            )

    def rollout(self) -> Rollout:
        rewards, terminated, truncated, done, faulted = self._results
        acting, shown = self._frames[ACTING][:-1], self._fields(self._frames)
        unseen = _unseen(self._reader.layout, self._frames)[1:]
        if done.any():
            unseen[done] = _unseen(self._reader.layout, [array[done] for array in self._final])
        finished: Any = []
        if self._episodes:
            steps = np.concatenate(self._episode_steps)
            finished = functools.partial(_in_order, episodes.concatenated(self._episodes), steps)
        return Rollout(
            **_cut(shown, "", slice(-1)),
            **_cut(shown, "last_", -1),
            **_cut(self._fields(self._final), "final_", slice(None)),
            **self._given,
            acting=acting,
            first=self._first[:-1],
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            done=done,
            faulted=faulted,
            valid=acting & ~faulted[..., None] if faulted.any() else acting.copy(),
            episodes=finished,
            _unseen=unseen,
        )

    def _fields(self, columns: Frame) -> dict[str, Any]:
        """As a batch has them, but with the time axis, and by group if there are several."""
        reader, lead = self._reader, columns[ALIVE].shape[:2]
        frame = [array.reshape(lead[0] * lead[1], *array.shape[2:]) for array in columns]
        fields = {"state": reader.state(frame), "alive": frame[ALIVE]}
        readers = {"obs": reader.obs, "avail_actions": reader.avail, "action_masks": reader.masks}
        for name, read in readers.items():
            by_group = {group: read(frame, group) for group in reader.groups}
            fields[name] = by_group if len(by_group) > 1 else by_group.popitem()[1]
        return map_arrays(lambda array: array.reshape(*lead, *array.shape[1:]), fields)


def _cut(fields: dict[str, Any], prefix: str, steps: Any) -> dict[str, Any]:
    cut = {prefix + name: map_arrays(lambda a: a[steps], each) for name, each in fields.items()}
    if isinstance(fields["avail_actions"], np.ndarray):  # the two kinds of mask are one array
        cut[f"{prefix}action_masks"] = cut[f"{prefix}avail_actions"]
    return cut


def _in_order(finished: Episodes, steps: np.ndarray) -> list[Any]:
    order = np.lexsort((finished.envs, steps))
    return finished.take(order).as_objects(steps[order].tolist())


def _unseen(layout: Layout, frames: Frame) -> np.ndarray:
    """The agents who do not act and see only zeros, shaped like `acting`."""
    unseen: np.ndarray = ~frames[ACTING]
    flat, lead = unseen.reshape(-1, layout.num_agents), unseen.ndim - 1
    for group in layout.groups if unseen.any() else ():
        for array in frames[group.obs]:
            if array.dtype.hasobject:
                array = np.array([x is not None for x in array.flat], bool).reshape(array.shape)
            rows = Field(array.reshape(len(flat), *array.shape[lead:]))
            unmark_seen(flat, rows, np.array(group.spec.indices, np.int64))
    return unseen


def _put(target: Any, at: At, value: Any, count: int) -> bool:
    """False if `value` has another form than `target`, which may then be partly written."""
    if isinstance(target, np.ndarray):
        fits = isinstance(value, np.ndarray) and value.shape == (count, *target.shape[2:])
        if fits := fits and value.dtype == target.dtype:
            target[at] = value
        return fits
    if isinstance(target, dict):
        fits = isinstance(value, dict) and value.keys() == target.keys()
        return fits and all(_put(target[key], at, value[key], count) for key in target)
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
