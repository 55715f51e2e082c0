"""The mock's grid world: a walled room with a gold block and a pool of lava."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass
from typing import Any

import numpy as np

STEP_REWARD, GOLD_REWARD, LAVA_REWARD = -0.125, 10.0, -10.0

# In Minecraft's order of yaw: south, west, north, east, as steps in (x, z).
_HEADINGS = ((0, 1), (-1, 0), (0, -1), (1, 0))
_COMPASS = ("movesouth", "movewest", "movenorth", "moveeast")
_CELL = 6
_WALL, _SKY, _GOLD, _LAVA = (96, 96, 104), (130, 190, 250), (250, 210, 60), (235, 80, 20)
_GRASS = ((88, 150, 70), (80, 138, 64))
_SELF, _OTHER, _EYES = (40, 90, 240), (200, 90, 210), (255, 255, 255)


@dataclass
class _Walker:
    cell: tuple[int, int]
    heading: int


class Room:
    """Everything is placed by `seed`. Walkers pass through one another, so order never matters."""

    def __init__(self, walkers: int, seed: str) -> None:
        rng = random.Random(seed)
        self._depth = max(4, math.isqrt(walkers + 2) + 1)
        self._width = self._depth + 2
        cells = [(x, z) for x in range(self._width) for z in range(self._depth)]
        self._gold, self._lava, *starts = rng.sample(cells, walkers + 2)
        self._walkers = [_Walker(cell, rng.randrange(4)) for cell in starts]

    def obey(self, role: int, command: str) -> None:
        """Carry out a discrete movement. Any other command is ignored, as Malmo would."""
        walker = self._walkers[role]
        verb, _, argument = command.strip().partition(" ")
        try:
            sign = (float(argument) > 0) - (float(argument) < 0)
        except ValueError:
            return
        if verb == "turn":
            walker.heading = (walker.heading + sign) % 4
        headings = {"move": walker.heading, "strafe": (walker.heading + 1) % 4}
        headings |= {name: heading for heading, name in enumerate(_COMPASS)}
        if verb in headings and self.standing_on(role) == "grass":
            dx, dz = _HEADINGS[headings[verb]]
            x, z = walker.cell[0] + sign * dx, walker.cell[1] + sign * dz
            if 0 <= x < self._width and 0 <= z < self._depth:
                walker.cell = (x, z)

    def standing_on(self, role: int) -> str:
        return {self._gold: "gold_block", self._lava: "lava"}.get(self._walkers[role].cell, "grass")

    def reward(self, role: int) -> float:
        """For a tick that leaves the walker where it now is."""
        prizes = {"gold_block": GOLD_REWARD, "lava": LAVA_REWARD}
        return STEP_REWARD + prizes.get(self.standing_on(role), 0.0)

    def describe(self, role: int) -> dict[str, Any]:
        walker = self._walkers[role]
        return {
            "XPos": walker.cell[0] + 0.5,
            "ZPos": walker.cell[1] + 0.5,
            "Yaw": 90.0 * walker.heading,
            "standing_on": self.standing_on(role),
            "gold": [self._gold[0] + 0.5, self._gold[1] + 0.5],
            "lava": [self._lava[0] + 0.5, self._lava[1] + 0.5],
        }

    def draw(self, role: int, shape: tuple[int, int, int]) -> np.ndarray:
        """The room from above, with sky beyond the north wall. A fourth channel is depth."""
        cells = np.full((self._depth + 2, self._width + 2, 4), (*_WALL, 128), np.uint8)
        checks = np.indices((self._depth, self._width)).sum(axis=0) % 2
        cells[1:-1, 1:-1] = np.array([(*green, 255) for green in _GRASS])[checks]
        for (x, z), colour in ((self._gold, _GOLD), (self._lava, _LAVA)):
            cells[z + 1, x + 1, :3] = colour
        picture = cells.repeat(_CELL, axis=0).repeat(_CELL, axis=1)
        picture[: _CELL // 2] = (*_SKY, 255)
        for index in sorted(range(len(self._walkers)), key=lambda index: index == role):
            walker = self._walkers[index]
            left, top = ((place + 1) * _CELL + 1 for place in walker.cell)
            body = picture[top : top + _CELL - 2, left : left + _CELL - 2]
            body[:] = (*(_SELF if index == role else _OTHER), 64)
            face = (body[-1], body[:, 0], body[0], body[:, -1])[walker.heading]
            face[1:-1, :3] = _EYES
        rows = np.arange(shape[0]) * picture.shape[0] // shape[0]
        columns = np.arange(shape[1]) * picture.shape[1] // shape[1]
        return picture[rows][:, columns, : shape[2]]
