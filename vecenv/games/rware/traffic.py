"""Decides which of the robots that want to move can do so."""

from __future__ import annotations

import numpy as np

from vecenv.games.built_in.luck import Luck
from vecenv.table.field import Field

_NOBODY = -1


class Traffic:
    """A robot that wants another's cell queues behind it.

    Of the queues that lead to a free cell, the longest moves. So does a ring of more than two.

    Attributes:
        starts, targets: Each robot's cell, and the one that it wants.
    """

    def __init__(self, robots: int, cells: int) -> None:
        self._robots = robots
        self._by_robot = Field(np.zeros((5, robots), np.int64))
        self._by_cell = Field(np.full((2, cells), _NOBODY, np.int64))
        self.starts, self.targets = self._by_robot.longs_at(0), self._by_robot.longs_at(1)
        # The free cell that its queue leads to, and the length of the queue up to the robot.
        self._goals, self._lengths = self._by_robot.longs_at(2), self._by_robot.longs_at(3)
        self._moves = self._by_robot.longs_at(4)
        # The robot in a cell; and for a free cell, the one at the end of the queue that gets it.
        self._occupants, self._tails = self._by_cell.longs_at(0), self._by_cell.longs_at(1)

    def settle(self, luck: Luck, step: int) -> None:
        """Afterwards the target of each robot that cannot move is its start."""
        if not self._is_crowded():
            return
        starts, targets, occupants, moves = self.starts, self.targets, self._occupants, self._moves
        for robot in range(self._robots):
            occupants[starts[robot]], self._goals[robot], moves[robot] = robot, _NOBODY, False
        for robot in range(self._robots):
            if targets[robot] != starts[robot]:
                self._queue(robot, luck, step)
        for robot in range(self._robots):
            goal, member = self._goals[robot], robot
            if goal != _NOBODY and self._tails[goal] == robot:
                self._tails[goal] = _NOBODY
                while member != _NOBODY:
                    moves[member] = True
                    member = occupants[targets[member]]
        for robot in range(self._robots):
            occupants[starts[robot]] = _NOBODY
            targets[robot] = targets[robot] if moves[robot] else starts[robot]

    def _is_crowded(self) -> bool:
        """Whether any robot wants a cell that another has or wants, as on few steps."""
        starts, targets, claims, found = self.starts, self.targets, self._occupants, False
        for robot in range(self._robots):
            claims[starts[robot]] = robot
        for robot in range(self._robots):
            found |= (claims[targets[robot]] != _NOBODY) & (claims[targets[robot]] != robot)
            claims[targets[robot]] = robot
        for robot in range(self._robots):
            claims[starts[robot]] = claims[targets[robot]] = _NOBODY
        return found

    def _queue(self, robot: int, luck: Luck, step: int) -> None:
        """Follow the robots ahead of it: to a free cell, round a ring, or to one that stays."""
        cell, length = self.targets[robot], 1
        while (other := self._occupants[cell]) != _NOBODY:
            if other == robot or self.targets[other] == cell or length == self._robots:
                self._moves[robot] = other == robot and length > 2
                return
            cell, length = self.targets[other], length + 1
        self._goals[robot], self._lengths[robot], rival = cell, length, self._tails[cell]
        if rival == _NOBODY or length > self._lengths[rival]:
            self._tails[cell] = robot
        elif length == self._lengths[rival] and self._robots > 3:
            # Among up to three robots, rware gives the cell to the first. With more, the order of
            # a Python set can decide, so we draw lots, and leave the stream as rware has it.
            lot = step * self._robots
            if luck.aside(lot + robot) > luck.aside(lot + rival):
                self._tails[cell] = robot
