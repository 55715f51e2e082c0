"""Calls one `BatchedGame` for all of a stepper's rows."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from vecenv.errors import FailureKind, Phase
from vecenv.spec.game import BatchedGame, Infos
from vecenv.spec.spaces import nester
from vecenv.supervisor.forwarded_logs import DROPPED_SEED
from vecenv.supervisor.interrupts import Gate
from vecenv.table.batch_arrays import allocate, check_infos
from vecenv.table.field import Field, take_rows
from vecenv.table.layout import Layout
from vecenv.table.rules import Rules, Said
from vecenv.table.table import Table
from vecenv.worker.global_generators import OwnGenerators
from vecenv.worker.monitor import GameMonitor

_ONE_STREAM = (
    "the batched game draws from a global generator, so a worker's envs share one random stream, "
    "and a run repeats only with the same num_envs and workers. Give each row a generator of its "
    "own, made from that row's seed"
)


class SharedGame:
    """A `GameBatch` of one object.

    The game writes its frames to arrays of its own, which are copied to the target slots. So what
    it wrote stays, whichever slot a step goes to and whatever the rules hide.

    Args:
        rows: Those of the table that are its own, from its row 0 on.
        owner: The row that owns any processes which the game starts.
        hosted: The rows that have the game at present.
    """

    def __init__(
        self,
        monitor: GameMonitor,
        game: BatchedGame,
        generators: OwnGenerators,
        rows: range,
        owner: int,
        hosted: Collection[int],
    ) -> None:
        self.game, self.generators, self.owner = game, generators, owner
        self._monitor, self._hosted = monitor, hosted
        self._first, self._count = rows.start, len(rows)
        self._out, frame = allocate(game.spec, len(rows))
        self._frame = list(map(Field, frame))
        self._has_drawn = self._has_arrays = False

    def attach(self, table: Table, said: Said, rules: Rules) -> None:
        self._table, self._said, self._rules = table, said, rules
        if table.shelf is not None:
            self._out, frame = allocate(self.game.spec, self._count, table.shelf.columns)
            self._frame = [Field(getattr(column, "tickets", column)) for column in frame]
        own = slice(self._first, self._first + self._count)
        self._out = dataclasses.replace(
            self._out,
            rewards=said.rewards[own],
            terminated=said.terminated[own],
            truncated=said.truncated[own],
        )
        said.keeps_survivors[own] = self.game.spec.keeps_survivors
        if (state := Layout(self.game.spec, 1).state) != table.layout.state:
            del self._frame[state]  # the caller has turned it off
        said.frame, said.first = self._frame, self._first
        self._action_parts = [
            (group.spec.name, nester(group.spec.action_space), group.actions)
            for group in table.layout.groups
        ]

    def give_arrays(self) -> None:
        if not self._has_arrays:
            self.game.attach(self._out)
            self._has_arrays = True

    def reset(self, rows: np.ndarray, seeds: list[int | None], options: list[Any]) -> Infos:
        if seeds[0] is not None and rows[0] == self._first:
            self.generators.seed(seeds[0])
            self._has_drawn = False
        infos = self._run(rows, Phase.RESET, self.game.reset, seeds, options)
        self._rules.limits[rows] = self._monitor.time_limit(self.game.spec)
        return infos

    def step(self, rows: np.ndarray) -> Infos:
        arrays = take_rows(self._table.actions, rows)
        if len(self._action_parts) == 1:
            actions = self._action_parts[0][1](arrays)
        else:
            actions = {name: nest(arrays[places]) for name, nest, places in self._action_parts}
        return self._run(rows, Phase.STEP, self.game.step, actions)

    def _run(self, rows: np.ndarray, phase: Phase, method: Any, *arguments: Any) -> Infos:
        monitor = self._monitor
        monitor.enter(self.owner, phase)
        self._said.clear(rows)
        self.generators.enter()
        try:
            if not self._has_arrays:
                self.give_arrays()
            with Gate():
                infos: Infos = method(
                    rows - self._first if self._first else rows.copy(), *arguments
                )
            if infos is not None:
                infos = infos if isinstance(infos, (list, Mapping)) else list(infos)
                check_infos(infos, len(rows))
            monitor.leave(self.owner, phase)
        except Exception as error:
            infos = None
            self._fail(rows.tolist(), error)
        self.generators.leave()
        if self._count > 1 and not self._has_drawn and self.generators.is_drawn():
            self._has_drawn = True
            monitor.notify(self.owner, DROPPED_SEED, _ONE_STREAM)
        return infos

    def _fail(self, rows: list[int], error: Exception) -> None:
        failures = self._monitor.reply.failures
        failure = self._monitor.raised(self.owner, error)
        del failures[self.owner]
        failures.update(dict.fromkeys(rows, failure))
        if failure.kind is FailureKind.FAULT:
            bystander = dataclasses.replace(failure, blamed=False)
            failures.update(dict.fromkeys(set(self._hosted).difference(rows), bystander))
