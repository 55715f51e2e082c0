"""The game's numbers for inputs and moves."""

from __future__ import annotations

import enum

LEFT, RIGHT, ATTACK = 1, 2, 4
CHARGE_FRAMES = 60
MAX_GUARD = 3


class Move(enum.IntEnum):
    """Values of `current_action_id`, in the order of their one-hot encoding."""

    STAND = 0
    FORWARD = 1
    BACKWARD = 2
    DASH_FORWARD = 10
    DASH_BACKWARD = 11
    ATTACK = 100
    MOVING_ATTACK = 105
    SPECIAL = 110
    MOVING_SPECIAL = 115
    DAMAGE = 200
    GUARD = 301
    GUARD_STAND = 305
    GUARD_CROUCH = 306
    GUARD_BREAK = 310
    GUARD_PROXIMITY = 350
    DEAD = 500
    WIN = 510
