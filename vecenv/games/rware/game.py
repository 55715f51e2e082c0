"""A warehouse task as a batched game."""

from __future__ import annotations

import functools
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from vecenv.arguments import optional, require_int
from vecenv.games.built_in.game import BuiltInGame
from vecenv.games.common.drawing import Board
from vecenv.games.common.naming import agent_names
from vecenv.games.rware.floors import HEADINGS, Floors
from vecenv.spec.game import BatchArrays, GameSpec

check_limit = functools.partial(optional, functools.partial(require_int, least=0))
_GOAL, _SHELF, _WANTED = (70, 70, 70), (150, 150, 200), (0, 150, 140)
_ROBOT, _LOADED = (240, 150, 40), (205, 50, 50)


class Task(NamedTuple):
    """The options, under the original's names. `layout` has a letter for each cell."""

    layout: np.ndarray
    n_agents: int
    request_queue_size: int
    sensor_range: int
    reward_type: str
    normalised_coordinates: bool
    max_steps: int | None
    max_inactivity_steps: int | None


class WarehouseGame(BuiltInGame):
    _live_settings: ClassVar = {"max_steps": check_limit, "max_inactivity_steps": check_limit}
    _instances: Floors

    def __init__(self, name: str, task: Task) -> None:
        self._task = task
        self.max_steps, self.max_inactivity_steps = task.max_steps, task.max_inactivity_steps
        self.spec = GameSpec(
            agent_names(task.n_agents),
            spaces.Box(-np.inf, np.inf, (8 + 7 * (2 * task.sensor_range + 1) ** 2,)),
            spaces.Discrete(5),
            max_episode_steps=task.max_steps or None,
            name=name,
            truncates_itself=True,
        )

    def attach(self, out: BatchArrays) -> None:
        self._instances = Floors(self._task, out)

    def step(self, rows: np.ndarray, actions: Any) -> None:
        self._instances.patience = min(self.max_inactivity_steps or 2**62, 2**62)
        self._play(rows, [actions], self.max_steps or None)

    def render(self, row: int) -> np.ndarray:
        """Goals are dark, requested shelves green, and robots orange, or red with a load."""
        board = Board(*self._task.layout.shape)
        for y, x in np.argwhere(self._task.layout == "g").tolist():
            board.tile(y, x, _GOAL, 1.0)
        shelves, robots = self._instances.contents(row)
        for y, x, is_wanted in shelves:
            board.tile(y, x, _WANTED if is_wanted else _SHELF, 0.85)
        for y, x, heading, is_loaded in robots:
            board.counter(y, x, _LOADED if is_loaded else _ROBOT, 0.65)
            down, right = HEADINGS[heading]
            board.counter(y + 0.22 * down, x + 0.22 * right, _GOAL, 0.2)
        return board.pixels
