"""Finds `pettingzoo:` games among the installed packages, without importing any game."""

from __future__ import annotations

import dataclasses
import importlib
import importlib.util
import pkgutil
import re
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vecenv.errors import ConfigError, MissingPackageError, pip_install
from vecenv.games.common.naming import Factory, WithOptions, suggest
from vecenv.games.pettingzoo.moved import whereabouts
from vecenv.games.registry.adapting import adapt
from vecenv.spec.game import Game

# Where a name occurs twice, the earlier package wins.
_PACKAGES = (
    "mpe2",
    "magent2.environments",
    *[f"pettingzoo.{kind}" for kind in ("sisl", "classic", "butterfly", "atari", "mpe", "magent")],
)
_INSTALL = f"run: {pip_install('pettingzoo mpe2')}"
_NAME = re.compile(r"(?:(?P<kind>\w+)[/.])?(?P<stem>.*?)(?:[_-]v(?P<version>\d+))?", re.DOTALL)


def installed_games() -> dict[str, dict[int, str]]:
    """The module of each version of each game."""
    games: dict[str, dict[int, str]] = {}
    for package in _PACKAGES:
        top, *rest = package.split(".")
        found = importlib.util.find_spec(top)
        roots = (found.submodule_search_locations if found else None) or ()
        for module in pkgutil.iter_modules([str(Path(root, *rest)) for root in roots]):
            if match := re.fullmatch(r"(\w+)_v(\d+)", module.name):
                versions = games.setdefault(match[1], {})
                versions.setdefault(int(match[2]), f"{package}.{module.name}")
    return games


def resolve(game_id: str, kwargs: Mapping[str, Any]) -> Factory:
    parts = _NAME.fullmatch(game_id)
    assert parts is not None
    elsewhere = whereabouts(parts["stem"])
    if importlib.util.find_spec("pettingzoo") is None:
        remedy = f", and {elsewhere}" if elsewhere else f"; {_INSTALL}"
        raise MissingPackageError(f"pettingzoo:{game_id} needs PettingZoo{remedy}")
    games = installed_games()
    versions = games.get(parts["stem"], {})
    version = max(versions, default=0) if parts["version"] is None else int(parts["version"])
    if version in versions:
        return WithOptions(_from_module, versions[version], dict(kwargs))
    if registered := _find_registered(game_id):
        return WithOptions(_from_registry, *registered, dict(kwargs))
    if versions:
        installed = ", ".join(f"{parts['stem']}_v{number}" for number in sorted(versions))
        raise ConfigError(f"pettingzoo:{game_id} is not installed; there is {installed}")
    if elsewhere:
        raise ConfigError(f"pettingzoo:{game_id} {elsewhere}")
    is_mpe = game_id.startswith(("simple", "mpe", "collect_treasure"))
    if is_mpe and importlib.util.find_spec("mpe2") is None:
        raise MissingPackageError(
            f"pettingzoo:{game_id} is an MPE game, and those are in the package mpe2; {_INSTALL}"
        )
    raise ConfigError(f"unknown game 'pettingzoo:{game_id}'. {suggest(parts['stem'], games)}")


def _find_registered(game_id: str) -> tuple[str, str] | None:
    for style in ("parallel", "aec"):
        registry = getattr(sys.modules.get("pettingzoo"), f"{style}_registry", {})
        matches = [
            spec
            for spec in registry.values()
            if game_id in (spec.id, spec.name, f"{spec.namespace}/{spec.name}")
        ]
        if matches:
            return style, max(matches, key=lambda spec: spec.version or 0).id
    return None


def _from_module(path: str, kwargs: Mapping[str, Any]) -> Game:
    try:
        with warnings.catch_warnings():
            # The per-game modules are deprecated, but the only way that every release has.
            warnings.simplefilter("ignore", DeprecationWarning)
            module = importlib.import_module(path)
    except ModuleNotFoundError as error:
        top, kind, *_ = path.split(".")
        needs = f"'pettingzoo[{kind}]'" if top == "pettingzoo" else top
        raise MissingPackageError(f"{error}; run: {pip_install(needs)}") from error
    build = getattr(module, "parallel_env", None) or module.env
    return _named(build(**kwargs), path.rpartition(".")[2])


def _from_registry(style: str, game_id: str, kwargs: Mapping[str, Any]) -> Game:
    return _named(importlib.import_module("pettingzoo").make(style, game_id, **kwargs), game_id)


def _named(env: Any, game_id: str) -> Game:
    game = adapt(env)
    game.spec = dataclasses.replace(game.spec, name=f"pettingzoo:{game_id}")
    return game
