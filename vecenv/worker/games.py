"""Builds, keeps and closes the games of one stepper."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from vecenv.arguments import check_servers_limit
from vecenv.errors import ConfigError, FailureCode, FailureKind, LostGames, Phase
from vecenv.spec.game import BatchedGame, GameSpec, Infos
from vecenv.spec.groups import difference
from vecenv.spec.padding import JoinedSpec
from vecenv.spec.wrappers import layers, source_of
from vecenv.supervisor.env_context import factory_seed, wants_state, worker_seeds
from vecenv.supervisor.interrupts import Gate
from vecenv.table.layout import Layout
from vecenv.table.rules import Rules, Said
from vecenv.table.table import Table
from vecenv.worker.batched import SharedGame
from vecenv.worker.commands import Builder, Built
from vecenv.worker.global_generators import Loan, OwnGenerators
from vecenv.worker.lifted import LiftedGames
from vecenv.worker.monitor import GameMonitor
from vecenv.worker.one_per_process import ProcessClaim
from vecenv.worker.padded_game import PaddedGame
from vecenv.worker.shared_games import parts_of

_ORDERLY_CLOSE_S = 0.5


class GameBatch(Protocol):
    """The one form in which a stepper knows games: `LiftedGames` or a `SharedGame`.

    Each method writes what the games say to `said`, or their frames to the target slots. It gives
    their infos, and leaves any failure with the monitor.
    """

    def reset(self, rows: np.ndarray, seeds: list[int | None], options: list[Any]) -> Infos: ...

    def step(self, rows: np.ndarray) -> Infos: ...


class OtherSpaces(Exception):
    """A new game does not fit the memory that was laid out for the first ones."""


class TooLarge(Exception):
    """A batch of such games would be past a limit."""


class GameStore:
    """The games of consecutive `rows`.

    Attributes:
        by_row, generators: The game, and its states of the global generators, where there is one.
        shared: Set while the rows have one `BatchedGame` between them.
        batch: What plays them, once there is a table.
        owed: By row, the settings that its new game has refused so far, and those that followed.
    """

    batch: GameBatch

    def __init__(self, rows: range, builders: Mapping[int, Builder], monitor: GameMonitor) -> None:
        self.rows = rows
        self.by_row: dict[int, Any] = {}
        self.generators: dict[int, OwnGenerators] = {}
        self.shared: SharedGame | None = None
        self.owed: dict[int, dict[str, Any]] = {}
        self._builders, self._monitor = builders, monitor
        self._memory: tuple[Table, Said, Rules] | None = None
        self._lost = LostGames()
        self._measured: Builder | None = None
        self._takes_seed, self._claim = False, ProcessClaim()
        self._parts: dict[int, list[Any]] = {}  # kept, so that no other object gets their ids
        self._row_with_part: dict[int, int] = {}

    def attach(self, table: Table, said: Said, rules: Rules) -> None:
        self._lifted = LiftedGames(
            self._monitor, table, said, rules, self.rows.start, len(self.rows)
        )
        self._memory = table, said, rules
        for row in list(self.by_row)[: 1 if self.shared else None]:
            self._seat(row)

    def _seat(self, row: int) -> None:
        """Give a new game its place in the table."""
        if self._memory is None:
            return
        if self.shared is not None:
            self.shared.attach(*self._memory)
            self.batch = self.shared
            return
        if isinstance(spec := self._memory[0].layout.game, JoinedSpec):
            self.by_row[row] = PaddedGame(self.by_row[row], spec)
        self._lifted.seat(row, self.by_row[row], self.generators[row])
        self.batch, self._memory[1].frame = self._lifted, []

    def build(self, row: int, seed: int, seeds: Mapping[int, int] | None) -> Built:
        """`seeds` has one for each row, all of which a batched game would hold."""
        self._lost.pop(row, None)
        if (shared := self.shared) is not None:
            self.by_row[row], self.generators[row] = shared.game, shared.generators
            return Built(self._shown(shared.game.spec), True, self._takes_seed)
        self._claim.check()
        token, generators = worker_seeds.set(seeds), OwnGenerators(seed)
        try:
            with Gate():
                game = generators.build(self._builders[row], bool(self._monitor.settings.journal))
        finally:
            worker_seeds.reset(token)
        self._takes_seed = factory_seed.get() is not None
        try:
            self._check_size(self._builders[row], game.spec)
            self._check_spaces(game.spec)
            if isinstance(game, BatchedGame):
                self.shared = self._share(game, row, generators)
            else:
                parts, stack = parts_of(game), layers(source_of(game))
                self._claim.make(row, [game, *parts, *stack], stack[-1])
        except Exception:
            self._monitor.close(row, game)  # nobody else holds it yet
            raise
        if self.shared is None:
            self._claim_parts(row, parts)
        self.by_row[row], self.generators[row] = game, generators
        self._seat(row)
        return Built(self._shown(game.spec), self.shared is not None, self._takes_seed)

    def _check_size(self, builder: Builder, spec: GameSpec) -> None:
        """Refuse a batch that would be too large, before more games of its kind are built."""
        if builder is self._measured or self._memory is not None:
            return
        self._measured, settings = builder, self._monitor.settings
        try:
            size_bytes = Layout(self._shown(spec), settings.num_rows).row_bytes * settings.num_rows
            check_servers_limit(settings.num_rows, size_bytes, settings.max_batch_bytes)
        except ConfigError as error:
            if error.code is FailureCode.TOO_LARGE:  # the runner reports other flaws of the spaces
                self._measured = None
                raise TooLarge(error) from None

    def _check_spaces(self, spec: GameSpec) -> None:
        """Refuse an unfit game here, where it can be closed, so that no later reset plays it.

        Only the runner knows the spaces that a padded env had, so it checks those.
        """
        first = None if self._memory is None else self._memory[0].layout.game
        if first is None or isinstance(first, JoinedSpec):
            return
        if (found := difference(self._shown(spec), first)) is not None:
            raise OtherSpaces(f"after a restart, the game has {found}")

    def _share(self, game: BatchedGame, owner: int, generators: OwnGenerators) -> SharedGame:
        """Raises `ConfigError` if the game cannot serve all the rows."""
        if self._monitor.settings.standby:
            raise ConfigError(
                "a batched game resets its envs inside one object, so it cannot have standby "
                "games; pass standby=0",
                code=FailureCode.BATCHED,
            )
        if len(set(map(id, self._builders.values()))) > 1:
            raise ConfigError("a BatchedGame serves many envs: pass one factory, not a list")
        return SharedGame(self._monitor, game, generators, self.rows, owner, self.by_row)

    def _claim_parts(self, row: int, parts: list[Any]) -> None:
        for part in parts:
            if (other := self._row_with_part.get(id(part), row)) != row:
                raise ConfigError(
                    f"the factory returned the same object as for env {other}, a "
                    f"{type(part).__name__}; it must build a new game each time that it is called",
                    code=FailureCode.SHARED_GAME,
                )
        self._row_with_part.update(dict.fromkeys(map(id, parts), row))
        self._parts[row] = parts

    def _shown(self, spec: GameSpec) -> GameSpec:
        if wants_state() or spec.state_space is None:
            return spec
        return dataclasses.replace(spec, state_space=None)

    def require(self, rows: np.ndarray, phase: Phase) -> np.ndarray:
        """Those of `rows` that have a game. The others fail."""
        if len(self.by_row) == len(self.rows):
            return rows
        has_game = np.fromiter(map(self.by_row.__contains__, rows.tolist()), bool)
        self._monitor.reply.failures.update(self._lost.report(rows[~has_game].tolist(), phase))
        present: np.ndarray = rows[has_game]
        return present

    def _remove(self, row: int) -> list[tuple[int, Any]]:
        """Forget a row's game. Gives the games that should now be closed, with their rows."""
        game = self.by_row.pop(row, None)
        self.owed.pop(row, None)
        self._claim.give_up(row)
        if (shared := self.shared) is not None:
            if self.by_row:
                return []
            self.shared = None
            return [(shared.owner, shared.game)]
        for part in self._parts.pop(row, ()):
            del self._row_with_part[id(part)]
        if self._memory is not None:
            self._lifted.seat(row, None, None)  # type: ignore[arg-type]
        return [(row, game)]

    def discard(self, row: int) -> None:
        for owner, game in self._remove(row):
            self._monitor.enter(owner, Phase.CLOSE)
            self._monitor.close(owner, game)

    def clear_away(self) -> None:
        """Close the games that the reply reports as gone."""
        reply, is_shared = self._monitor.reply, self.shared is not None
        unasked = reply.failures.keys() - reply.rows.tolist()
        for row, failure in list(reply.failures.items()):
            if failure.loses_game:
                self.discard(row)
            if failure.kind is FailureKind.FAULT and self.by_row and not is_shared:
                reply.failures[row] = dataclasses.replace(failure, has_neighbours=True)
            if row in unasked:
                self._lost[row] = dataclasses.replace(reply.failures.pop(row), phase=Phase.IDLE)

    def close(self) -> None:
        """Close every game once. One that blocks does not keep the others from their turn."""
        rows = sorted({*self.by_row, *self._monitor.supervised, *self._monitor.programs.owners})
        waiting = collections.deque(pair for row in rows for pair in self._remove(row))
        threads: list[threading.Thread] = []

        def close_next() -> bool:
            try:
                row, game = waiting.popleft()
            except IndexError:
                return False
            self._monitor.close(row, game)
            return True

        def close_the_rest_at_once() -> None:
            for _ in range(len(waiting)):
                threads.append(threading.Thread(target=close_next, daemon=True))
                threads[-1].start()

        # In this thread as long as that is quick: some games must close where they were built.
        timer = threading.Timer(_ORDERLY_CLOSE_S, close_the_rest_at_once)
        timer.daemon = True
        with contextlib.suppress(RuntimeError):  # an interpreter that is exiting starts no threads
            timer.start()
        with Loan():
            while close_next():
                pass
            timer.cancel()
            if timer.ident is not None:
                timer.join()
            for thread in threads:
                thread.join()
        self._monitor.close_programs()
