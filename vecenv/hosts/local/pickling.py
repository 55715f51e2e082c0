"""Gets factories, and the games registered at run time, into a fresh interpreter."""

from __future__ import annotations

import contextlib
import copy
import functools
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

from vecenv.errors import ConfigError
from vecenv.hosts.local.attaching import Attacher, Unshareable
from vecenv.hosts.local.changed_settings import Settings
from vecenv.values.copying import kept_copy
from vecenv.worker.commands import Builder
from vecenv.worker.streams import StreamBuilder, Template, global_generators, with_own_streams

_ALWAYS_THERE = {"vecenv", "cloudpickle", "gymnasium", "numpy", *sys.stdlib_module_names}
_REGISTRIES = (
    ("gymnasium", "registry"),
    ("pettingzoo", "aec_registry"),
    ("pettingzoo", "parallel_registry"),
)
_PLAIN = (type(None), bool, int, float, str)
_FACTORY = "the game's factory"
_portable_specs: dict[int, tuple[Any, Any, Any]] = {}


class _Pickler(cloudpickle.Pickler):
    """Sends code by value, as for `__main__`, from any module that a worker could not import.

    Such are a script in a child of `multiprocessing`, and a file that was loaded by its path.
    """

    def __init__(
        self, file: io.BytesIO, registered: contextlib.ExitStack, attacher: Attacher
    ) -> None:
        super().__init__(file)
        self._registered = registered
        self._attacher = attacher
        self._globals = {id(found): (module, name) for module, name, found in global_generators()}
        self._seen = set(cloudpickle.list_registry_pickle_by_value())

    def reducer_override(self, obj: Any) -> Any:
        if id(obj) in self._globals:  # as behind `random.choice`; copies would all draw alike
            return _imported, self._globals[id(obj)]
        if (reduced := self._attacher.reduce(obj)) is not NotImplemented:
            return reduced
        if isinstance(obj, (type, types.FunctionType)) and obj.__module__ not in self._seen:
            self._seen.add(obj.__module__)
            module = sys.modules.get(obj.__module__)
            if module is not None and _is_stray(module):
                cloudpickle.register_pickle_by_value(module)
                self._registered.callback(cloudpickle.unregister_pickle_by_value, module)
        return super().reducer_override(obj)


def _imported(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def _is_stray(module: types.ModuleType) -> bool:
    top = module.__name__.partition(".")[0]
    if not str(getattr(module, "__file__", "")).endswith(".py") or top in _ALWAYS_THERE:
        return False
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
    return module.__name__ in sys.modules and not any(f.find_spec(top, None) for f in finders)


def pickle_for_worker(value: Any, what: str, attacher: Attacher | None = None) -> bytes:
    """What is there to be shared is passed by reference, so keep it until it has been loaded."""
    try:
        with io.BytesIO() as file, contextlib.ExitStack() as registered:
            _Pickler(file, registered, attacher or Attacher(False)).dump(value)
            return file.getvalue()
    except Unshareable as error:
        raise ConfigError(f"{what} cannot be sent to a worker process: {error}") from None
    except Exception as error:
        raise ConfigError(
            f"{what} cannot be sent to a worker process: {error}. Create such things as locks, "
            "sockets and open files inside the game, or pass workers=0"
        ) from error


def pickle_arguments(command: Any, is_remote: bool = False) -> bytes:
    data = pickle_for_worker(command, "an argument", Attacher(is_remote))
    Template(command).refuse_iterators("an argument")
    return data


class Shipped:
    """A callable that is unpickled on first use, so that a failed import is the game's error."""

    def __init__(
        self, function: Any, what: str, attacher: Attacher, settings: Settings | None = None
    ) -> None:
        self._data = pickle_for_worker(function, what, attacher)
        self._settings = settings
        self._function: Any = None
        self._shared = attacher.shared  # which a restarted worker will attach to again

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_shared": []}

    def _load(self) -> Any:
        if self._function is None:
            self._function = pickle.loads(self._data)
            if self._settings is not None:
                self._settings.apply(pickle_for_worker)
        return self._function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._load()(*args, **kwargs)

    @property
    def metadata(self) -> Any:
        """Gymnasium reads the render modes here."""
        return self._load().metadata


def prepare_builders(
    builders: Mapping[int, Builder], *, for_fork: bool = False, is_remote: bool = False
) -> Mapping[int, Builder]:
    """The builders as workers need them. Raises `ConfigError` for what cannot reach one."""
    if all(isinstance(builder, Shipped) for builder in builders.values()):  # by Ray's driver
        return builders
    own = with_own_streams(builders, for_workers=True)
    distinct: dict[int, StreamBuilder] = {id(builder): builder for builder in own.values()}
    for builder in distinct.values():
        builder.template.refuse_iterators(_FACTORY)
    if for_fork:
        return own
    attacher = Attacher(is_remote)
    factories = [builder.template.value for builder in distinct.values()]
    settings = Settings(factories, functools.partial(pickle_for_worker, attacher=attacher))
    shipped = {key: Shipped(each, _FACTORY, attacher, settings) for key, each in distinct.items()}
    return {env: shipped[id(builder)] for env, builder in own.items()}


def export_registrations(is_remote: bool = False) -> bytes:
    """Gymnasium's and PettingZoo's registries as they stand in this process."""
    found = {}
    for package, name in _REGISTRIES:
        specs = getattr(sys.modules.get(package), name, {}).values()
        if portable := list(filter(None, [_portable(spec, is_remote) for spec in specs])):
            found[package, name] = portable
    return pickle.dumps(found)


def _portable(spec: Any, is_remote: bool) -> Any:
    """A registration that a worker can unpickle without importing its game.

    `None` if it cannot travel, which matters only if it is used; then it is not found.
    """
    plain = {key: value for key, value in spec.kwargs.items() if type(value) in _PLAIN}
    editable = plain, getattr(spec, "max_episode_steps", None)
    if (known := _portable_specs.get(id(spec))) is not None and known[1] == editable:
        return known[2]
    others = {key: value for key, value in spec.kwargs.items() if key not in plain}
    result, attacher = copy.copy(spec), Attacher(is_remote)
    try:
        changes: dict[str, Any] = {"kwargs": plain}
        if others or callable(spec.entry_point):
            entry = _Entry(spec.entry_point, others)
            changes["entry_point"] = Shipped(entry, spec.id, attacher)
        if getattr(spec, "vector_entry_point", None) is not None:
            changes["vector_entry_point"] = None  # a worker builds single envs
        for key, value in changes.items():
            object.__setattr__(result, key, value)  # even if it is frozen
        pickle.dumps(result)
    except Exception:
        result = None
    # Such are the thousands that some packages register.
    if isinstance(spec.entry_point, str) and not attacher.shared:
        _portable_specs[id(spec)] = spec, editable, result  # the spec keeps its id taken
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
        return self._load()(**{**kept_copy(self._kwargs), **kwargs})

    @property
    def metadata(self) -> Any:
        return self._load().metadata


def install_registrations(data: bytes) -> None:
    for (package, name), specs in pickle.loads(data).items():
        registry = getattr(importlib.import_module(package), name)
        for spec in specs:  # the package's own too, which the script may have changed
            if vector := getattr(registry.get(spec.id), "vector_entry_point", None):
                spec.vector_entry_point = vector
            registry[spec.id] = spec
    # A factory that imports a game's package will register its games a second time.
    warnings.filterwarnings("ignore", message=".*Overriding environment")
