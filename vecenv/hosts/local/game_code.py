"""Finds the imported classes and modules whose settings a factory's game may read."""

from __future__ import annotations

import enum
import functools
import gc
import os
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from vecenv.values.functions import SCRIPTS, code_in, globals_of, is_imported, operands

_INSTALLED = {"site-packages", "dist-packages"}
_PETTINGZOOS_FACTORIES = ("env", "parallel_env", "raw_env")
_MOST_ITEMS = 1000  # a longer container holds data, not games
_PLAIN = {type(None), bool, int, float, bytes}


class Place(NamedTuple):
    """A module, or with a `path` a class in it."""

    module: str
    path: str = ""


def is_users(module: Any) -> bool:
    """Whether the module of this name is neither installed, nor Python's, nor vecenv's."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if not isinstance(file, str) or _is_ours(module):
        return module in SCRIPTS or module not in sys.modules
    return _INSTALLED.isdisjoint(file.split(os.sep))


def _is_ours(module: Any) -> bool:
    top = str(module).partition(".")[0]
    if top in sys.stdlib_module_names:  # unless a file of the user's hides it, as `code.py` would
        file = getattr(sys.modules.get(top), "__file__", None) or os.__file__
        return file.startswith((os.path.dirname(os.__file__), sys.base_exec_prefix))
    return top == "vecenv"


class GameCode:
    """The user's code that the factories mention, however indirectly, and any installed game.

    Attributes:
        places: The classes and modules that a worker will import.
        called: The names in the functions that are no methods, such as the factories.
    """

    def __init__(self, factories: Iterable[Any]) -> None:
        self.places: dict[Place, Any] = {}
        self.called: set[str] = set()
        seen, todo = {}, list(factories)
        while todo:
            if type(part := todo.pop()) not in _PLAIN and id(part) not in seen:
                seen[id(part)] = part
                todo += self._visit(part)

    def _visit(self, part: Any) -> Iterable[Any]:
        """Note what has settings, and give what it leads to."""
        kind = type(part)
        if kind is str:
            return _named_by(part)
        if issubclass(kind, type):
            return self._visit_class(part)
        if kind is types.FunctionType:
            return self._visit_function(part)
        if issubclass(kind, types.ModuleType):
            if is_users(part.__name__):
                self._note_module(part.__name__)
            return ()
        if issubclass(kind, (dict, list, tuple)):
            return gc.get_referents(part) if len(part) <= _MOST_ITEMS else ()
        wrappers = (functools.partial, types.MethodType, staticmethod, classmethod, property)
        is_open = issubclass(kind, wrappers) or str(kind.__module__).startswith("vecenv.")
        if is_open or kind.__name__ == "_lru_cache_wrapper" or is_users(kind.__module__):
            return [kind, *gc.get_referents(part)]
        return [kind]

    def _note_module(self, name: str) -> None:
        module = sys.modules.get(name)
        if name not in SCRIPTS and getattr(module, "__file__", None) and not _is_ours(name):
            self.places[Place(name)] = module

    def _visit_class(self, kind: type) -> Iterator[Any]:
        is_game = all(any(n in vars(base) for base in kind.__mro__) for n in ("reset", "step"))
        for base in kind.__mro__:
            if (is_game or is_users(base.__module__)) and is_imported(base):
                self._note_module(base.__module__)
                if Place(base.__module__) in self.places and not issubclass(base, enum.Enum):
                    self.places[Place(base.__module__, base.__qualname__)] = base
            if is_users(base.__module__):
                yield from vars(base).values()

    def _visit_function(self, function: types.FunctionType) -> Iterator[Any]:
        yield from gc.get_referents(*function.__closure__ or ())
        mentioned = list(globals_of(function).values())
        if not is_users(function.__globals__.get("__name__")):
            # It may be a library's factory, which names its game's class.
            yield from [each for each in mentioned if issubclass(type(each), type)]
            return
        if is_imported(function):
            self._note_module(function.__module__)
        codes = list(code_in(function.__code__))
        names = {name for code in codes for name in code.co_names}
        if "." not in function.__qualname__.rpartition("<locals>.")[2]:
            self.called |= {function.__name__, *names}
        yield from (function.__defaults__, function.__kwdefaults__)
        yield from [text for code in codes for text in code.co_consts if type(text) is str]
        package = function.__globals__.get("__package__")
        for name in operands(function.__code__, "IMPORT_NAME"):  # it may be relative
            spellings = name, f"{package}.{name}".rstrip(".")
            mentioned += [sys.modules[each] for each in spellings if each in sys.modules]
        modules = set()
        for each in mentioned:  # which grows, with the attributes of the modules among them
            if issubclass(type(each), types.ModuleType) and id(each) not in modules:
                modules.add(id(each))
                mentioned += [vars(each)[name] for name in names if name in vars(each)]
            yield each


def _named_by(text: str) -> Iterator[Any]:
    """The game, if the text is an id or an import path and the game has been imported."""
    module, _, name = text.rpartition(":")
    if (spec := getattr(sys.modules.get("gymnasium"), "registry", {}).get(name)) is not None:
        yield from (spec.entry_point, spec.kwargs)
    if module in sys.modules:
        yield vars(sys.modules[module]).get(name)
    if "." in text and text in sys.modules:
        yield from map(vars(sys.modules[text]).get, _PETTINGZOOS_FACTORIES)
