"""Starts a stepper's games with their settings, and carries out calls on them."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from vecenv.errors import Failure, FailureCode, FailureKind, GameFault, Phase
from vecenv.spec.seeding import restart_seed
from vecenv.spec.wrappers import source_of
from vecenv.supervisor.interrupts import Gate
from vecenv.values.copying import copier
from vecenv.worker.commands import Call, Request, Start, Verb
from vecenv.worker.game_settings import as_made, as_setting, describe, is_kept_call, keep
from vecenv.worker.games import GameStore, OtherSpaces, TooLarge
from vecenv.worker.monitor import GameMonitor
from vecenv.worker.reaching import ByRow, about, kind_of, perform, reaches_one_row
from vecenv.worker.streams import Streams, Template

# Even where rows share one game, each answers these for itself.
_BY_ROW = (Verb.RENDER, Verb.OPTIONS, Verb.SHARERS)


class GameRequests:
    """Keeps what the caller has given to each row's game: options, settings and generators."""

    def __init__(self, games: GameStore, monitor: GameMonitor) -> None:
        self.owed = games.owed
        self._games, self._monitor = games, monitor
        self._streams = Streams(games.rows)
        self.reseed_streams = self._streams.reseed
        self._options: dict[int, Callable[[], Any]] = {}

    def choose_options(self, rows: np.ndarray, options: Sequence[Any]) -> None:
        if self._options or any(map(operator.is_not, options, itertools.repeat(None))):
            for row, chosen in zip(rows.tolist(), options, strict=True):
                self._choose_options(row, chosen)

    def _choose_options(self, row: int, options: Any) -> None:
        self._options.pop(row, None)
        if options is not None:
            own = self._streams.by_env[row].give("options", Template(options))
            self._options[row] = copier(own)

    def options_for(self, rows: np.ndarray) -> list[Any]:
        """Each reset gets a copy, because some games pop what they have read."""
        if not self._options:
            return [None] * len(rows)
        return [copy and copy() for copy in map(self._options.get, rows.tolist())]

    def start(self, command: Start) -> None:
        games, reply, rows = self._games, self._monitor.reply, command.rows.tolist()
        for row in filter(games.by_row.__contains__, rows):
            games.discard(row)
        # After a fault, some rows of a batched game may come back before the others.
        given, seeds = dict(zip(rows, command.seeds, strict=True)), None
        if not games.by_row:
            seeds = {
                row: given[row] if row in given else restart_seed(command.seeds[0], row)
                for row in games.rows
            }
        with self._streams.starting(command) as own:
            for row, attributes in zip(rows, own.attributes, strict=True):
                self._monitor.enter(row, Phase.START)
                joins = games.shared is not None
                try:
                    reply.values[row] = games.build(row, given[row], seeds)
                    for name, value in attributes.items():
                        setting = Request(Verb.SET, name, (value,))
                        if not (joins and self._is_shared(setting)):  # or its game has it
                            self._answer(row, setting)
                    self._monitor.leave(row, Phase.START)
                except TooLarge as error:
                    code = FailureCode.TOO_LARGE
                    failure = Failure(FailureKind.ERROR, Phase.START, str(error), code=code)
                    reply.failures.update(dict.fromkeys(rows, failure))
                    return
                except OtherSpaces as error:
                    remedy = "It must declare the same agents and spaces each time that it is built"
                    self._monitor.refuse(row, FailureCode.OTHER, str(error), remedy)
                except Exception as error:
                    self._monitor.raised(row, error)

    def call(self, command: Call) -> None:
        self._games.require(command.rows, Phase.IDLE)
        reply, asked, result = self._monitor.reply, None, None
        requests = self._streams.for_call(command).requests
        for row, request in zip(command.rows.tolist(), requests, strict=True):
            if row in reply.failures:
                continue
            if asked is None:
                self._monitor.enter(row, Phase.CALL)
                try:
                    with Gate():
                        # Then the one object is asked once, and answers for all its rows.
                        asked = row if self._is_shared(request) else None
                        result = self._answer(row, request)
                    self._monitor.leave(row, Phase.CALL)
                except Exception as error:
                    self._call_failed(row, error)
                    continue
            if asked in reply.failures:
                reply.failures[row] = reply.failures[asked]
            else:
                reply.values[row] = self._part_of(result, row)

    def _own_row(self, row: int) -> int:
        """The row's number in its game."""
        return 0 if self._games.shared is None else row - self._games.rows.start

    def _part_of(self, result: Any, row: int) -> Any:
        return result[self._own_row(row)] if type(result) is ByRow else result

    def _is_shared(self, request: Request) -> bool:
        """Whether the request reaches one object that serves all of this stepper's rows."""
        if (shared := self._games.shared) is None or request.verb in _BY_ROW:
            return False
        is_users = request.verb in (Verb.CALL, Verb.GET, Verb.SET)
        return not (is_users and reaches_one_row(shared.game, as_made(request).name))

    def _answer(self, row: int, request: Request) -> Any:
        verb, game, rows = request.verb, self._games.by_row[row], self._games.rows
        if verb is Verb.OPTIONS:
            return self._choose_options(row, request.args[0])
        if verb is Verb.CHECK:
            return self._monitor.check_closely(row)
        if verb is Verb.SHARERS:
            is_shared = self._is_shared(Request(Verb.GET, request.name))
            first, count = (rows.start, len(rows)) if is_shared else (row, 1)
            return self._monitor.settings.first_row + first, count
        with self._games.generators[row]:
            if verb is Verb.ABOUT:
                return about(game)
            if verb is Verb.KIND:
                return kind_of(game, request.name)
            if verb is Verb.SOURCE:
                return source_of(game)
            return self._render(row) if verb is Verb.RENDER else self._perform(row, request)

    def _render(self, row: int) -> Any:
        if (shared := self._games.shared) is None:
            return self._games.by_row[row].render()
        shared.give_arrays()
        return shared.game.render(self._own_row(row))

    def _perform(self, row: int, request: Request) -> Any:
        """A repeated call may work only after a reset, so if it raises it waits for `give_owed`."""
        result = None
        try:
            result = perform(self._games.by_row[row], as_made(request), self._own_row(row))
        except Exception as error:
            if isinstance(error, GameFault) or not is_kept_call(request.name):
                raise
            self.owed.setdefault(self._holder(row, request), {})
        if self.owed and (setting := as_setting(request, self._part_of(result, row))) is not None:
            keep(self.owed.get(self._holder(row, request), {}), setting)
        return result

    def _holder(self, row: int, request: Request) -> int:
        return self._games.rows.start if self._is_shared(request) else row

    def owing(self, rows: np.ndarray) -> np.ndarray:
        """Those of `rows` whose games lack a setting."""
        return rows if self._games.shared else rows[np.isin(rows, list(self.owed))]

    def give_owed(self, rows: list[int]) -> None:
        """Give games that have just been reset what they lack, or fail their rows."""
        failures, is_batched = self._monitor.reply.failures, self._games.shared is not None
        for holder in list(self.owed) if is_batched and rows else rows:
            failing = rows if is_batched else [holder]
            if failures.keys().isdisjoint(failing) and (
                failure := self._give_owed(holder, failing[0])
            ):
                failures.update(dict.fromkeys(failing, failure))

    def _give_owed(self, holder: int, failing: int) -> Failure | None:
        games = self._games
        row = holder if holder in games.by_row else failing  # a batched game's may be away
        self._monitor.enter(row, Phase.RESET)
        for name, value in self.owed[holder].items():
            try:
                with Gate(), games.generators[row]:
                    request = as_made(Request(Verb.SET, name, (value,)))
                    perform(games.by_row[row], request, self._own_row(row))
                self._monitor.leave(row, Phase.RESET)
            except Exception as error:
                self._monitor.raised(row, error)
                failure = self._monitor.reply.failures.pop(row)
                cause = f"{failure.cause}, from repeating {describe(name)}; give it a new value"
                return dataclasses.replace(failure, cause=cause)
        del self.owed[holder]
        return None

    def _call_failed(self, row: int, error: Exception) -> None:
        failure = self._monitor.raised(row, error)
        if self._games.shared is not None and failure.kind is FailureKind.FAULT:
            bystander = dataclasses.replace(failure, blamed=False)
            for other in self._games.by_row:  # they had the one game between them
                self._monitor.reply.failures.setdefault(other, bystander)
