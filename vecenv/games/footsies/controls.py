"""Turns a player's seven actions into the buttons that are held for a step."""

from __future__ import annotations

import math

from vecenv.games.footsies.moves import ATTACK, CHARGE_FRAMES, LEFT, RIGHT

ACTIONS = ("none", "back", "forward", "attack", "back_attack", "forward_attack", "special_charge")
_CHARGE = ACTIONS.index("special_charge")


class Controller:
    """One player's buttons for one episode."""

    def __init__(self, *, faces_right: bool, frame_skip: int) -> None:
        back, forward = (LEFT, RIGHT) if faces_right else (RIGHT, LEFT)
        self._free = (0, back, forward, ATTACK, back | ATTACK, forward | ATTACK)
        self._charging = (ATTACK, back | ATTACK, forward | ATTACK, *[ATTACK] * 4)
        # The press and then the full charge, as in RLlib, so that its policies carry over.
        self._charge_steps = 1 + math.ceil(CHARGE_FRAMES / frame_skip)
        self._steps_left = 0

    def press(self, action: int) -> int:
        """The input bits for this step. A charge holds attack down while the player may walk."""
        if action == _CHARGE and not self._steps_left:
            self._steps_left = self._charge_steps
        if not self._steps_left:
            return self._free[action]
        self._steps_left -= 1
        return self._charging[action]
