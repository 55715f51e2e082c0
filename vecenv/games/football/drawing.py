"""A sketch of the pitch, which is far quicker than the engine's own picture."""

from __future__ import annotations

import numpy as np

from vecenv.games.common.drawing import Sketch
from vecenv.games.football.observations import GOAL_HALF_WIDTH, PITCH_HALF_WIDTH, Raw

_YELLOW, _BLUE = (250, 215, 60), (60, 110, 240)


def draw(raw: Raw) -> np.ndarray:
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
    for key, colour in (("left_team", _YELLOW), ("right_team", _BLUE)):
        for x, y in raw[key]:
            sketch.disc(at(x, y), 4.5, colour)
    sketch.disc(at(*raw["ball"][:2]), 3.2, (20, 20, 20))
    sketch.disc(at(*raw["ball"][:2]), 2.2, (255, 255, 255))
    for goals, x, colour in zip(raw["score"], (-1, 1), (_YELLOW, _BLUE), strict=True):
        for goal in range(goals):
            sketch.disc((216 + x * (8 + 8 * goal), 5), 3, colour)
    return sketch.pixels
