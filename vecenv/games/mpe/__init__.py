"""`mpe:` names: the nine classic particle games, with the episodes of mpe2 1.2.0."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from vecenv.arguments import require_int
from vecenv.errors import ConfigError
from vecenv.games.built_in.game import read_options
from vecenv.games.common.naming import Factory, suggest
from vecenv.games.mpe import scenarios
from vecenv.games.mpe.game import ParticleGame


class _Entry(NamedTuple):
    """`options` are the scenario's arguments in order, under mpe2's names, with their defaults."""

    version: int
    scenario: type
    options: Mapping[str, Any]


_CHASE = {"num_good": 2, "num_adversaries": 4, "num_obstacles": 1}
GAMES = {
    "simple": _Entry(3, scenarios.Simple, {}),
    "simple_adversary": _Entry(3, scenarios.Adversary, {"N": 2}),
    "simple_crypto": _Entry(3, scenarios.Crypto, {}),
    "simple_push": _Entry(3, scenarios.Push, {}),
    "simple_reference": _Entry(3, scenarios.Reference, {"local_ratio": 0.5}),
    "simple_speaker_listener": _Entry(4, scenarios.SpeakerListener, {}),
    "simple_spread": _Entry(4, scenarios.Spread, {"N": 3, "local_ratio": 0.5}),
    "simple_tag": _Entry(
        4, scenarios.Tag, {"num_good": 1, "num_adversaries": 3, "num_obstacles": 2}
    ),
    "simple_world_comm": _Entry(
        3, scenarios.WorldComm, {**_CHASE, "num_food": 2, "num_forests": 2}
    ),
}
_COMMON = {"max_cycles": 25, "continuous_actions": False}
_MAY_BE_ZERO = ("num_obstacles", "num_forests")


def resolve(game_id: str, kwargs: Mapping[str, Any]) -> Factory:
    stem = re.sub(r"_v\d+$", "", game_id)
    if stem not in GAMES:
        raise ConfigError(
            f"unknown game 'mpe:{game_id}'. {suggest(stem, GAMES)} mpe2's other games are under "
            "pettingzoo:"
        )
    entry = GAMES[stem]
    if game_id not in (stem, f"{stem}_v{entry.version}"):
        raise ConfigError(f"mpe:{stem} is version {entry.version}; try pettingzoo:{game_id}")
    options = {key: (default, _checked) for key, default in {**entry.options, **_COMMON}.items()}
    values = read_options(f"mpe:{stem}", f"pettingzoo:{stem}", options, kwargs)
    return functools.partial(_build, stem, *values.values())


def _checked(key: str, value: Any) -> Any:
    if key == "continuous_actions":
        if not isinstance(value, (bool, np.bool_)):
            raise ConfigError(f"continuous_actions must be True or False, not {value!r}")
        return bool(value)
    if key == "local_ratio":
        if not isinstance(value, (int, float, np.number)) or not 0 <= value <= 1:
            raise ConfigError(f"local_ratio must be a number from 0 to 1, not {value!r}")
        return float(value)
    return require_int(key, value, least=0 if key in _MAY_BE_ZERO else 1)


def _build(stem: str, *options: Any) -> ParticleGame:
    *own, max_cycles, continuous = options
    entry = GAMES[stem]
    return ParticleGame(
        f"mpe:{stem}_v{entry.version}", entry.scenario(*own), max_cycles, continuous
    )
