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

from vecenv.errors import ConfigError
from vecenv.messages import Builder

_ALWAYS_THERE = {"vecenv", "cloudpickle", "gymnasium", "numpy", *sys.stdlib_module_names}
_REGISTRIES = (
    ("gymnasium", "registry"),
    ("pettingzoo", "aec_registry"),
    ("pettingzoo", "parallel_registry"),
)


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


def ship(value: Any, what: str) -> bytes:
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
        self._data = ship(function, what)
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


def ship_builders(builders: Mapping[int, Builder]) -> dict[int, Builder]:
    distinct = {id(builder): builder for builder in builders.values()}
    shipped = {key: Shipped(builder, "the game's factory") for key, builder in distinct.items()}
    return {env: shipped[id(builder)] for env, builder in builders.items()}


def export_registrations() -> bytes:
    """Gymnasium's and PettingZoo's registries as they stand in this process."""
    found: dict[tuple[str, str], list[bytes]] = {}
    for package, name in _REGISTRIES:
        for spec in getattr(sys.modules.get(package), name, {}).values():
            entry = spec.entry_point
            # One that cannot travel matters only if it is used, and then it is not found.
            with contextlib.suppress(ConfigError):
                spec = copy.copy(spec)
                if callable(entry):
                    object.__setattr__(
                        spec, "entry_point", Shipped(entry, spec.id)
                    )  # even if frozen
                found.setdefault((package, name), []).append(ship(spec, spec.id))
    return pickle.dumps(found)


def install_registrations(data: bytes) -> None:
    found = pickle.loads(data)
    for (package, name), specs in found.items():
        registry = getattr(importlib.import_module(package), name)
        for pickled in specs:
            with contextlib.suppress(Exception):
                spec = pickle.loads(pickled)
                registry.setdefault(spec.id, spec)
    # A factory that imports a game's package will register its games a second time.
    warnings.filterwarnings("ignore", message=".*Overriding environment")
