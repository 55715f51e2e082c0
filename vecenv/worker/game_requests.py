"""Carries out calls and settings on the games of one stepper."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from vecenv.errors import DISCARDED, Failure, FailureKind, GameFault, Phase
from vecenv.supervisor.interrupts import Gate
from vecenv.worker.batched_calls import SharedBatchedGame
from vecenv.worker.game_calls import Games
from vecenv.worker.game_settings import as_made, as_setting, describe, is_kept_call, keep
from vecenv.worker.messages import Call, Request, Verb
from vecenv.worker.monitor import GameMonitor
from vecenv.worker.own_requests import CHECK, DISCARD, ORDERS, QUESTIONS, SHARERS, is_own
from vecenv.worker.reply import Reply
from vecenv.worker.wrappers import ByRow, reaches_one_row


class GameRequests:
    """Passes each request to its game, to the stepper through `obey`, or answers it here.

    Attributes:
        factory_takes_seed: Whether another seed could build another game.
        owed: By env, the settings that its new game has refused so far, and those that followed.
    """

    def __init__(
        self,
        games: Games,
        envs: Sequence[int],
        monitor: GameMonitor,
        obey: Callable[[int, Request], None],
    ) -> None:
        self.games, self.factory_takes_seed = games, False
        self.owed: dict[int, dict[str, Any]] = {}
        self._envs, self._monitor, self._obey = envs, monitor, obey

    @property
    def _is_batched(self) -> bool:
        return isinstance(self.games, SharedBatchedGame)

    def call(self, command: Call, reply: Reply) -> None:
        asked, result = None, None
        for env, request in zip(*command, strict=True):
            if env in reply.failures:
                continue
            if request.name == DISCARD:
                self._discard(env, reply, request.args == (True,))
                continue
            if asked is None:
                self._monitor.enter(env, Phase.CALL)
                try:
                    with Gate():
                        # Then the one object is asked once, and answers for all its envs.
                        asked = env if self.is_shared(request) else None
                        result = self.answer(env, request)
                except Exception as error:
                    self._call_failed(env, error)
                    continue
            if asked in reply.failures:
                reply.failures[env] = reply.failures[asked]
            else:
                reply.values[env] = self._part_of(result, env)

    def _part_of(self, result: Any, env: int) -> Any:
        if type(result) is not ByRow:
            return result
        return result[env - self._envs[0] if self._is_batched else 0]

    def is_shared(self, request: Request) -> bool:
        """Whether the request reaches one object that serves all of this stepper's envs."""
        if not isinstance(self.games, SharedBatchedGame) or request.verb is Verb.RENDER:
            return False
        if is_own(request.name):
            return request.name not in (*ORDERS, SHARERS)
        return not reaches_one_row(self.games.game, as_made(request).name)

    def _discard(self, env: int, reply: Reply, only_if_seeded: bool) -> None:
        if only_if_seeded and not self.factory_takes_seed:
            reply.values[env] = None
        else:
            reply.failures[env] = DISCARDED

    def answer(self, env: int, request: Request) -> Any:
        if request.name in ORDERS:
            return self._obey(env, request)
        if request.name == CHECK:
            return self._monitor.check_closely(env)
        if request.name == SHARERS:
            is_shared = self.is_shared(Request(Verb.GET, *request.args))
            return (self._envs[0], len(self._envs)) if is_shared else (env, 1)
        with self.games.generators[env]:
            if request.name in QUESTIONS:
                return QUESTIONS[request.name](self.games.by_env[env], *request.args)
            return self._perform(env, request)

    def _perform(self, env: int, request: Request) -> Any:
        """A repeated call may work only after a reset, so if it raises it waits for `give_owed`."""
        result = None
        try:
            result = self.games.answer(env, as_made(request))
        except Exception as error:
            if isinstance(error, GameFault) or not is_kept_call(request.name):
                raise
            self.owed.setdefault(self._holder(env, request), {})
        if self.owed and (setting := as_setting(request, self._part_of(result, env))) is not None:
            keep(self.owed.get(self._holder(env, request), {}), setting)
        return result

    def _holder(self, env: int, request: Request) -> int:
        return self._envs[0] if self.is_shared(request) else env

    def owing(self, envs: Sequence[int]) -> list[int]:
        """Those of `envs` whose games lack a setting."""
        return [env for env in envs if env in self.owed or (self._is_batched and self.owed)]

    def give_owed(self, envs: Sequence[int]) -> None:
        """Give games that have just been reset what they lack, or fail their envs."""
        failures = self._monitor.failures
        for holder in list(self.owed) if self._is_batched else envs:
            failing = envs if self._is_batched else [holder]
            if failures.keys().isdisjoint(failing) and (
                failure := self._give_owed(holder, failing[0])
            ):
                failures.update(dict.fromkeys(failing, failure))

    def _give_owed(self, holder: int, failing: int) -> Failure | None:
        env = holder if holder in self.games.by_env else failing  # a batched game's may be away
        self._monitor.enter(env, Phase.RESET)
        for name, value in self.owed[holder].items():
            try:
                with Gate(), self.games.generators[env]:
                    self.games.answer(env, as_made(Request(Verb.SET, name, (value,))))
            except Exception as error:
                self._monitor.raised(env, error)
                failure = self._monitor.failures.pop(env)
                cause = f"{failure.cause}, from repeating {describe(name)}; give it a new value"
                return dataclasses.replace(failure, cause=cause)
        del self.owed[holder]
        return None

    def _call_failed(self, env: int, error: Exception) -> None:
        failure = self._monitor.raised(env, error)
        if self._is_batched and failure.kind is FailureKind.FAULT:
            for other in self.games.by_env:  # they had the one game between them
                self._monitor.failures.setdefault(other, dataclasses.replace(failure, blamed=False))
