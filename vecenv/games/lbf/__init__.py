"""`lbf:` names: level-based foraging, with the episodes of lbforaging 2.0.0."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from vecenv.arguments import count_within, flag, is_list, optional, require_int
from vecenv.errors import ConfigError
from vecenv.games.built_in.game import Option, read_options
from vecenv.games.common.naming import Factory
from vecenv.games.lbf.game import STEPS, ForagingGame, Task, check_penalty

# Some common tasks, for `vecenv list`.
GAMES = (
    *("Foraging-8x8-2p-2f-coop", "Foraging-2s-8x8-2p-2f-coop"),
    *("Foraging-10x10-3p-3f", "Foraging-2s-10x10-3p-3f"),
    *("Foraging-15x15-3p-5f", "Foraging-15x15-4p-3f", "Foraging-15x15-4p-5f"),
)
_ID = re.compile(
    r"(Foraging(-2s)?-([5-9]|1[0-9])x\3-([2-9])p-([1-9])f(-coop)?(-ind)?(-pen)?)(?:-v3)?"
)
_count = functools.partial(count_within, most=1000)


def resolve(game_id: str, kwargs: Mapping[str, Any]) -> Factory:
    if (match := _ID.fullmatch(game_id)) is None:
        raise ConfigError(
            f"unknown game 'lbf:{game_id}'. An id has the form "
            "Foraging[-2s]-8x8-2p-1f[-coop][-ind][-pen][-v3], with a side of 5 to 19, 2 to 9 "
            f"players and 1 to 9 foods. If your lbforaging has it, use gym:{game_id}"
        )
    stem, near, side, players, foods, coop, light, penalised = match.groups()
    name, original = f"lbf:{stem}-v3", f"gym:{stem}-v3"
    if light or penalised or int(foods) > 4:
        original = "gym: with an id that lbforaging registers"
    options: dict[str, Option] = {
        "field_size": ((int(side), int(side)), _field_size),
        "players": (int(players), _count),
        "max_num_food": (int(foods), _count),
        "sight": (2 if near else int(side), functools.partial(_count, least=0)),
        "force_coop": (bool(coop), flag),
        "penalty": (0.1 if penalised else 0.0, check_penalty),
        "min_player_level": (1, _levels),
        "max_player_level": (2, _levels),
        "min_food_level": (1, _levels),
        "max_food_level": (1 if light else None, functools.partial(optional, _levels)),
        "normalize_reward": (True, flag),
        "observe_agent_levels": (True, flag),
        "grid_observation": (False, flag),
        "max_episode_steps": (None, functools.partial(optional, require_int)),
    }
    values = read_options(name, original, options, kwargs)
    if values.pop("grid_observation"):
        raise ConfigError(f"{name} has no grid observations; use {original}")
    for key in ("min_player_level", "max_player_level", "min_food_level", "max_food_level"):
        count = values["players" if "player" in key else "max_num_food"]
        values[key] = optional(_one_each, key, values[key], count)
    if (flaw := _flaw(task := Task(**values))) is not None:
        raise ConfigError(f"{name} {flaw}. For the original with these options, use {original}")
    return functools.partial(ForagingGame, name, task)


def _field_size(key: str, value: Any) -> tuple[int, ...]:
    if not is_list(value) or len(value) != 2:
        raise ConfigError(f"{key} must be a pair of ints, not {value!r}")
    return tuple(_count(key, side, least=3) for side in value)


def _levels(key: str, value: Any) -> int | list[int]:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return [_count(key, level) for level in value] if is_list(value) else _count(key, value)


def _one_each(key: str, levels: int | list[int], count: int) -> list[int]:
    if isinstance(levels, list) and len(levels) != count:
        raise ConfigError(f"{key} must be one level or a list of {count}, not {levels}")
    return levels if isinstance(levels, list) else [levels] * count


def _flaw(task: Task) -> str | None:
    height, width = task.field_size
    if height != width:
        return "needs a square field, since lbforaging's observations leave their space on others"
    if 2 * task.players > height * width:
        return "needs two cells for each player"
    if np.greater(task.min_player_level, task.max_player_level).any():
        return "has a min_player_level above its max_player_level"
    if task.max_food_level is None:
        if not task.force_coop and max(task.min_food_level) > sum(
            sorted(task.min_player_level)[:3]
        ):
            return "needs a max_food_level, as its min_food_level may be beyond the players"
    elif np.greater(task.min_food_level, task.max_food_level).any():
        return "has a min_food_level above its max_food_level"
    if (task.max_episode_steps or 0) > STEPS:
        return (
            f"ends after {STEPS} steps, and Gymnasium's option max_episode_steps can only shorten "
            "that. Once the envs are made, set_attr('max_episode_steps', ...) can lengthen it"
        )
    return None
