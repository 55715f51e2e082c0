"""The few shapes from which top-down pictures of games are drawn."""

from __future__ import annotations

import numpy as np

Colour = tuple[int, int, int]
Point = tuple[float, float]


class Sketch:
    """An RGB picture. Points are (x, y) in pixels; what falls outside is left out."""

    def __init__(self, width: int, height: int, ground: Colour) -> None:
        self.pixels = np.empty((height, width, 3), np.uint8)
        self.pixels[:] = ground
        self._y, self._x = np.ogrid[:height, :width]

    def box(self, corner: Point, width: float, height: float, colour: Colour) -> None:
        x, y = corner
        left, right, top, bottom = (max(0, round(v)) for v in (x, x + width, y, y + height))
        self.pixels[top:bottom, left:right] = colour

    def disc(self, centre: Point, radius: float, colour: Colour, *, hole: float = 0.0) -> None:
        squared = (self._x - centre[0]) ** 2 + (self._y - centre[1]) ** 2
        self.pixels[(squared <= radius**2) & (squared >= hole**2)] = colour

    def line(self, start: Point, end: Point, colour: Colour) -> None:
        length = int(max(abs(end[0] - start[0]), abs(end[1] - start[1]))) + 2
        x, y = np.rint(np.linspace(start, end, length)).astype(int).T
        height, width, _ = self.pixels.shape
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        self.pixels[y[inside], x[inside]] = colour
