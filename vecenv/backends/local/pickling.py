"""Gets factories, and the games registered at run time, into a fresh interpreter."""

from __future__ import annotations

import contextlib
import copy
import importlib
import io
import pickle
import sys
import types
import warnings
from collections.abc import Mapping
from typing import Any

import cloudpickle
from gymnasium.envs.registration import load_env_creator

from vecenv.core.errors import ConfigError
from vecenv.core.messages import Builder

_ALWAYS_THERE = {"vecenv", "cloudpickle", "gymnasium", "numpy", *sys.stdlib_module_names}
_REGISTRIES = (
    ("gymnasium", "registry"),
    ("pettingzoo", "aec_registry"),
    ("pettingzoo", "parallel_registry"),
)
_PLAIN = (type(None), bool, int, float, str)
_portable_specs: dict[int, tuple[Any, Any]] = {}


class _Pickler(cloudpickle.Pickler):
    """Sends code by value, as for `__main__`, from any module that a worker could not import.

    Such are a script in a child of `multiprocessing`, and a file that was loaded by its path.
    """

    def __init__(self, file: io.BytesIO, registered: contextlib.ExitStack) -> None:
        super().__init__(file)
        self._registered = registered
        self._seen = set(cloudpickle.list_registry_pickle_by_value())

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, (type, types.FunctionType)) and obj.__module__ not in self._seen:
            self._seen.add(obj.__module__)
            module = sys.modules.get(obj.__module__)
            if module is not None and _is_stray(module):
                cloudpickle.register_pickle_by_value(module)
                self._registered.callback(cloudpickle.unregister_pickle_by_value, module)
        return super().reducer_override(obj)


def _is_stray(module: types.ModuleType) -> bool:
    top = module.__name__.partition(".")[0]
    if not str(getattr(module, "__file__", "")).endswith(".py") or top in _ALWAYS_THERE:
        return False
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    return module.__name__ in sys.modules and not any(f.find_spec(top, None) for f in finders)


def pickle_for_worker(value: Any, what: str) -> bytes:
    try:
        with io.BytesIO() as file, contextlib.ExitStack() as registered:
            _Pickler(file, registered).dump(value)
            return file.getvalue()
    except Exception as error:
        raise ConfigError(
            f"{what} cannot be sent to a worker process: {error}. Create such things as locks, "
            "sockets and open files inside the game, or pass workers=0"
        ) from error


class Shipped:
    """A callable that is unpickled on first use, so that a failed import is the game's error."""

    def __init__(self, function: Any, what: str) -> None:
        self._data = pickle_for_worker(function, what)
        self._function: Any = None

    def _load(self) -> Any:
        if self._function is None:
            self._function = pickle.loads(self._data)
        return self._function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._load()(*args, **kwargs)

    @property
    def metadata(self) -> Any:
        """Gymnasium reads the render modes here."""
        return self._load().metadata


def pickle_builders(builders: Mapping[int, Builder]) -> dict[int, Builder]:
    distinct = {id(builder): builder for builder in builders.values()}
    shipped = {key: Shipped(builder, "the game's factory") for key, builder in distinct.items()}
    return {env: shipped[id(builder)] for env, builder in builders.items()}


def export_registrations() -> bytes:
    """Gymnasium's and PettingZoo's registries as they stand in this process."""
    found = {}
    for package, name in _REGISTRIES:
        specs = getattr(sys.modules.get(package), name, {}).values()
        if portable := list(filter(None, map(_portable, specs))):
            found[package, name] = portable
    return pickle.dumps(found)


def _portable(spec: Any) -> Any:
    """A registration that a worker can unpickle without importing its game.

    `None` if it cannot travel, which matters only if it is used; then it is not found.
    """
    if (known := _portable_specs.get(id(spec))) is not None and known[0] is spec:
        return known[1]
    plain = {key: value for key, value in spec.kwargs.items() if type(value) in _PLAIN}
    others = {key: value for key, value in spec.kwargs.items() if key not in plain}
    result = copy.copy(spec)
    try:
        changes: dict[str, Any] = {"kwargs": plain}
        if others or callable(spec.entry_point):
            changes["entry_point"] = Shipped(_Entry(spec.entry_point, others), spec.id)
        if getattr(spec, "vector_entry_point", None) is not None:
            changes["vector_entry_point"] = None  # a worker builds single envs
        for key, value in changes.items():
            object.__setattr__(result, key, value)  # even if it is frozen
        pickle.dumps(result)
    except Exception:
        result = None
    if isinstance(spec.entry_point, str):  # such are the thousands that some packages register
        _portable_specs[id(spec)] = spec, result
    return result


class _Entry:
    """A registration's entry point, with those of its arguments that may need an import."""

    def __init__(self, entry_point: Any, kwargs: Mapping[str, Any]) -> None:
        self._entry_point = entry_point
        self._kwargs = kwargs

    def _load(self) -> Any:
        entry = self._entry_point
        return load_env_creator(entry) if isinstance(entry, str) else entry

    def __call__(self, **kwargs: Any) -> Any:
        return self._load()(**{**copy.deepcopy(self._kwargs), **kwargs})

    @property
    def metadata(self) -> Any:
        return self._load().metadata


def install_registrations(data: bytes) -> None:
    for (package, name), specs in pickle.loads(data).items():
        registry = getattr(importlib.import_module(package), name)
        for spec in specs:
            registry.setdefault(spec.id, spec)
    # A factory that imports a game's package will register its games a second time.
    warnings.filterwarnings("ignore", message=".*Overriding environment")
