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
        across = slice(*self._x[0].searchsorted([centre[0] - radius - 1, centre[0] + radius + 1]))
        down = slice(*self._y[:, 0].searchsorted([centre[1] - radius - 1, centre[1] + radius + 1]))
        squared = (self._x[:, across] - centre[0]) ** 2 + (self._y[down] - centre[1]) ** 2
        self.pixels[down, across][(squared <= radius**2) & (squared >= hole**2)] = colour

    def line(self, start: Point, end: Point, colour: Colour) -> None:
        length = int(max(abs(end[0] - start[0]), abs(end[1] - start[1]))) + 2
        x, y = np.rint(np.linspace(start, end, length)).astype(int).T
        height, width, _ = self.pixels.shape
        inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
        self.pixels[y[inside], x[inside]] = colour


class Board(Sketch):
    """A picture of a grid. Places are in cells, and sizes are shares of a cell's side."""

    def __init__(self, height: int, width: int) -> None:
        self._side = side = max(2, min(32, 1024 // max(height, width)))
        super().__init__(width * side, height * side, (250, 250, 250))
        self.pixels[::side] = self.pixels[:, ::side] = (215, 215, 215)

    def _centre(self, y: float, x: float) -> Point:
        return (x + 0.5) * self._side, (y + 0.5) * self._side

    def tile(self, y: float, x: float, colour: Colour, size: float) -> None:
        corner = self._centre(y - size / 2, x - size / 2)
        self.box(corner, size * self._side, size * self._side, colour)

    def counter(self, y: float, x: float, colour: Colour, size: float) -> None:
        self.disc(self._centre(y, x), size * self._side / 2, colour)

    def label(self, y: int, x: int, text: str) -> None:
        """In white."""
        from PIL import Image, ImageDraw

        side = self._side
        cell = self.pixels[y * side : (y + 1) * side, x * side : (x + 1) * side]
        pen = ImageDraw.Draw(picture := Image.fromarray(cell))
        left, top, right, bottom = pen.textbbox((0, 0), text)
        pen.text(((side - left - right) // 2 + 1, (side - top - bottom) // 2 + 1), text, "white")
        cell[:] = np.asarray(picture)
