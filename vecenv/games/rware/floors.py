# cython: cdivision=True
"""The rules of the robot warehouse. The draws come in rware's order.

Cells are numbered in reading order, on a floor with a border as wide as the robots' sight.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.games.built_in.instances import Instances
from vecenv.games.built_in.luck import Luck
from vecenv.games.rware.traffic import Traffic
from vecenv.table.field import Field

HEADINGS = ((-1, 0), (1, 0), (0, -1), (0, 1))  # up, down, left, right
_TURNS = ((0, 2, 3), (1, 3, 2), (2, 1, 0), (3, 0, 1))  # each heading, its left, and its right
_FORWARD, _LEFT, _RIGHT, _TOGGLE = 1, 2, 3, 4
# A cell is a byte: these bits, and above them its robot's heading.
_SHELF, _WANTED, _ROBOT, _HEADING_SHIFT = 1, 2, 4, 3
# A robot's record. Its load is a shelf's number, or -1. A second stage's reward may be owed to it.
_CELL, _HEADING, _LOAD, _OWED, _RECORD = 0, 1, 2, 3, 4


def _look(byte: int) -> list[Any]:
    """What a sensor reports of a cell. One without a robot shows the first heading."""
    heading = [byte >> _HEADING_SHIFT == each for each in range(4)]
    return [byte & _ROBOT > 0, *heading, byte & _SHELF > 0, byte & _WANTED > 0]


class Floors(Instances):
    """Warehouses with one plan. A shelf may stand only on a *rack*, and shelf i starts on rack i.

    Attributes:
        patience: So many steps without a delivery end an episode.
    """

    def __init__(self, task: Any, out: Any) -> None:
        Instances.__init__(self, out)
        self.patience = 0
        self._sight, self._requests = task.sensor_range, task.request_queue_size
        self._shares, self._has_stages = (
            task.reward_type == "global",
            task.reward_type == "two_stage",
        )
        self._survey(task.layout, task.normalised_coordinates)
        count, size = len(out.obs), self._new_floor.array.size
        self._obs, self._floors = Field(out.obs), Field(np.zeros((count, size), np.uint8))
        self._robots = Field(np.zeros((count, self.agents, _RECORD), np.int64))
        self._idle_steps = Field(np.zeros(count, np.int64))
        # The cell of each shelf that stands, and the shelf that was last put down on each rack.
        self._places = Field(np.zeros((count, self._shelves), np.int64))
        self._standing = Field(np.zeros((count, self._shelves), np.int64))
        self._looks = Field(np.array([list(map(_look, range(32)))], np.float32))
        self._scratch, self._marks = (
            Field(np.zeros((1, size), np.int64)),
            Field(np.zeros((1, size), bool)),
        )
        self._traffic = Traffic(self.agents, size)

    def _survey(self, layout: np.ndarray, normalised: bool) -> None:
        """Make the tables of what never changes."""
        self._border = max(self._sight, 1)
        plan = np.pad(layout, self._border, constant_values=" ")
        self._width, is_rack = plan.shape[1], plan.ravel() == "x"
        inside, racks = np.flatnonzero(plan != " "), np.flatnonzero(is_rack)
        goals = np.flatnonzero(plan == "g")
        self._area, self._shelves, self._goal_count = len(inside), len(racks), len(goals)
        self._inside, self._goals = Field(inside[None]), Field(goals[None])
        self._new_floor = Field(is_rack[None] * np.uint8(_SHELF))
        self._new_shelves = Field(np.array([racks, range(len(racks))], np.int64))
        self._rack_at = Field(np.where(is_rack, is_rack.cumsum() - 1, -1)[None])
        ahead = np.zeros((1, plan.size, 4), np.int64)
        beyond = inside[:, None] + np.dot(HEADINGS, (self._width, 1))
        ahead[0, inside] = np.where(plan.ravel()[beyond] == " ", inside[:, None], beyond)
        self._ahead = Field(ahead)
        y, x = np.indices(plan.shape) - self._border
        height, width = np.maximum(np.subtract(layout.shape, 1), 1) if normalised else (1, 1)
        self._signs = Field(
            np.dstack([x / width, y / height, plan != "x"])[None].astype(np.float32)
        )
        self._turns = Field(np.array([_TURNS]))

    def begin(self, row: int, luck: Luck, is_fresh: bool) -> None:
        self._floors.copy_row(row, self._new_floor, 0)
        self._places.copy_row(row, self._new_shelves, 0)
        self._standing.copy_row(row, self._new_shelves, 1)
        self._idle_steps.fill(row, 0)
        floor, robots = self._floors.bytes_at(row), self._robots.longs_at(row)
        drawn, marks = self._scratch.longs_at(0), self._marks.bytes_at(0)
        luck.sample(self._area, self.agents, drawn, marks)
        for robot in range(self.agents):
            at, cell, heading = (
                robot * _RECORD,
                self._inside.longs_at(0)[drawn[robot]],
                luck.below(4),
            )
            robots[at + _CELL], robots[at + _HEADING] = cell, heading
            robots[at + _LOAD], robots[at + _OWED] = -1, 0
            floor[cell] |= _ROBOT | heading << _HEADING_SHIFT
        luck.sample(self._shelves, self._requests, drawn, marks)
        for request in range(self._requests):
            floor[self._places.longs_at(row)[drawn[request]]] |= _WANTED
        self._observe(floor, robots, self._obs.floats_at(row))

    def play(self, row: int, position: int, at_limit: bool) -> None:
        floor, robots = self._floors.bytes_at(row), self._robots.longs_at(row)
        actions, traffic, ahead = self.actions[0], self._traffic, self._ahead.longs_at(0)
        for robot in range(self.agents):
            cell, heading = robots[robot * _RECORD + _CELL], robots[robot * _RECORD + _HEADING]
            target, is_loaded = ahead[4 * cell + heading], robots[robot * _RECORD + _LOAD] >= 0
            is_barred = is_loaded & (floor[target] & _SHELF != 0)
            if is_barred & (floor[target] & _ROBOT != 0):  # a shelf that is carried may make way
                is_barred = robots[self._robot_at(robots, target) * _RECORD + _LOAD] < 0
            # Here and below, arithmetic stands for branches that no CPU could predict.
            goes = (actions.integer(position, robot) == _FORWARD) & (not is_barred)
            traffic.starts[robot], traffic.targets[robot] = cell, cell + (target - cell) * goes
        traffic.settle(self.luck[row], self.steps[row])
        self._drive(row, floor, robots, actions, position)
        idle_steps = self._idle_steps.longs_at(row)
        idle_steps[0] += 1
        for goal in range(self._goal_count):
            cell = self._goals.longs_at(0)[goal]
            if floor[cell] & _WANTED:
                self._deliver(row, floor, robots, cell)
                idle_steps[0] = 0
        self._observe(floor, robots, self._obs.floats_at(row))
        self.flag(row, idle_steps[0] >= self.patience and not at_limit, at_limit)

    def _robot_at(self, robots: Any, cell: int) -> int:
        robot = 0
        while robots[robot * _RECORD + _CELL] != cell:
            robot += 1
        return robot

    def _drive(self, row: int, floor: Any, robots: Any, actions: Field, position: int) -> None:
        """All leave their cells before any arrives, since one may follow another."""
        cargo, turns = self._scratch.longs_at(0), self._turns.longs_at(0)
        for robot in range(self.agents):
            at, action = robot * _RECORD, actions.integer(position, robot)
            cell = robots[at + _CELL]
            if action == _TOGGLE:
                self._toggle(row, floor, robots, robot)
            turn = (action == _LEFT) + 2 * (action == _RIGHT)
            robots[at + _HEADING] = turns[3 * robots[at + _HEADING] + turn]
            shelf = floor[cell] & (_SHELF | _WANTED)
            cargo[robot] = shelf * (robots[at + _LOAD] >= 0)
            floor[cell] = shelf - cargo[robot]
        for robot in range(self.agents):
            at, cell = robot * _RECORD, self._traffic.targets[robot]
            floor[cell] |= cargo[robot] | _ROBOT | robots[at + _HEADING] << _HEADING_SHIFT
            robots[at + _CELL] = cell

    def _toggle(self, row: int, floor: Any, robots: Any, robot: int) -> None:
        at = robot * _RECORD
        cell, load = robots[at + _CELL], robots[at + _LOAD]
        rack = self._rack_at.longs_at(0)[cell]
        if load < 0 and floor[cell] & _SHELF:
            robots[at + _LOAD] = self._standing.longs_at(row)[rack]
        elif load >= 0 and rack >= 0:
            self._standing.longs_at(row)[rack], robots[at + _LOAD] = load, -1
            self._places.longs_at(row)[load] = cell
            self.rewards.doubles_at(row)[robot] += 0.5 * robots[at + _OWED]
            robots[at + _OWED] = 0

    def _deliver(self, row: int, floor: Any, robots: Any, goal: int) -> None:
        """Another shelf is requested in place of the one at the goal."""
        places, rewards = self._places.longs_at(row), self.rewards.doubles_at(row)
        for robot in range(self.agents):
            if robots[robot * _RECORD + _LOAD] >= 0:
                places[robots[robot * _RECORD + _LOAD]] = robots[robot * _RECORD + _CELL]
        passed, shelf = self.luck[row].below(self._shelves - self._requests), 0
        # Pass over so many of the shelves that are not wanted, and stop at the next.
        while passed or floor[places[shelf]] & _WANTED:
            passed -= not floor[places[shelf]] & _WANTED
            shelf += 1
        floor[places[shelf]] |= _WANTED
        floor[goal] ^= _WANTED
        robot = self._robot_at(robots, goal)
        robots[robot * _RECORD + _OWED] = self._has_stages
        for earner in range(self.agents):
            if self._shares or earner == robot:
                rewards[earner] += 0.5 if self._has_stages else 1.0

    def _observe(self, floor: Any, robots: Any, obs: Any) -> None:
        """x, y, whether it is loaded, its heading, whether it is in an aisle; then the cells."""
        looks, signs, sight, at = self._looks.floats_at(0), self._signs.floats_at(0), self._sight, 0
        for robot in range(self.agents):
            cell = robots[robot * _RECORD + _CELL]
            obs[at], obs[at + 1], obs[at + 7] = (
                signs[3 * cell],
                signs[3 * cell + 1],
                signs[3 * cell + 2],
            )
            obs[at + 2] = robots[robot * _RECORD + _LOAD] >= 0
            look = 7 * floor[cell]
            for heading in range(4):
                obs[at + 3 + heading] = looks[look + 1 + heading]
            at += 8
            for down in range(-sight, sight + 1):
                for right in range(-sight, sight + 1):
                    self._report(obs, at, looks, 7 * floor[cell + down * self._width + right])
                    at += 7

    def _report(self, obs: Any, at: int, looks: Any, look: int) -> None:
        """All are read before any is written, so that the compiler can move several at once."""
        a, b, c, d = looks[look], looks[look + 1], looks[look + 2], looks[look + 3]
        e, f, g = looks[look + 4], looks[look + 5], looks[look + 6]
        obs[at], obs[at + 1], obs[at + 2], obs[at + 3] = a, b, c, d
        obs[at + 4], obs[at + 5], obs[at + 6] = e, f, g

    def contents(self, row: int) -> tuple[list[Any], list[Any]]:
        """(y, x, is wanted) of each shelf, and (y, x, heading, is loaded) of each robot."""
        floor, corner = self._floors.array[row], self._border * (self._width + 1)
        shelves = [
            (*divmod(cell - corner, self._width), floor[cell] & _WANTED)
            for cell in np.flatnonzero(floor & _SHELF).tolist()
        ]
        robots = [
            (*divmod(cell - corner, self._width), heading, load >= 0)
            for cell, heading, load, _ in self._robots.array[row].tolist()
            if floor[cell] & _ROBOT
        ]
        return shelves, robots
