"""Finds `gym:` games in Gymnasium's registry, or else in that of the old `gym` package."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Container, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import find_highest_version, get_env_id, parse_env_id

from vecenv.errors import ConfigError, pip_install, require
from vecenv.games.common.naming import Factory, WithOptions, suggest

# Packages that register their games when imported, by how those games' ids begin.
_REGISTERS = {
    "Foraging": "lbforaging",
    "rware": "rware",
    "ALE/": "ale_py",
    "MiniGrid-": "minigrid",
    "BabyAI-": "minigrid",
    "MultiGrid-": "multigrid.envs",
    "mobile-": "mobile_env",
}


def resolve(game_id: str, kwargs: Mapping[str, Any]) -> Factory:
    """`game_id` is a registered id, or `module:id` to import the module first."""
    module, _, env_id = game_id.rpartition(":")
    if not module and env_id not in gymnasium.registry:
        module = next((name for start, name in _REGISTERS.items() if env_id.startswith(start)), "")
    if module:
        require(module, f"run: {pip_install(module.partition('.')[0])}")
    if env_id not in gymnasium.registry and env_id in _old_ids():
        return WithOptions(_build_old, module, env_id, dict(kwargs))
    return WithOptions(_build, module, _newest(env_id), dict(kwargs))


def _old_ids() -> Container[str]:
    """The ids in the old `gym` package's registry, which has none unless it has been imported."""
    registry = getattr(sys.modules.get("gym.envs.registration"), "registry", {})
    return registry if isinstance(registry, dict) else {spec.id for spec in registry.all()}


def _newest(env_id: str) -> str:
    if env_id in gymnasium.registry:
        return env_id
    try:
        namespace, name, version = parse_env_id(env_id)
    except gymnasium.error.Error:
        pass
    else:
        if version is None and (newest := find_highest_version(namespace, name)) is not None:
            return get_env_id(namespace, name, newest)
    raise ConfigError(
        f"unknown game 'gym:{env_id}'. {suggest(env_id, gymnasium.registry)} "
        "If a package registers it, write gym:package:id"
    )


def _build(module: str, env_id: str, kwargs: Mapping[str, Any]) -> Any:
    if module:
        importlib.import_module(module)
    # The runner checks every step itself, and Gymnasium's checker objects to a list of rewards.
    return gymnasium.make(env_id, **{"disable_env_checker": True, **kwargs})


def _build_old(module: str, env_id: str, kwargs: Mapping[str, Any]) -> Any:
    importlib.import_module(module or "gym")
    return importlib.import_module("gym").make(env_id, **kwargs)
