# cython: wraparound=False
"""Lifts a `Game` for each row to one batch, with a deadline and blame for each.

All games are called first, and what they returned is packed afterwards. That is much quicker than
alternating: a game's code and ours would evict each other from the CPU's instruction cache.
"""

from __future__ import annotations

from time import monotonic
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.errors import FailureCode, Phase
from vecenv.spec.conversion import SpaceMismatch
from vecenv.spec.spaces import nester
from vecenv.supervisor.interrupts import Gate
from vecenv.table.field import Flat
from vecenv.table.rules import Rules, Said
from vecenv.table.table import GroupFields, Table
from vecenv.worker.global_generators import OwnGenerators
from vecenv.worker.monitor import MARK_STRIDE, GameMonitor
from vecenv.worker.packing import Packer
from vecenv.worker.programs import EXCHANGE_S


class _ActionReader:
    """Reads one group's actions as values that a game may keep or change."""

    def __init__(self, group: GroupFields) -> None:
        self.group = group
        self._nest = nester(group.layout.spec.action_space)
        self._as_ints = [isinstance(x.space, spaces.Discrete) for x in group.layout.action_leaves]

    def read_into(self, actions: list[Any], row: int, acting: Any, first: int) -> None:
        group = self.group
        for member in range(group.size):
            agent = group.indices[member]
            if not acting[first + agent]:
                continue
            if group.masks is not None:  # plain `Discrete`
                actions[agent] = group.actions[0].integer(row, member)
            else:
                actions[agent] = self._nest(self._leaves(row, member))

    def _leaves(self, row: int, member: int) -> list[Any]:
        values: list[Any] = []
        for field in self.group.actions:
            if self._as_ints[len(values)]:
                values.append(field.integer(row, member))
            else:
                values.append(field.item(row, member))
        return values


class _Seat:
    """One row's game. `spec` is the one that its time limit was worked out from."""

    def __init__(self, row: int, game: Any, generators: OwnGenerators) -> None:
        self.row, self.game, self.generators = row, game, generators
        self.spec: Any = None
        self.timestep: Any = None


class LiftedGames:
    """A `GameBatch` of single games. They write straight to the target frames."""

    def __init__(
        self, monitor: GameMonitor, table: Table, said: Said, rules: Rules, first: int, count: int
    ) -> None:
        self._monitor, self._table, self._rules = monitor, table, rules
        self._mark, self._stride = Flat.i64(monitor.marks), MARK_STRIDE
        self._alerts, self._exchange_s = monitor.programs.alerts, EXCHANGE_S
        self._packer = Packer(table, said)
        self._readers = [_ActionReader(group) for group in table.groups]
        self._first = first
        self._seats: list[Any] = [None] * count

    def seat(self, row: int, game: Any, generators: OwnGenerators) -> None:
        """`game` is `None` once the row's has been closed."""
        self._seats[row - self._first] = None if game is None else _Seat(row, game, generators)

    def _seats_of(self, rows: np.ndarray) -> list[_Seat]:
        chosen = Flat.i64(rows)
        return [self._seats[chosen[place] - self._first] for place in range(len(rows))]

    def reset(self, rows: np.ndarray, seeds: list[int | None], options: list[Any]) -> list[Any]:
        seats, monitor = self._seats_of(rows), self._monitor
        with Gate():
            for place in range(len(seats)):
                seat = seats[place]
                monitor.enter(seat.row, Phase.RESET)
                try:
                    self._reset(seat, seeds[place], options[place])
                    monitor.leave(seat.row, Phase.RESET)
                except Exception as error:
                    monitor.raised(seat.row, error)
        return self._pack(seats, Phase.RESET)

    def _reset(self, seat: _Seat, seed: int | None, options: Any) -> None:
        if seed is not None:
            seat.generators.seed(seed)
        seat.generators.enter()
        try:
            seat.timestep = seat.game.reset(seed, options)
        finally:
            seat.generators.leave()
        if seat.game.spec is not seat.spec:
            seat.spec = seat.game.spec
            self._rules.limits[seat.row] = self._monitor.time_limit(seat.spec)

    def step(self, rows: np.ndarray) -> list[Any]:
        seats, phase = self._seats_of(rows), Phase.STEP
        actions = [self._actions_of(seat.row) for seat in seats]
        began = monotonic()
        with Gate():
            for place in range(len(seats)):
                seat = seats[place]
                self._mark[0] = seat.row * self._stride + phase
                seat.generators.enter(place > 0)
                try:
                    seat.timestep = seat.game.step(actions[place])
                    now = monotonic()
                    if now - began > self._exchange_s or (
                        self._alerts and seat.row in self._alerts
                    ):
                        self._monitor.returned(seat.row, phase, now - began)
                    began = now
                except Exception as error:
                    self._monitor.raised(seat.row, error)
                seat.generators.leave()
        if self._monitor.supervised:
            self._monitor.check_stepped(rows.tolist())
        return self._pack(seats, phase)

    def _actions_of(self, row: int) -> list[Any]:
        agents = self._table.num_agents
        actions = [None] * agents
        for reader in self._readers:
            reader.read_into(actions, row, Flat.u8(self._rules.acting), row * agents)
        return actions

    def _pack(self, seats: list[_Seat], phase: int) -> list[Any]:
        """Write what the games returned to their frames and to `said`, and give their infos."""
        monitor, packer, targets = self._monitor, self._packer, Flat.i64(self._table.targets)
        failures, infos = monitor.reply.failures, [None] * len(seats)
        for place in range(len(seats)):
            seat = seats[place]
            if failures and seat.row in failures:
                continue
            self._mark[0] = seat.row * self._stride + phase
            try:
                infos[place] = packer.pack(seat.timestep, seat.row, targets[seat.row])
            except SpaceMismatch as mismatch:
                source = Phase(phase).name.lower()
                fact = f"the game's data from {source} does not fit its spaces: {mismatch}"
                remedy = "Correct the data or the space"
                if str(mismatch).startswith("the state"):
                    remedy += ", or pass state=False to play without the state"
                monitor.refuse(seat.row, FailureCode.SPACE_MISMATCH, fact, remedy)
            except Exception as error:  # from a method of something that the game returned
                monitor.raised(seat.row, error)
            if packer.objects:
                monitor.reply.objects.setdefault(seat.row, {}).update(packer.objects)
                packer.objects.clear()
        return infos
