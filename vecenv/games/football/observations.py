"""What is computed from gfootball's raw observations: vectors, a global state and a picture."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.games.common.drawing import Sketch

Raw = Mapping[str, Any]

VECTOR_SIZE = 115
STATE_SIZE = 107
GOAL_HALF_WIDTH = 0.044
PITCH_HALF_WIDTH = 0.42

_TEAM_KEYS = ("left_team", "left_team_direction", "right_team", "right_team_direction")
_OTHER_KEYS = ("ball", "ball_direction", "ball_owned_team", "game_mode", "score", "steps_left")
_SHARED = 97  # both teams, the ball and its owner


def is_complete(raw: Raw) -> bool:
    """Whether everything that this module reads is there."""
    return all(key in raw for key in (*_TEAM_KEYS, *_OTHER_KEYS, "active"))


def vectors(raws: Sequence[Raw]) -> np.ndarray:
    """The `simple115v2` layout, a row for each player."""
    rows = np.zeros((len(raws), VECTOR_SIZE), np.float32)
    for row, raw in zip(rows, raws, strict=True):
        _fill_shared(row, raw)
        if raw["active"] >= 0:
            row[_SHARED + raw["active"]] = 1
        row[_SHARED + 11 + raw["game_mode"]] = 1
    return rows


def global_state(raw: Raw, limit: int) -> np.ndarray:
    """`simple115v2` without the active player; then both scores and the share of time left."""
    state = np.zeros(STATE_SIZE, np.float32)
    _fill_shared(state, raw)
    state[_SHARED + raw["game_mode"]] = 1
    state[-3:] = (*raw["score"], raw["steps_left"] / limit)
    return state


def _fill_shared(row: np.ndarray, raw: Raw) -> None:
    row[:88] = -1  # absent players
    for block, key in enumerate(_TEAM_KEYS):
        values = np.asarray(raw[key]).ravel()
        row[22 * block : 22 * block + len(values)] = values
    row[88:91] = raw["ball"]
    row[91:94] = raw["ball_direction"]
    row[95 + raw["ball_owned_team"]] = 1


def picture(raw: Raw) -> np.ndarray:
    """The pitch from above, (192, 432, 3), with the observer's team in yellow on the left."""
    sketch = Sketch(432, 192, (44, 120, 60))
    chalk = (225, 235, 225)

    def at(x: float, y: float) -> tuple[float, float]:
        return 216 + 200 * x, 96 + 200 * y

    def outline(x0: float, x1: float, half: float) -> None:
        corners = [at(x0, -half), at(x1, -half), at(x1, half), at(x0, half)]
        for i, corner in enumerate(corners):
            sketch.line(corners[i - 1], corner, chalk)

    for end in (-1, 1):
        outline(0, end, PITCH_HALF_WIDTH)
        outline(0.7 * end, end, 0.24)
        outline(end, 1.04 * end, GOAL_HALF_WIDTH)
    sketch.disc(at(0, 0), 28, chalk, hole=27)
    for key, colour in (("left_team", (250, 215, 60)), ("right_team", (60, 110, 240))):
        for x, y in raw[key]:
            sketch.disc(at(x, y), 4.5, colour)
    sketch.disc(at(*raw["ball"][:2]), 3.2, (20, 20, 20))
    sketch.disc(at(*raw["ball"][:2]), 2.2, (255, 255, 255))
    for goals, x, colour in zip(
        raw["score"], (-1, 1), ((250, 215, 60), (60, 110, 240)), strict=True
    ):
        for goal in range(goals):
            sketch.disc((216 + x * (8 + 8 * goal), 5), 3, colour)
    return sketch.pixels
