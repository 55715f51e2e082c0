"""The loops over a built-in game's rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.games.built_in.luck import Luck
from vecenv.table.field import Field


class Instances:
    """Plays some rows, and writes to a batched game's arrays, `out`. Subclasses have the rules.

    Each row has a generator of its own, so its episodes depend on its seed alone.

    Attributes:
        luck: Each row's generator.
        steps: How many each row has taken in its episode, with the one under way.
        actions: Those of the step under way, for each group.
    """

    def __init__(self, out: Any) -> None:
        count, self.agents = out.rewards.shape
        self.rewards = Field(out.rewards)
        self._terminated, self._truncated = Field(out.terminated), Field(out.truncated)
        self._steps = Field(np.zeros((1, count), np.int64))
        self.steps = self._steps.longs_at(0)
        self.luck = [Luck() for _ in range(count)]
        self.actions: list[Field] = []

    def begin(self, row: int, luck: Luck, is_fresh: bool) -> None:
        """Start an episode, and show it. If it `is_fresh`, no earlier one may bear on it."""
        raise NotImplementedError

    def play(self, row: int, position: int, at_limit: bool) -> None:
        """Take the actions at `position`, show the result, and `flag` it."""
        raise NotImplementedError

    def flag(self, row: int, terminated: bool, truncated: bool) -> None:
        if terminated:
            self._terminated.fill(row, True)
        if truncated:
            self._truncated.fill(row, True)

    def reset(self, rows: np.ndarray, seeds: list[int | None]) -> None:
        chosen = Field(rows)
        for position in range(len(rows)):
            row, seed = chosen.integer(position, 0), seeds[position]
            luck = self.luck[row]
            is_fresh = seed is not None or not luck.is_seeded
            if is_fresh:
                luck.seed(seed)
            self.steps[row] = 0
            self.begin(row, luck, is_fresh)

    def step(self, rows: np.ndarray, actions: list[np.ndarray], limit: int) -> None:
        chosen, count, steps = Field(rows), len(self.luck), self.steps
        self.actions = [Field(array) for array in actions]
        for position in range(len(rows)):
            row = chosen.integer(position, 0)
            if not 0 <= row < count:
                raise IndexError("no such row")
            steps[row] += 1
            self.play(row, position, steps[row] >= limit)
