"""Turns a name `source:id` into a factory, in the caller's process."""

from __future__ import annotations

import contextlib
import difflib
import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from vecenv.errors import ConfigError, MissingPackageError
from vecenv.games.batched.misuse import check_instance
from vecenv.games.common.naming import Factory, WithOptions, suggest

Resolver = Callable[[str, Mapping[str, Any]], Factory]

ENTRY_POINT_GROUP = "vecenv.sources"

# By import path, so that naming one game loads no other.
_SOURCES = {
    "mock": "vecenv.games.registry.names:_resolve_mock",
    "python": "vecenv.games.registry.names:_resolve_python",
    "mpe": "vecenv.games.mpe:resolve",
    "lbf": "vecenv.games.lbf:resolve",
    "rware": "vecenv.games.rware:resolve",
    "pettingzoo": "vecenv.games.pettingzoo.names:resolve",
    "gym": "vecenv.games.gymnasium.names:resolve",
    "vmas": "vecenv.games.vmas:resolve",
    "smac": "vecenv.games.smac:resolve_smac",
    "smacv2": "vecenv.games.smac:resolve_smacv2",
    "smaclite": "vecenv.games.smac:resolve_smaclite",
    "football": "vecenv.games.football:resolve",
    "footsies": "vecenv.games.footsies:resolve",
    "malmo": "vecenv.games.malmo:resolve",
    "jaxmarl": "vecenv.games.jax.jaxmarl:resolve",
    "pgx": "vecenv.games.jax.pgx:resolve",
}
_IN_PROCESS_MOCKS = {
    "battle": "vecenv.games.mock_battle:Battle",
    "football": "vecenv.games.mock_football:Football",
}
_SERVER_MOCKS = {
    "footsies": "vecenv.games.footsies:resolve_mock",
    "malmo": "vecenv.games.malmo:resolve_mock",
}
MOCKS = (*_IN_PROCESS_MOCKS, *_SERVER_MOCKS)
# The built-in sources, and how the names of their originals may begin.
_ORIGINALS = {
    "mpe": ("pettingzoo",),
    "lbf": ("gym", "gym:lbforaging"),
    "rware": ("gym", "gym:rware"),
}


def factory_for(game: Any, kwargs: Mapping[str, Any]) -> Factory:
    if isinstance(game, str):
        return resolve(game, kwargs)
    if not callable(game):
        check_instance(game)
        raise ConfigError(
            f"game must be a name or a function that builds one, not a {type(game).__name__}; "
            "each env needs its own, so pass something like `lambda: MyGame()`"
        )
    return bind(game, kwargs, getattr(game, "__name__", "the factory"))


def resolve(name: str, kwargs: Mapping[str, Any]) -> Factory:
    source, colon, game_id = name.partition(":")
    if not colon:
        raise ConfigError(f"a game's name has the form source:id, not {name!r}. {_guess(name)}")
    if source in _SOURCES:
        resolver: Resolver = load(_SOURCES[source])
        return resolver(game_id, kwargs)
    plugins = plugin_sources()
    if source not in plugins:
        raise ConfigError(
            f"unknown source {source!r} in {name!r}. {suggest(source, [*_SOURCES, *plugins])}"
        )
    resolver = plugins[source].load()
    factory = resolver(game_id, kwargs)
    if kwargs and type(factory) is functools.partial:
        return WithOptions(factory.func, *factory.args, **factory.keywords)
    return factory


def twin_of(name: str, kwargs: Mapping[str, Any]) -> str | None:
    """The name of the built-in game that plays what this one does with these options, if any."""
    start, _, game_id = name.rpartition(":")
    for source, starts in _ORIGINALS.items():
        # Only the twin takes a reward type by name; rware would silently give no rewards.
        if start in starts and not isinstance(kwargs.get("reward_type"), str):
            with contextlib.suppress(ConfigError):
                resolve(twin := f"{source}:{game_id}", kwargs)
                return twin
    return None


def plugin_sources() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {point.name: point for point in entry_points(group=ENTRY_POINT_GROUP)}


def bind(factory: Factory, kwargs: Mapping[str, Any], name: str) -> Factory:
    """Give `kwargs` to a factory, refusing those that its signature rules out."""
    try:
        parameters = inspect.signature(factory).parameters
    except (TypeError, ValueError):
        return WithOptions(factory, **kwargs)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in kwargs:
            if key not in parameters:
                raise ConfigError(f"{name} has no option {key!r}. {suggest(key, parameters)}")
    return WithOptions(factory, **kwargs)


def load(path: str) -> Any:
    """The object at `package.module.name` or `package.module:name`."""
    module, colon, attribute = path.partition(":")
    if not colon:
        module, _, attribute = path.rpartition(".")
    if not module or not attribute:
        raise ConfigError(f"{path!r} is not an import path such as package.module.name")
    try:
        found = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingPackageError(
            f"cannot import {module} ({error}); install it, or put its folder on PYTHONPATH"
        ) from error
    for part in attribute.split("."):
        if not hasattr(found, part):
            public = [entry for entry in dir(found) if not entry.startswith("_")]
            raise ConfigError(f"{module} has no {attribute!r}. {suggest(part, public)}")
        found = getattr(found, part)
    return found


def _guess(name: str) -> str:
    from vecenv.games.pettingzoo.names import installed_games

    known = [f"mock:{mock}" for mock in MOCKS] + [f"pettingzoo:{id_}" for id_ in installed_games()]
    near = difflib.get_close_matches(name, [entry.partition(":")[2] for entry in known], n=2)
    if near:
        return suggest(name, [entry for entry in known if entry.partition(":")[2] in near])
    return f"The sources are {', '.join(_SOURCES)}."


def _resolve_mock(game_id: str, kwargs: Mapping[str, Any]) -> Factory:
    if game_id in _IN_PROCESS_MOCKS:
        return bind(load(_IN_PROCESS_MOCKS[game_id]), kwargs, f"mock:{game_id}")
    if game_id in _SERVER_MOCKS:
        factory: Factory = load(_SERVER_MOCKS[game_id])(kwargs)
        return factory
    hint = suggest(f"mock:{game_id}", [f"mock:{mock}" for mock in MOCKS])
    raise ConfigError(f"unknown game 'mock:{game_id}'. {hint}")


def _resolve_python(game_id: str, kwargs: Mapping[str, Any]) -> Factory:
    factory = load(game_id)
    if not callable(factory):
        raise ConfigError(f"python:{game_id} is not callable; name a function or a class")
    return bind(factory, kwargs, f"python:{game_id}")
