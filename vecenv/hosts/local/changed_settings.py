"""Carries to a worker the plain values of the game's imported classes and modules.

A worker imports them afresh, and so would lose what the script has changed. Nothing remembers the
values at import, so all are sent, and the worker takes those that differ from its own.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import enum
import importlib
import pathlib
import pickle
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space

from vecenv.errors import ConfigError
from vecenv.hosts.local.assignments import Script, kept_per_process, read_script
from vecenv.hosts.local.game_code import GameCode, Place, is_users
from vecenv.values.sharing import is_shared
from vecenv.worker.streams import Template

_ATOMS = (type(None), int, float, complex, range, np.generic, np.dtype, enum.Enum, pathlib.PurePath)
_RECORDS = (types.SimpleNamespace, argparse.Namespace)
_DEFAULTS = ("__defaults__", "__kwdefaults__")
# Anything larger is a table rather than a setting, and would make every worker slow to start.
_MOST_ITEMS, _BYTES_PER_ITEM = 10_000, 100
_DEEPEST = 4
_MISSING = object()


class _Value(NamedTuple):
    """`identity` tells which names are bound to one object."""

    data: bytes
    identity: int


# For an object that holds more than settings, those that it does hold, by key or attribute.
_Parts = dict[Any, Any]


class Settings:
    """The settings of the code that `factories` use, as they stand now.

    Args:
        dumps: Raises `ConfigError` for a value that cannot reach the worker.
    """

    def __init__(self, factories: Iterable[Any], dumps: Callable[[Any, str], bytes]) -> None:
        self._places: dict[Place, _Parts] = {}
        code = GameCode(factories)
        self._called = code.called
        self._script = read_script() if code.places else Script(set(), set(), set())
        self._applied = False
        for place, owner in code.places.items():
            parts: _Parts = {}
            for name, value in list(vars(owner).items()):
                is_chosen = name in self._script.chosen
                hidden = "__" if is_users(place.module) else "_"
                if is_chosen or not name.startswith(hidden):
                    what = ".".join(filter(None, [*place, name]))
                    found = _Capture(dumps, what, is_chosen).of(value, 0)
                    parts |= {name: found} if found else {}
            self._places[place] = parts

    def apply(self, dumps: Callable[[Any, str], bytes]) -> None:
        """In the worker. Only the first call does anything."""
        if self._applied:
            return
        self._applied, update = True, _Update(dumps)
        for place, parts in self._places.items():
            # If the game needs a module that cannot be imported here, its own import will say so.
            with contextlib.suppress(Exception):
                owner: Any = importlib.import_module(place.module)
                for name in filter(None, place.path.split(".")):
                    owner = getattr(owner, name)
                update.compare(owner, parts, ())
        names: set[str] = set()
        attributes: set[str] = set()
        if not all(map(self._is_meant, update.changes)):
            names, attributes = kept_per_process(self._places, self._called, self._script)
        # The parts of a value come before it, so that it finds them equal and keeps them.
        for change in sorted(update.changes, key=lambda change: len(change.new.data)):
            is_state = names.intersection(change.path) or attributes.intersection(change.path[1:])
            if not is_state or self._is_meant(change):
                update.make(change)

    def _is_meant(self, change: _Change) -> bool:
        """Shared memory that an import has made is for all processes, whoever writes to it."""
        return (
            change.path[-1] in self._script.chosen
            or is_shared(change.old)
            or (change.path[0] in self._script.chosen and isinstance(change.holder, dict))
        )


class _Capture:
    """Reads one value. If the script is known to have set it, it must get through."""

    def __init__(self, dumps: Callable[[Any, str], bytes], what: str, is_chosen: bool) -> None:
        self._dumps, self._what, self._is_chosen = dumps, what, is_chosen

    def of(self, value: Any, depth: int) -> _Value | _Parts | None:
        if _is_plain(value, _MOST_ITEMS * (1000 if self._is_chosen else 1)):
            try:
                return _Value(self._dumps(value, self._what), id(value))
            except ConfigError:
                if self._is_chosen:
                    raise
                return None
        if self._is_chosen and not depth and _is_replaceable(value):
            with contextlib.suppress(ConfigError):  # the script may have set another of this name
                return _Value(self._dumps(value, self._what), id(value))
        entries = _entries(value)
        if depth == _DEEPEST or len(entries) > _MOST_ITEMS // _BYTES_PER_ITEM:
            return None
        named = [(key, item) for key, item in entries.items() if type(key) in (str, int)]
        return {key: found for key, item in named if (found := self.of(item, depth + 1))}


def _is_replaceable(value: Any) -> bool:
    """Copies of a generator would make the workers play alike."""
    if isinstance(value, (types.ModuleType, classmethod, staticmethod, property)):
        return False
    template = Template(value)
    return not template.generators and not template.iterators


def _entries(value: Any) -> dict[Any, Any]:
    kind = type(value)
    if issubclass(kind, dict):
        return dict(dict.items(value))
    if kind is types.FunctionType:  # its defaults may have been read from a setting, at import
        is_ours = is_users(value.__module__)
        return {name: given for name in _DEFAULTS if is_ours and (given := getattr(value, name))}
    if issubclass(kind, (type, types.ModuleType)):
        return {}
    has_fields = _is_record(kind) or is_users(kind.__module__)
    return dict(getattr(value, "__dict__", {})) if has_fields else {}


def _is_record(kind: type) -> bool:
    return issubclass(kind, _RECORDS) or dataclasses.is_dataclass(kind)


def _is_plain(value: Any, room: int) -> bool:
    """Whether it is data throughout, of no more than `room` items. What is shared counts as one."""
    todo, seen = [value], set()
    while todo and room >= 0:
        kind = type(part := todo.pop())
        if issubclass(kind, (str, bytes)):
            room -= len(part) // _BYTES_PER_ITEM
        elif issubclass(kind, _ATOMS) or id(part) in seen:
            continue
        elif issubclass(kind, (dict, list, tuple, set, frozenset)):
            if (room := room - len(part)) >= 0:
                todo += [*part, *dict.values(part)] if issubclass(kind, dict) else part
        elif _is_record(kind):
            todo += (_children(part) or {}).values()
        elif issubclass(kind, Space) or is_shared(part):
            continue
        elif kind is np.ndarray and not part.dtype.hasobject:
            room -= part.nbytes // _BYTES_PER_ITEM
        else:
            return False
        seen.add(id(part))
    return room >= 0


class _Change(NamedTuple):
    holder: Any
    path: tuple[Any, ...]
    old: Any
    new: _Value


class _Update:
    """Changes objects in place where it can, so that other names for them see the change too."""

    def __init__(self, dumps: Callable[[Any, str], bytes]) -> None:
        self.changes: list[_Change] = []
        self._dumps = dumps
        self._ours: dict[int, Any] = {}  # by the identity of the caller's object
        self._taken: set[int] = set()

    def compare(self, holder: Any, parts: _Parts, path: tuple[Any, ...]) -> None:
        is_owner = not path
        entries = vars(holder) if is_owner else _entries(holder)
        for key, new in parts.items():
            old = entries.get(key, _MISSING)
            if isinstance(new, dict):
                if _entries(old) or isinstance(old, dict):
                    self.compare(old, new, (*path, key))
            elif self._is_same(old, new):
                self._take(old, new)
            else:
                self.changes.append(_Change(holder, (*path, key), old, new))

    def _is_same(self, old: Any, new: _Value) -> bool:
        with contextlib.suppress(Exception):
            if old is not _MISSING:
                return self._dumps(old, "") == new.data or self._equal(old, pickle.loads(new.data))
        return False

    def _equal(self, old: Any, new: Any) -> bool:
        """By structure, since equal sets, or equal strings that are one object, pickle unlike."""
        todo, seen = [(old, new)], {}
        while todo:
            old, new = pair = todo.pop()
            if type(old) is not type(new):
                return False
            if (id(old), id(new)) in seen:
                continue
            seen[id(old), id(new)] = pair
            if isinstance(old, (Space, str, int)):  # a space, whatever state its generator is in
                is_equal = old == new
            elif isinstance(old, (set, frozenset)):
                is_equal = len(old) == len(new) and all(
                    any(self._equal(ours, theirs) for theirs in new - old) for ours in old - new
                )
            elif (ours := _children(old)) is None:
                is_equal = self._dumps(old, "") == self._dumps(new, "")
            else:
                theirs = _children(new) or {}
                is_equal = len(ours) == len(theirs)
                if ours.keys() == theirs.keys():
                    todo += [(ours[key], theirs[key]) for key in ours]
                else:  # the keys may be objects that equal only themselves
                    todo += zip(ours.items(), theirs.items(), strict=False)
            if not is_equal:
                return False
        return True

    def _merged(self, old: Any, new: Any, depth: int = 0) -> Any:
        """`new`, with the worker's own objects for the parts of it that have not changed."""
        with contextlib.suppress(ConfigError):
            if depth and self._equal(old, new):
                return old
        if type(old) is not type(new) or depth == _DEEPEST:
            return new
        ours = _children(old) or {}
        parts = {
            key: self._merged(ours[key], part, depth + 1) if key in ours else part
            for key, part in (_children(new) or {}).items()
        }
        if isinstance(new, tuple):
            return tuple(parts.values()) if type(new) is tuple else new
        for key, part in parts.items():
            _put(new, key, part)
        return new

    def _take(self, ours: Any, new: _Value) -> None:
        self._ours.setdefault(new.identity, ours)
        self._taken.add(id(ours))

    def make(self, change: _Change) -> None:
        holder, path, old, new = change
        if new.identity not in self._ours:
            value = self._merged(old, pickle.loads(new.data))
            is_free = type(old) is type(value) and id(old) not in self._taken
            self._take(old if is_free and _overwrite(old, value) else value, new)
        _put(holder, path[-1], self._ours[new.identity])


def _children(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, (list, tuple)):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return dict(value)
    if not _is_record(type(value)):
        return None
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    named = {field.name: getattr(value, field.name, None) for field in fields}
    return named | getattr(value, "__dict__", {})


def _put(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, (dict, list)):
        holder[key] = value
    elif isinstance(holder, type):
        setattr(holder, key, value)
    else:
        object.__setattr__(holder, key, value)  # even if it is frozen


def _overwrite(old: Any, value: Any) -> bool:
    if type(old) is list:
        old[:] = value
    elif type(old) in (dict, set):
        old.clear()
        old.update(value)
    else:
        return (
            _is_record(type(old))
            and hasattr(old, "__dict__")
            and _overwrite(vars(old), vars(value))
        )
    return True
