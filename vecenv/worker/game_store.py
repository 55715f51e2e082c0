"""Builds, keeps and closes the games of one stepper."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Callable, Mapping, Sequence

from vecenv.arguments import check_servers_limit
from vecenv.errors import (
    DISCARDED,
    ConfigError,
    Failure,
    FailureCode,
    FailureKind,
    LostGames,
    Phase,
)
from vecenv.spec.game import BatchedGame, GameSpec
from vecenv.spec.groups import difference
from vecenv.spec.padding import JoinedSpec
from vecenv.spec.seeding import restart_seed
from vecenv.supervisor.env_context import factory_seed, wants_state, worker_seeds
from vecenv.supervisor.interrupts import Gate
from vecenv.table.buffers import Buffers
from vecenv.table.layout import Layout
from vecenv.worker.batched_calls import SharedBatchedGame
from vecenv.worker.game_calls import Games, PerEnvGames
from vecenv.worker.game_requests import GameRequests
from vecenv.worker.global_generators import Loan, OwnGenerators
from vecenv.worker.messages import Builder, Call, Request, Start, Verb
from vecenv.worker.monitor import GameMonitor
from vecenv.worker.packing import RawStep
from vecenv.worker.padded_game import PaddedGame
from vecenv.worker.reply import Reply

_ORDERLY_CLOSE_S = 0.5
_TOO_LARGE = FailureCode.TOO_LARGE


class _OtherSpaces(Exception):
    """A new game does not fit the memory that was laid out for the first ones."""


class _TooLarge(Exception):
    """A batch of such games would be past a limit."""


class GameStore:
    """Its `games` become a `SharedBatchedGame` once a factory returns a `BatchedGame`.

    Args:
        obey: Is given each request that is meant for the stepper, with its env.

    Attributes:
        requests: Carries out `Call` commands on these games.
    """

    def __init__(
        self,
        builders: Mapping[int, Builder],
        monitor: GameMonitor,
        obey: Callable[[int, Request], None],
    ) -> None:
        self.games: Games = PerEnvGames(monitor)
        self.requests = GameRequests(self.games, list(builders), monitor, obey)
        self._builders = builders
        self._monitor = monitor
        self._memory: tuple[Buffers, RawStep] | None = None
        self._lost = LostGames()
        self._measured: Builder | None = None

    def attach(self, buffers: Buffers, raw: RawStep) -> None:
        self._memory = buffers, raw
        self.games.attach(buffers, raw)
        for env in self.games.by_env:
            self._pad(env)

    def _pad(self, env: int) -> None:
        spec = None if self._memory is None else self._memory[0].layout.game
        if isinstance(spec, JoinedSpec):
            self.games.by_env[env] = PaddedGame(self.games.by_env[env], spec)

    def start(self, command: Start, reply: Reply) -> None:
        given = dict(zip(command.env_ids, command.seeds, strict=True))
        # After a fault, some envs of a batched game may come back before the others.
        seeds = None
        if not self.games.by_env:
            seeds = {
                env: given[env] if env in given else restart_seed(command.seeds[0], env)
                for env in self._builders
            }
        for env, seed, attributes in zip(*command[:3], strict=True):
            self._monitor.enter(env, Phase.START)
            self._lost.pop(env, None)
            joins = isinstance(self.games, SharedBatchedGame) and bool(self.games.by_env)
            try:
                reply.specs[env] = self._shown(self._build(env, seed, seeds))
                for name, value in attributes.items():
                    setting = Request(Verb.SET, name, (value,))
                    if not (joins and self.requests.is_shared(setting)):  # or its game has it
                        self.requests.answer(env, setting)
            except _TooLarge as error:
                failure = Failure(FailureKind.ERROR, Phase.START, str(error), code=_TOO_LARGE)
                reply.failures.update(dict.fromkeys(command.env_ids, failure))
                return
            except _OtherSpaces as error:
                remedy = "It must declare the same agents and spaces each time that it is built"
                self._monitor.refuse(env, FailureCode.OTHER, str(error), remedy)
            except Exception as error:
                self._monitor.raised(env, error)

    def _build(self, env: int, seed: int, seeds: Mapping[int, int] | None) -> GameSpec:
        if isinstance(self.games, SharedBatchedGame):
            if self.games.by_env:
                self.games.add(env, self.games.game, self.games.shared_generators)
                return self.games.game.spec
            self._hold(PerEnvGames(self._monitor))  # so that a failed build is cleared as any other
        token, generators = worker_seeds.set(seeds), OwnGenerators(seed)
        try:
            with Gate():
                game = generators.build(self._builders[env], self._monitor.config.journal)
        finally:
            worker_seeds.reset(token)
        self.requests.factory_takes_seed |= factory_seed.get() is not None
        try:
            self._check_size(self._builders[env], game.spec)
            self._check_spaces(game.spec)
            shared = self._share(game, env, generators) if isinstance(game, BatchedGame) else None
        except Exception:
            self._monitor.close(env, game)  # nobody else holds it yet
            raise
        if shared is not None:
            self._hold(shared)
        self.games.add(env, game, generators)
        self._pad(env)
        return game.spec

    def _check_size(self, builder: Builder, spec: GameSpec) -> None:
        """Refuse a batch that would be too large, before more games of its kind are built."""
        if builder is self._measured or self._memory is not None:
            return
        self._measured, config = builder, self._monitor.config
        try:
            size_bytes = Layout(self._shown(spec), config.num_envs).row_bytes * config.num_envs
            check_servers_limit(config.num_envs, size_bytes, config.max_batch_bytes)
        except ConfigError as error:
            if error.code is _TOO_LARGE:  # the runner reports what else is wrong with the spaces
                self._measured = None
                raise _TooLarge(error) from None

    def _check_spaces(self, spec: GameSpec) -> None:
        """Refuse an unfit game here, where it can be closed, so that no later reset plays it.

        Only the runner knows the spaces that a padded env had, so it checks those.
        """
        first = None if self._memory is None else self._memory[0].layout.game
        if first is None or isinstance(first, JoinedSpec):
            return
        if (found := difference(self._shown(spec), first)) is not None:
            raise _OtherSpaces(f"after a restart, the game has {found}")

    def _share(self, game: BatchedGame, owner: int, generators: OwnGenerators) -> SharedBatchedGame:
        """Raises `ConfigError` if the game cannot serve all of this stepper's envs."""
        if self._monitor.config.games_per_env > 1:
            raise ConfigError(
                "a batched game resets its envs inside one object, so it cannot have standby "
                "games; pass standby=0",
                code=FailureCode.BATCHED,
            )
        if len(set(map(id, self._builders.values()))) > 1:
            raise ConfigError("a BatchedGame serves many envs: pass one factory, not a list")
        return SharedBatchedGame(self._monitor, game, list(self._builders), owner, generators)

    def _shown(self, spec: GameSpec) -> GameSpec:
        if wants_state() or spec.state_space is None:
            return spec
        return dataclasses.replace(spec, state_space=None)

    def _hold(self, games: Games) -> None:
        self.games = self.requests.games = games
        if self._memory is not None:
            games.attach(*self._memory)

    def require(self, envs: Sequence[int], phase: Phase) -> None:
        """Fail those of `envs` that have no game."""
        missing = tuple([env for env in envs if env not in self.games.by_env])
        self._monitor.failures.update(self._lost.report(missing, phase))

    def call(self, command: Call, reply: Reply) -> None:
        self.require(command.env_ids, Phase.IDLE)
        self.requests.call(command, reply)

    def clear_away(self, reply: Reply) -> None:
        """Close the games that the reply reports as gone."""
        shared = isinstance(self.games, SharedBatchedGame)
        unasked = reply.failures.keys() - reply.env_ids if reply.failures else ()
        for env, failure in list(reply.failures.items()):
            if failure.loses_game:
                self.requests.owed.pop(env, None)
                for owner, game in self.games.remove(env):
                    self._monitor.enter(owner, Phase.CLOSE)
                    self._monitor.close(owner, game)
            is_fault = failure.kind is FailureKind.FAULT and failure is not DISCARDED
            if is_fault and self.games.by_env and not shared:
                reply.failures[env] = dataclasses.replace(failure, has_neighbours=True)
            if env in unasked:
                self._lost[env] = dataclasses.replace(reply.failures.pop(env), phase=Phase.IDLE)

    def close(self) -> None:
        """Close every game once. One that blocks does not keep the others from their turn."""
        envs = {*self.games.by_env, *self._monitor.supervised}
        waiting = collections.deque(pair for env in sorted(envs) for pair in self.games.remove(env))
        threads: list[threading.Thread] = []

        def close_next() -> bool:
            try:
                env, game = waiting.popleft()
            except IndexError:
                return False
            self._monitor.close(env, game)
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
