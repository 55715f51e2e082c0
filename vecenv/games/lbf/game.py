"""A foraging task as a batched game."""

from __future__ import annotations

import functools
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces

from vecenv.arguments import finite, require_int
from vecenv.games.built_in.game import BuiltInGame
from vecenv.games.common.drawing import Board
from vecenv.games.common.naming import agent_names
from vecenv.games.lbf.orchards import Orchards
from vecenv.spec.game import BatchArrays, GameSpec

STEPS = 50
check_penalty = functools.partial(finite, least=0)
_PLAYER, _FOOD = (80, 100, 215), (205, 80, 80)


class Task(NamedTuple):
    """The options, under the original's names. Each player and each food has bounds of its own."""

    field_size: tuple[int, int]
    players: int
    max_num_food: int
    sight: int
    force_coop: bool
    penalty: float
    min_player_level: list[int]
    max_player_level: list[int]
    min_food_level: list[int]
    max_food_level: list[int] | None
    normalize_reward: bool
    observe_agent_levels: bool
    max_episode_steps: int | None


class ForagingGame(BuiltInGame):
    _live_settings: ClassVar = {"max_episode_steps": require_int, "penalty": check_penalty}
    _instances: Orchards

    def __init__(self, name: str, task: Task) -> None:
        self._task = task
        self.max_episode_steps, self.penalty = task.max_episode_steps or STEPS, task.penalty
        edge, strongest = task.field_size[0] - 1, sorted(task.max_player_level)
        food = [(-1, edge), (-1, edge), (0, max(task.max_food_level or [sum(strongest[:3])]))]
        player = [(-1, edge), (-1, edge), (0, strongest[-1])][: 2 + task.observe_agent_levels]
        low, high = np.array(food * task.max_num_food + player * task.players, np.float32).T
        self.spec = GameSpec(
            agent_names(task.players),
            spaces.Box(low, high),
            spaces.Discrete(6),
            max_episode_steps=self.max_episode_steps,
            name=name,
            truncates_itself=True,
        )

    def attach(self, out: BatchArrays) -> None:
        self._instances = Orchards(self._task, out)

    def step(self, rows: np.ndarray, actions: Any) -> None:
        self._instances.penalty = self.penalty
        self._play(rows, [actions], self.max_episode_steps)

    def render(self, row: int) -> np.ndarray:
        """Players are blue squares and foods red discs, each with its level."""
        board = Board(*self._task.field_size)
        for index, (y, x, level) in enumerate(self._instances.things.array[row].tolist()):
            if level:
                if index < self._task.players:
                    board.tile(y, x, _PLAYER, 0.8)
                else:
                    board.counter(y, x, _FOOD, 0.8)
                board.label(y, x, str(level))
        return board.pixels
