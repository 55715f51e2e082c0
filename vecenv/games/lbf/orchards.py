# cython: cdivision=True
"""The rules of level-based foraging. The draws come in lbforaging's order."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.games.built_in.instances import Instances
from vecenv.games.built_in.luck import Luck
from vecenv.table.field import Field

_NORTH, _SOUTH, _WEST, _EAST, _LOAD = 1, 2, 3, 4, 5
_TRIES = 1000  # to place all the foods, of which a small field may then have fewer


class Orchards(Instances):
    """Fields with players and food.

    Attributes:
        things: In each row, (y, x, level) of every player and then of every food. The foods are in
            reading order, as observations list them. What is not on the field is (-1, -1, 0), out
            of anyone's sight and reach, and comes last.
    """

    def __init__(self, task: Any, out: Any) -> None:
        Instances.__init__(self, out)
        self.penalty = task.penalty
        self._side, self._sight, self._foods = task.field_size[0], task.sight, task.max_num_food
        self._is_coop, self._normalises = task.force_coop, task.normalize_reward
        self._player_width = 2 + task.observe_agent_levels
        self._sees_all = task.sight >= self._side - 1 and task.observe_agent_levels
        self._has_time_limit = task.max_episode_steps is not None
        self._count = count = self.agents + self._foods
        self._obs = Field(out.obs)
        self.things = Field(np.tile([-1, -1, 0], (len(out.obs), count, 1)))
        self._totals = Field(np.zeros(len(out.obs), np.int64))  # of an episode's food levels
        # A food's highest level is 0 where the players' levels decide it.
        highest = task.max_player_level + (task.max_food_level or [0] * self._foods)
        self._bounds = Field(np.array([task.min_player_level + task.min_food_level, highest]))
        self._scratch = Field(np.zeros((3, count), np.int64))
        self._order, self._targets = self._scratch.longs_at(0), self._scratch.longs_at(1)
        self._loads = self._scratch.longs_at(2)

    def begin(self, row: int, luck: Luck, is_fresh: bool) -> None:
        things = self.things.longs_at(row)
        for thing in range(0 if is_fresh else self.agents, self._count):
            _put(things, thing, -1, -1, 0)
        self._place_players(things, luck)
        self._totals.longs_at(row)[0] = self._place_foods(things, luck)
        self._observe(things, self._obs.floats_at(row))

    def _place_players(self, things: Any, luck: Luck) -> None:
        """Until it is placed, each still takes up the cell where the last episode left it."""
        lowest, highest = self._bounds.longs_at(0), self._bounds.longs_at(1)
        luck.permutation(self.agents, self._order)
        for player in range(self.agents):
            while True:
                y = luck.below(self._side)
                x = luck.below(self._side)
                if not _is_at(things, 0, self.agents, y, x):
                    break
            own = self._order[player]
            _put(things, player, y, x, lowest[own] + luck.below(highest[own] - lowest[own] + 1))

    def _place_foods(self, things: Any, luck: Luck) -> int:
        """Off the edge, and so far apart that no cell borders two. Gives their levels' sum."""
        lowest, highest = self._bounds.longs_at(0), self._bounds.longs_at(1)
        first, stop, total, strength = self.agents, self.agents, 0, self._weakest_three(things)
        luck.permutation(self._foods, self._order)
        for _ in range(_TRIES):
            y = 1 + luck.below(self._side - 2)
            x = 1 + luck.below(self._side - 2)
            is_taken = _is_at(things, 0, first, y, x)
            for food in range(first, stop):
                is_taken |= _distance(things, food, y, x) <= 2
            if is_taken:
                continue
            own = first + self._order[stop - first]
            level = highest[own] or strength
            if not self._is_coop:
                level = lowest[own] + luck.below(level - lowest[own] + 1)
            food = stop  # those after it in reading order move up
            while food > first and (things[3 * food - 3] - y or things[3 * food - 2] - x) > 0:
                _put(things, food, things[3 * food - 3], things[3 * food - 2], things[3 * food - 1])
                food -= 1
            _put(things, food, y, x, level)
            stop, total = stop + 1, total + level
            if stop == self._count:
                break
        return total

    def _weakest_three(self, things: Any) -> int:
        """The sum of their levels, or of all if there are fewer players."""
        total = 0
        for player in range(self.agents):
            level, rank = things[3 * player + 2], 0
            for other in range(self.agents):
                rank += things[3 * other + 2] < level + (other < player)  # equals by their order
            total += level * (rank < 3)
        return total

    def play(self, row: int, position: int, at_limit: bool) -> None:
        things = self.things.longs_at(row)
        if self._move(things, self.actions[0], position):
            self._load(things, self.rewards.doubles_at(row), self._totals.longs_at(row)[0])
        self._observe(things, self._obs.floats_at(row))
        is_won = things[3 * self.agents + 2] == 0
        # Gymnasium's TimeLimit also cuts an episode that is won on its last step.
        self.flag(row, is_won, at_limit and (self._has_time_limit or not is_won))

    def _move(self, things: Any, actions: Field, position: int) -> bool:
        """All who claim one cell stay, even where another then joins them. True if any loads."""
        targets, loads, side, anyone = self._targets, self._loads, self._side, False
        for player in range(self.agents):
            action, y, x = (
                actions.integer(position, player),
                things[3 * player],
                things[3 * player + 1],
            )
            to_y = min(max(y + (action == _SOUTH) - (action == _NORTH), 0), side - 1)
            to_x = min(max(x + (action == _EAST) - (action == _WEST), 0), side - 1)
            is_barred = _is_at(things, self.agents, self._count, to_y, to_x)
            targets[player] = y << 16 | x if is_barred else to_y << 16 | to_x
            loads[player] = action == _LOAD
            anyone |= action == _LOAD
        for player in range(self.agents):
            target, claims = targets[player], 0
            for other in range(self.agents):
                claims += targets[other] == target
            if claims == 1:
                things[3 * player], things[3 * player + 1] = target >> 16, target & 0xFFFF
        return anyone

    def _load(self, things: Any, rewards: Any, total: int) -> None:
        loads = self._loads
        for food in range(self._count - 1, self.agents - 1, -1):
            y, x, level, strength = things[3 * food], things[3 * food + 1], things[3 * food + 2], 0
            for player in range(self.agents):
                is_helping = loads[player] & (_distance(things, player, y, x) == 1)
                strength += things[3 * player + 2] * is_helping
            for player in range(self.agents if strength else 0):
                if loads[player] and _distance(things, player, y, x) == 1:
                    share = float(things[3 * player + 2] * level)
                    share /= strength * total if self._normalises else 1
                    rewards[player] = share if strength >= level else 0.0 - self.penalty
            if strength and strength >= level:
                for at in range(3 * food, 3 * self._count - 3):
                    things[at] = things[at + 3]
                _put(things, self._count - 1, -1, -1, 0)

    def _observe(self, things: Any, obs: Any) -> None:
        """The foods in sight, the player itself, and the others in sight; unused places are blank.

        Places count from the corner of the player's window, as far as that lies on the field.
        Players are seen for a whole window's width from there, so further than foods near the top
        and the left.
        """
        sight, width, at = self._sight, self._player_width, 0
        for player in range(self.agents):
            if self._sees_all:
                at = _copy(things, self.agents, self._count, obs, at)
                at = _copy(things, player, player + 1, obs, at)
                at = _copy(things, 0, player, obs, at)
                at = _copy(things, player + 1, self.agents, obs, at)
                continue
            y, x = things[3 * player], things[3 * player + 1]
            self._top, self._left = max(y - sight, 0), max(x - sight, 0)
            self._bottom, self._right, start = y + sight, x + sight, at
            for food in range(self.agents, self._count):
                start += self._show(things, food, obs, start, at, 3)
                at += 3
            self._bottom, self._right, start = self._top + 2 * sight, self._left + 2 * sight, at
            for place in range(self.agents):
                other = place - (place <= player) if place else player  # itself first
                start += self._show(things, other, obs, start, at, width)
                at += width

    def _show(self, things: Any, thing: int, obs: Any, to: int, spare: int, width: int) -> int:
        """Blank the `spare` place. If the thing is in the window, write it, and give its width.

        It has no branch, since nothing can predict what a player sees.
        """
        y, x = things[3 * thing], things[3 * thing + 1]
        seen: int = (self._top <= y) & (y <= self._bottom) & (self._left <= x) & (x <= self._right)
        obs[spare + width - 1] = 0
        obs[spare] = obs[spare + 1] = -1
        obs[to + width - 1] = things[3 * thing + 2] * seen
        obs[to], obs[to + 1] = (y - self._top + 1) * seen - 1, (x - self._left + 1) * seen - 1
        return width * seen


def _put(things: Any, thing: int, y: int, x: int, level: int) -> None:
    things[3 * thing], things[3 * thing + 1], things[3 * thing + 2] = y, x, level


def _distance(things: Any, thing: int, y: int, x: int) -> int:
    distance: int = abs(things[3 * thing] - y) + abs(things[3 * thing + 1] - x)
    return distance


def _is_at(things: Any, first: int, stop: int, y: int, x: int) -> bool:
    """Whether one of a range of things is."""
    found = False
    for thing in range(first, stop):
        found |= (things[3 * thing] == y) & (things[3 * thing + 1] == x)
    return found


def _copy(things: Any, first: int, stop: int, obs: Any, at: int) -> int:
    """Gives the place after them."""
    for thing in range(first, stop):
        obs[at], obs[at + 1] = things[3 * thing], things[3 * thing + 1]
        obs[at + 2] = things[3 * thing + 2]
        at += 3
    return at
