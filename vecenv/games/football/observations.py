"""What is computed from gfootball's raw observations: vectors and a global state."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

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
