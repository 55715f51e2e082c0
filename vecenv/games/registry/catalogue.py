"""Which games can be played here, and what the others need. No game is started."""

from __future__ import annotations

import importlib.util
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import gymnasium

from vecenv.errors import ConfigError, MissingPackageError, pip_install
from vecenv.games import lbf, mpe, rware
from vecenv.games.pettingzoo.names import installed_games
from vecenv.games.registry import names
from vecenv.games.smac.options import SMACLITE_LIMITS

# The modules that games import beyond their own package, by a part of their module's path.
_IMPORTS = {
    "pettingzoo.": "pygame",
    "pettingzoo.atari": "multi_agent_ale_py",
    "pettingzoo.magent": "magent",
    "multiwalker": "Box2D",
    "waterworld": "pymunk",
    "pistonball": "pymunk",
    "chess": "chess",
    "hanabi": "shimmy",
    "holdem": "rlcard",
    **dict.fromkeys(("gin_rummy", ".uno_", "mahjong", "dou_dizhu"), "rlcard"),
    "envs.box2d": "Box2D",
    "envs.mujoco": "mujoco",
    "envs.phys2d": "jax",
    "envs.tabular": "jax",
}
_GYM_EXTRAS = {"Box2D": "box2d", "mujoco": "mujoco", "jax": "jax"}
# Each registers hundreds of ids when it is imported, so one stands for all.
_GYM_PACKAGES = {
    "lbforaging": "Foraging-8x8-2p-1f",
    "rware": "rware-tiny-2ag",
    "minigrid": "MiniGrid-Empty-8x8",
}
# What each is, and ids that exist wherever it is installed.
_FAMILIES = {
    "vmas": ("VMAS, in any of its scenarios", ("balance", "navigation", "transport")),
    "jaxmarl": (
        "JaxMARL: SMAX's maps, its particle games and Overcooked",
        ("3m", "smacv2_5_units", "MPE_simple_spread_v3", "overcooked"),
    ),
    "pgx": ("any of Pgx's board games", ("tic_tac_toe", "connect_four", "go_9x9", "chess")),
    "smac": ("StarCraft II micromanagement, on any of SMAC's maps", ("3m", "8m", "2s3z", "MMM2")),
    "smacv2": (
        "SMACv2, with teams of any size",
        ("terran_5_vs_5", "zerg_5_vs_5", "protoss_5_vs_5"),
    ),
    "smaclite": ("SMAC without StarCraft", tuple(SMACLITE_LIMITS)),
    "football": (
        "Google Research Football, in any of its scenarios",
        ("academy_3_vs_1_with_keeper", "5_vs_5", "11_vs_11_stochastic"),
    ),
    "footsies": ("a fighting game for two", ("rllib", "gym")),
}


class Source(NamedTuple):
    """`games` are ids that work here. `needs` says, in sentences, how to get the rest."""

    name: str
    about: str
    games: list[str]
    needs: list[str]


def sources() -> list[Source]:
    return [
        Source("mock", "built in, for smoke tests", list(names.MOCKS), []),
        Source("mpe", "the particle games, built in", list(mpe.GAMES), []),
        Source("lbf", "level-based foraging, built in, by lbforaging's ids", list(lbf.GAMES), []),
        Source("rware", "the robot warehouse, built in, by rware's ids", list(rware.GAMES), []),
        _pettingzoo(),
        _gym(),
        *[_family(name, about, games) for name, (about, games) in _FAMILIES.items()],
        _malmo(),
        Source("python", "your own game, as python:package.module.factory", [], []),
        *[
            Source(name, f"added by {p.module}", [], [])
            for name, p in names.plugin_sources().items()
        ],
    ]


def _has(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _lacking(path: str) -> str | None:
    return next((need for part, need in _IMPORTS.items() if part in path and not _has(need)), None)


def _needs(missing: Mapping[str, list[str]]) -> list[str]:
    def some(games: list[str]) -> str:
        return ", ".join(games[:3]) + (f" and {len(games) - 3} more" if len(games) > 3 else "")

    return [f"for {some(games)}, run: {pip_install(what)}" for what, games in missing.items()]


def _pettingzoo() -> Source:
    games: list[str] = []
    missing: dict[str, list[str]] = {}
    for game, versions in sorted(installed_games().items()):
        module = versions[max(versions)]
        if _lacking(module):
            missing.setdefault(f"'pettingzoo[{module.split('.')[1]}]'", []).append(game)
        else:
            games.append(game)
    if "simple_spread" not in games:
        missing["pettingzoo mpe2"] = ["simple_spread and the other MPE games"]
    return Source("pettingzoo", "PettingZoo's games", games, _needs(missing))


def _gym() -> Source:
    games: list[str] = []
    missing: dict[str, list[str]] = {}
    newest = {
        f"{spec.namespace}/{spec.name}" if spec.namespace else spec.name: spec.entry_point
        for spec in sorted(gymnasium.registry.values(), key=lambda spec: spec.version or 0)
    }
    for game, entry_point in sorted(newest.items()):
        if isinstance(entry_point, str) and entry_point.startswith("gymnasium."):
            if lacking := _lacking(entry_point):
                missing.setdefault(f"'gymnasium[{_GYM_EXTRAS[lacking]}]'", []).append(game)
            else:
                games.append(game)
    for package, example in _GYM_PACKAGES.items():
        (games if _has(package) else missing.setdefault(package, [])).append(example)
    about = "any Gymnasium id, or gym:package:id if a package registers it"
    return Source("gym", about, games, _needs(missing))


def _family(name: str, about: str, games: Iterable[str]) -> Source:
    """Asks as `make` would, so that the remedy is written once."""
    games = list(games)
    try:
        names.resolve(f"{name}:{games[0]}", {})
    except (MissingPackageError, ConfigError) as error:
        return Source(name, about, [], [str(error)])
    return Source(name, about, games, [])


def _malmo() -> Source:
    from vecenv.games.malmo import MOCK_MISSION

    source = _family("malmo", "Minecraft, with a mission of yours", [MOCK_MISSION])
    return source._replace(games=["path/to/mission.xml"] if source.games else [])
