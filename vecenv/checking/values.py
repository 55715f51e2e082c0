"""Looks at what a game shows: numbers that do not belong, and agents left out of its dicts."""

from __future__ import annotations

import contextlib
import functools
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MemberDescriptorType
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.runner.batch import Batch
from vecenv.spec.conversion import describe_value
from vecenv.spec.groups import Spec
from vecenv.spec.gymnasium_versions import starts
from vecenv.spec.masks import branch_offsets, branch_sizes
from vecenv.spec.spaces import format_path, is_object, leaves, pick

_STEP_DICTS = ("observations", "rewards", "terminations", "truncations")
_DEEPEST = 12


class _Field:
    """One array of an observation or of the state, with its bounds."""

    def __init__(self, name: str, path: tuple[Any, ...], space: Any) -> None:
        self.name = f"{name}{format_path(path)}"
        self._path = path
        self._space = space
        self._bounds: Any = None if is_object(space) else _bounds(space)

    def read(self, value: Any) -> np.ndarray:
        return np.asarray(pick(value, self._path))

    def wrong(self, values: np.ndarray) -> np.ndarray:
        low, high = self._bounds
        return ~((values >= low) & (values <= high) & np.isfinite(values))

    def describe(self, value: np.ndarray) -> tuple[str, str]:
        """The kind of finding for one wrong array, and what is wrong with it."""
        finite = np.isfinite(value)
        at = tuple(np.argwhere(self.wrong(value) if finite.all() else ~finite)[0].tolist())
        fact = f"{self.name}{list(at) or ''} is {value[at]!s}"
        if not finite.all():
            return "nan", fact
        low, high = (np.broadcast_to(bound, value.shape)[at] for bound in self._bounds)
        return "space", f"{fact}, but its space allows only {low!s} to {high!s}"

    def shows_something(self, value: np.ndarray) -> bool:
        return bool(value.any())

    def as_bytes(self, value: np.ndarray) -> bytes:
        return value.tobytes()


class _ObjectField(_Field):
    """A part that is no array, such as text. Only its space can judge it."""

    def wrong(self, values: np.ndarray) -> np.ndarray:
        return np.array([not self._fits(value) for value in values.flat]).reshape(values.shape)

    def _fits(self, value: Any) -> bool:
        try:
            return bool(self._space.contains(value))
        except Exception:  # not every space expects values of another type
            return False

    def describe(self, value: np.ndarray) -> tuple[str, str]:
        shown, kind = describe_value(value.item()), type(self._space).__name__
        return "space", f"{self.name} is {shown}, which its {kind} space does not contain"

    def shows_something(self, value: np.ndarray) -> bool:
        return value.item() is not None

    def as_bytes(self, value: np.ndarray) -> bytes:
        return repr(_content(value)).encode()


def _content(value: Any, depth: int = 0) -> Any:
    """Plain data that is equal for equal values, wherever in memory they are."""
    if value is None or isinstance(value, (str, bytes, int, float, np.generic)):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.shape, value.tobytes()
    if depth == _DEEPEST:
        return None
    if isinstance(value, (Mapping, set, frozenset)):
        items = value.items() if isinstance(value, Mapping) else value
        return sorted(repr(_content(item, depth + 1)) for item in items)
    if isinstance(value, (Sequence, np.ndarray)):
        ordered = value.flat if isinstance(value, np.ndarray) else value
        return [_content(item, depth + 1) for item in ordered]
    return _content(_attributes(value), depth + 1)


def _attributes(value: Any) -> dict[str, Any]:
    slots = {
        name: getattr(value, name, None)
        for kind in type(value).__mro__
        if "__slots__" in vars(kind)
        for name, member in vars(kind).items()
        if isinstance(member, MemberDescriptorType)
    }
    return {**slots, **getattr(value, "__dict__", {})}


def _bounds(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    count = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return starts(space), starts(space) + count - 1


def _fields(name: str, space: Space[Any] | None) -> list[_Field]:
    return [
        (_ObjectField if leaf.dtype.hasobject else _Field)(name, leaf.path, leaf.space)
        for leaf in (() if space is None else leaves(space))
    ]


class Inspector:
    """Reads the first row of a runner's batches."""

    def __init__(self, spec: Spec) -> None:
        self._state = _fields("state", spec.state_space)
        self._obs = {
            name: _fields("observation", group.observation_space)
            for name, group in spec.groups.items()
        }
        self._masks = [
            (name, leaf.path, branch_offsets(sizes))
            for name, group in spec.groups.items()
            for leaf in leaves(group.action_space)
            if (sizes := branch_sizes(leaf)) is not None
        ]

    def problems(self, batch: Batch) -> Iterator[tuple[str, str, str]]:
        """The kind, the field and a description of each thing that is wrong."""
        for name, fields in self._obs.items():
            group = batch.groups[name]
            arrays = [field.read(group.obs)[0] for field in fields]
            for field, array in zip(fields, arrays, strict=True):
                for member in np.flatnonzero(field.wrong(array).reshape(len(array), -1).any(1)):
                    # The runner shows zeros for an agent that has nothing to see.
                    if group.acting[0, member] or any(
                        other.shows_something(part[member, ...])
                        for other, part in zip(fields, arrays, strict=True)
                    ):
                        kind, fact = field.describe(array[member, ...])
                        yield kind, field.name, f"for agent {group.agents[member]!r}, {fact}"
        for field in self._state:
            if field.wrong(value := field.read(batch.state)[0, ...]).any():
                kind, fact = field.describe(value)
                yield kind, field.name, fact
        for name, path, offsets in self._masks:
            group, action = batch.groups[name], f"action{format_path(path)}"
            is_open = np.logical_or.reduceat(pick(group.action_masks, path)[0], offsets, axis=1)
            for member, branch in np.argwhere(~is_open & group.acting[0, :, None]):
                fact = f"the mask leaves branch {branch} of its {action} no value"
                yield "empty-mask", action, f"agent {group.agents[member]!r} must act, but {fact}"

    def digest(self, batch: Batch) -> dict[str, int]:
        """A checksum for each part, so that two plays can be compared without keeping either."""
        groups = batch.groups
        flags = batch.terminated, batch.truncated, batch.done, batch.alive, batch.acting
        parts = {
            "observations": [
                field.as_bytes(field.read(groups[name].obs)[:1])
                for name in groups
                for field in self._obs[name]
            ],
            "action masks": [
                pick(groups[name].action_masks, path)[:1].tobytes() for name, path, _ in self._masks
            ],
            "states": [field.as_bytes(field.read(batch.state)[:1]) for field in self._state],
            "rewards": [batch.rewards[:1].tobytes()],
            "flags": [array[:1].tobytes() for array in flags],
        }
        return {name: zlib.crc32(b"".join(pieces)) for name, pieces in parts.items()}


def watch_dicts(env: Any, note: Callable[[str, str], None]) -> None:
    """Call `note(dict name, problem)` when `env.step` leaves out an agent that acted.

    The adapters fill such gaps with zeros, so a batch does not show them.
    """
    step = env.step

    @functools.wraps(step)
    def watched(actions: Any) -> Any:
        acted = list(actions)
        result = step(actions)
        if isinstance(result, (tuple, list)) and len(result) == 5:
            for name, problem in _gaps(acted, result, getattr(env, "agents", acted)):
                note(name, problem)
        return result

    with contextlib.suppress(AttributeError):  # an env with slots
        env.step = watched


def _gaps(acted: list[Any], result: Any, listed: Any) -> Iterator[tuple[str, str]]:
    def flagged(flags: Any, agent: Any) -> bool:
        return bool(flags.get(agent) if isinstance(flags, Mapping) else flags)

    for agent in acted:
        terminated, truncated = flagged(result[2], agent), flagged(result[3], agent)
        for name, entries in zip(_STEP_DICTS, result, strict=False):
            # Nothing is learnt from what a terminated agent sees.
            excused = terminated and name == "observations"
            if isinstance(entries, Mapping) and agent not in entries and not excused:
                yield name, f"agent {agent!r} acted, but is missing from the {name}"
        if agent not in listed and not (terminated or truncated):
            yield "agents", f"agent {agent!r} left `agents` without being terminated or truncated"
