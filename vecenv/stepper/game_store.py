"""Builds, keeps and closes the games of one stepper."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Mapping, Sequence

from vecenv.core.buffers import Buffers
from vecenv.core.errors import ConfigError
from vecenv.core.game import BatchedGame, GameSpec
from vecenv.core.messages import (
    Builder,
    Call,
    Failure,
    FailureKind,
    Phase,
    Reply,
    Request,
    Start,
    Verb,
)
from vecenv.stepper.game_calls import PerEnvGames, SharedBatchedGame
from vecenv.stepper.monitor import GameMonitor

_ORDERLY_CLOSE_S = 0.5


class GameStore:
    def __init__(self, builders: Mapping[int, Builder], monitor: GameMonitor) -> None:
        self.size = len(builders)
        self.cohort: PerEnvGames | SharedBatchedGame = PerEnvGames(monitor)
        self._builders = builders
        self._monitor = monitor
        self._buffers: Buffers | None = None
        self._unreported: dict[int, Failure] = {}

    def attach(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self.cohort.attach(buffers)

    def start(self, command: Start, reply: Reply) -> None:
        for env, seed, attributes in zip(*command, strict=True):
            self._monitor.enter(env, Phase.START)
            self._unreported.pop(env, None)
            try:
                reply.specs[env] = self._build(env, seed)
                for name, value in attributes.items():
                    self.cohort.answer(env, Request(Verb.SET, name, (value,)))
            except Exception as error:
                self._monitor.raised(env, error)

    def _build(self, env: int, seed: int) -> GameSpec:
        if isinstance(self.cohort, SharedBatchedGame) and self.cohort.games:
            self.cohort.add(env, self.cohort.game)
            return self.cohort.game.spec
        if isinstance(
            self.cohort, SharedBatchedGame
        ):  # so that a failed build is cleared away as any other
            self.cohort = PerEnvGames(self._monitor)
        game = self._builders[env](seed)
        if isinstance(game, BatchedGame):
            if len(set(map(id, self._builders.values()))) > 1:
                raise ConfigError("a BatchedGame serves many envs: pass one factory, not a list")
            self.cohort = SharedBatchedGame(self._monitor, game, list(self._builders), env)
            self.cohort.add(env, game)
            if self._buffers is not None:
                self.cohort.attach(self._buffers)
        else:
            self.cohort.add(env, game)
        return game.spec

    def require(self, envs: Sequence[int], phase: Phase) -> None:
        """Fail those of `envs` that have no game."""
        if len(self.cohort.games) != self.size:
            for env in set(envs).difference(self.cohort.games):
                unbuilt = Failure(FailureKind.UNBUILT, phase)
                self._monitor.failures[env] = self._unreported.pop(env, unbuilt)

    def call(self, command: Call, reply: Reply) -> None:
        self.require(command.env_ids, Phase.IDLE)
        for env, request in zip(*command, strict=True):
            if env not in reply.failures:
                self._monitor.enter(env, Phase.CALL)
                try:
                    reply.values[env] = self.cohort.answer(env, request)
                except Exception as error:
                    self._call_failed(env, error)

    def _call_failed(self, env: int, error: Exception) -> None:
        failure = self._monitor.raised(env, error)
        if isinstance(self.cohort, SharedBatchedGame) and failure.kind is FailureKind.FAULT:
            for other in self.cohort.games:  # they had the one game between them
                self._monitor.failures.setdefault(other, dataclasses.replace(failure, blamed=False))

    def clear_away(self, reply: Reply) -> None:
        """Close the games that the reply reports as gone."""
        for env, failure in list(reply.failures.items()):
            if failure.kind is FailureKind.FAULT:
                reply.episodes.pop(env, None)
            if failure.kind is not FailureKind.ERROR or failure.phase is Phase.START:
                for owner, game in self.cohort.remove(env):
                    self._monitor.enter(owner, Phase.CLOSE)
                    self._monitor.close(owner, game)
            if env not in reply.env_ids:
                self._unreported[env] = dataclasses.replace(
                    reply.failures.pop(env), phase=Phase.IDLE
                )

    def close(self) -> None:
        """Close every game once. One that blocks does not keep the others from their turn."""
        envs = {*self.cohort.games, *self._monitor.supervised}
        waiting = collections.deque(
            pair for env in sorted(envs) for pair in self.cohort.remove(env)
        )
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
        while close_next():
            pass
        timer.cancel()
        if timer.ident is not None:
            timer.join()
        for thread in threads:
            thread.join()
