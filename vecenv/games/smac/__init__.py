"""StarCraft II: builds SMAC, SMACv2 and SMAClite by name."""

from __future__ import annotations

import copy
import importlib.util
import os
import re
import sys
import tokenize
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from vecenv.errors import ConfigError, MissingPackageError, require
from vecenv.games.common.naming import WithOptions, suggest
from vecenv.games.common.options import parse_options
from vecenv.games.smac.game import SmacGame, SmacLiteGame
from vecenv.games.smac.options import SMACLITE_LIMITS, SmacLiteOptions, SmacOptions, SmacV2Options
from vecenv.spec.game import Game

_REMEDIES = {
    "smac": "install SMAC as https://github.com/oxwhirl/smac describes "
    "(`pip install smac` brings SMAC3, an unrelated project)",
    "smacv2": "install SMACv2 as https://github.com/oxwhirl/smacv2 describes",
    "smaclite": "install SMAClite as https://github.com/uoe-agents/smaclite describes",
}
_CLASSES = {"smac": "StarCraft2Env", "smacv2": "StarCraftCapabilityEnvWrapper"}
_GAME_FOLDERS = {"linux": "~/StarCraftII", "darwin": "/Applications/StarCraft II"}


def resolve_smac(game_id: str, kwargs: Mapping[str, Any]) -> Callable[..., Game]:
    options = parse_options(SmacOptions, kwargs, f"smac:{game_id}")
    _check_installation("smac", game_id)
    return WithOptions(_build, "smac", game_id, options.client_arguments(game_id))


def resolve_smacv2(game_id: str, kwargs: Mapping[str, Any]) -> Callable[..., Game]:
    map_name = game_id
    if sized := re.fullmatch(r"(terran|zerg|protoss)_(\d+)_vs_(\d+)", game_id):
        if {"n_units", "n_enemies"} & set(kwargs):
            raise ConfigError(f"smacv2:{game_id} names its team sizes; drop n_units and n_enemies")
        map_name = f"10gen_{sized[1]}"
        kwargs = {**kwargs, "n_units": int(sized[2]), "n_enemies": int(sized[3])}
    options = parse_options(SmacV2Options, kwargs, f"smacv2:{game_id}")
    _check_installation("smacv2", map_name)
    return WithOptions(_build, "smacv2", game_id, options.client_arguments(map_name))


def resolve_smaclite(game_id: str, kwargs: Mapping[str, Any]) -> Callable[..., Game]:
    options = parse_options(SmacLiteOptions, kwargs, f"smaclite:{game_id}")
    if game_id != "custom" and game_id not in SMACLITE_LIMITS:
        hint = suggest(game_id, [*SMACLITE_LIMITS, "custom"])
        raise ConfigError(f"SMAClite has no map {game_id!r}. {hint}")
    if (game_id == "custom") != (options.map_file is not None):
        raise ConfigError("smaclite:custom needs the option map_file, and no other map takes it")
    if options.map_file is not None and not os.path.isfile(options.map_file):
        raise ConfigError(f"there is no map file at {os.fspath(options.map_file)}")
    _find("smaclite")
    return WithOptions(_build_lite, game_id, options)


def _find(package: str) -> Path | None:
    """The folder of the package's `env` module, if it has one."""
    if f"{package}.env" in sys.modules:
        file = getattr(sys.modules[f"{package}.env"], "__file__", None)
        return Path(file).parent if file else None
    spec = importlib.util.find_spec(package)
    if spec is None:
        raise MissingPackageError(f"{package} is not installed; {_REMEDIES[package]}")
    for folder in map(Path, spec.submodule_search_locations or ()):
        if (folder / "env").is_dir() or (folder / "env.py").is_file():
            return folder / "env"
    if package == "smac":
        raise MissingPackageError(
            f"the smac at {spec.origin} is not the StarCraft one; remove it and {_REMEDIES['smac']}"
        )
    return None


def _check_installation(package: str, map_name: str) -> None:
    folder = _find(package)
    # Read from the installed client, because people add their own maps there.
    registry = folder / "starcraft2" / "maps" / "smac_maps.py" if folder else None
    if registry is None or not registry.is_file():
        return
    with tokenize.open(registry) as source:
        maps = re.findall(r"""["']([^"'\n]+)["']\s*:\s*\{""", source.read())
    if maps and map_name not in maps:
        raise ConfigError(f"{package} has no map {map_name!r}. {suggest(map_name, maps)}")
    game = os.environ.get("SC2PATH") or _GAME_FOLDERS.get(sys.platform)
    if game and not (Path(game).expanduser() / "Versions").is_dir():
        raise MissingPackageError(
            f"StarCraft II is not at {game}; install the game and its maps as "
            f"https://github.com/oxwhirl/{package} describes, and set SC2PATH to its folder"
        )


def _build(package: str, game_id: str, arguments: Mapping[str, Any], seed: int) -> Game:
    client = getattr(require(f"{package}.env", _REMEDIES[package]), _CLASSES[package])
    # SMACv2 writes into its capability_config.
    env = client(**copy.deepcopy(arguments), seed=seed % 2**32)
    return SmacGame(env, f"{package}:{game_id}")


def _build_lite(game_id: str, options: SmacLiteOptions) -> Game:
    require("smaclite", _REMEDIES["smaclite"])
    custom: dict[str, Any] = {"map_file": os.fspath(options.map_file)} if options.map_file else {}
    env = gymnasium.make(
        f"smaclite/{game_id}-v0",
        disable_env_checker=True,
        render_mode="rgb_array",
        use_cpp_rvo2=options.use_cpp_rvo2,
        **custom,
    )
    limit = options.episode_limit or SMACLITE_LIMITS.get(game_id)
    return SmacLiteGame(env, f"smaclite:{game_id}", limit)
