"""`rware:` names: the robot warehouse, with the episodes of rware 2.0.0."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from vecenv.arguments import choice, count_within, flag, optional
from vecenv.errors import ConfigError
from vecenv.games.built_in.game import Option, read_options
from vecenv.games.common.naming import Factory
from vecenv.games.rware.game import Task, WarehouseGame, check_limit

_SIZES = {"tiny": (1, 3), "small": (2, 3), "medium": (2, 5), "large": (3, 5)}
GAMES = tuple(f"rware-{size}-{robots}ag" for size in _SIZES for robots in (2, 4))
_ID = re.compile(rf"(rware-({'|'.join(_SIZES)})-([1-9]|1[0-9])ag(-easy|-hard)?)(?:-v2)?")
_REQUESTS_BY_ROBOT = {"-easy": 2, None: 1, "-hard": 0.5}
_MOST_CELLS = 10_000  # from more, numpy draws the robots' cells in another way

_count = functools.partial(count_within, most=_MOST_CELLS)


def resolve(game_id: str, kwargs: Mapping[str, Any]) -> Factory:
    if (match := _ID.fullmatch(game_id)) is None:
        raise ConfigError(
            f"unknown game 'rware:{game_id}'. An id has the form rware-tiny-2ag[-easy|-hard][-v2], "
            f"with a size of {', '.join(_SIZES)} and 1 to 19 robots. If your rware has it, use "
            f"gym:{game_id}"
        )
    stem, size, robots, difficulty = match.groups()
    name, original = f"rware:{stem}-v2", f"gym:{stem}-v2"
    requests = int(int(robots) * _REQUESTS_BY_ROBOT[difficulty])
    options: dict[str, Option] = {
        "shelf_rows": (_SIZES[size][0], _count),
        "shelf_columns": (_SIZES[size][1], _count),
        "column_height": (8, _count),
        "layout": (None, functools.partial(optional, _drawn_plan)),
        "n_agents": (int(robots), _count),
        "request_queue_size": (requests, functools.partial(_count, least=0)),
        "sensor_range": (1, functools.partial(count_within, most=50, least=0)),
        "reward_type": ("individual", _reward_type),
        "normalised_coordinates": (False, flag),
        "max_steps": (500, check_limit),
        "max_inactivity_steps": (None, check_limit),
        "msg_bits": (0, check_limit),
    }
    values = read_options(name, original, options, kwargs)
    blocks = [values.pop(key) for key in ("shelf_rows", "shelf_columns", "column_height")]
    if values.pop("msg_bits"):
        raise ConfigError(f"{name} has no messages; use {original}")
    values["layout"] = np.array(values["layout"] or _plan(*blocks))
    _check(task := Task(**values))
    return functools.partial(WarehouseGame, name, task)


def _reward_type(key: str, value: Any) -> str:
    """One of rware's `RewardType`s, or its name."""
    value = value.name if isinstance(value, enum.Enum) else value
    value = value.lower() if isinstance(value, str) else value
    return choice(key, value, ("individual", "global", "two_stage"))


def _drawn_plan(key: str, value: Any) -> list[list[str]]:
    lines = value.replace(" ", "").lower().split() if isinstance(value, str) else []
    if len(set(map(len, lines))) != 1 or not {"g"} <= set("".join(lines)) <= set("gx."):
        raise ConfigError(
            f"{key} must be text with lines of equal length, made of x for a shelf, a dot for an "
            "aisle, and at least one g for a goal"
        )
    return list(map(list, lines))


def _plan(rows: int, columns: int, height: int) -> np.ndarray:
    """Blocks of shelves, two wide, between aisles. The block above the goals is left free."""
    shape = (height + 1) * rows + 2, 3 * columns + 1
    _check_size(shape[0] * shape[1])
    if columns % 2 == 0:
        raise ConfigError(f"shelf_columns must be odd, not {columns}")
    plan, middle = np.full(shape, "x"), slice(shape[1] // 2 - 1, shape[1] // 2 + 1)
    plan[:, ::3] = plan[:: height + 1] = plan[-1] = plan[-height - 2 :, middle] = "."
    plan[-1, middle] = "g"
    return plan


def _check_size(cells: int) -> None:
    if cells > _MOST_CELLS:
        raise ConfigError(f"rware: has at most {_MOST_CELLS:,} cells; for {cells:,}, use gym:")


def _check(task: Task) -> None:
    _check_size(task.layout.size)
    if task.n_agents > task.layout.size:
        raise ConfigError(f"there are only {task.layout.size} cells for {task.n_agents} robots")
    if task.request_queue_size >= (shelves := np.count_nonzero(task.layout == "x")):
        raise ConfigError(
            f"{task.request_queue_size} requests for {shelves} shelves leave none to request after "
            "a delivery, and rware fails on that too; have more shelves than request_queue_size"
        )
