"""The far side of a remote back end: local workers, behind orders that it checks."""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from vecenv.arguments import MOST_WORKERS
from vecenv.errors import ActionError, Failure, FailureKind, Phase
from vecenv.hosts.local.backend import LocalBackend
from vecenv.hosts.remote import protocol
from vecenv.hosts.remote.protocol import (
    Columns,
    HostReply,
    HostRequest,
    ProtocolError,
    ReplyBatching,
    as_index,
)
from vecenv.spec.game import GameSpec
from vecenv.spec.groups import Autoreset
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.table.buffers import Buffers
from vecenv.table.field import Field, is_run
from vecenv.table.layout import Layout
from vecenv.table.legal_actions import ActionStore
from vecenv.worker.logs import Entry, from_elsewhere
from vecenv.worker.messages import PHASES, Builder, Command, Start, Step, StepperConfig
from vecenv.worker.reply import Reply

# A message costs more than a quick step. So under `ReplyBatching.SOON` the first worker's reply is
# held back for as long as that worker took, within these bounds. Any later one goes by itself.
_SHORTEST_HOLD_S, _LONGEST_HOLD_S = 0.003, 0.05
# Larger answers go in pieces, of which the runner unpacks one while the next is under way.
_PIECE_BYTES = 8 << 20
# How far an env has come. Each stage includes those before it.
_ELSEWHERE, _HOSTED, _BUILT, _PLAYING = range(4)


@dataclass(eq=False)
class _PendingOrder:
    """An order under way. `replies` are held until `due`."""

    phase: Phase
    pace: ReplyBatching
    missing: int
    began: float
    due: float = math.inf
    replies: list[Reply] = field(default_factory=list)


class RemoteHost:
    """Hosts the envs of `builders`.

    One thread at a time may be in `answers`, and any thread in the rest.
    """

    def __init__(
        self,
        config: StepperConfig,
        builders: Mapping[int, Builder],
        workers: int,
        most_workers: int = MOST_WORKERS,
    ) -> None:
        self._backend = LocalBackend(config, builders, workers, "spawn", most_workers)
        self._backend.allow_waking()
        self._config = config
        self._lock = threading.Lock()
        self._rung = False
        self._closed = False
        self._stages = np.full(config.num_envs, _ELSEWHERE, np.int8)
        self._stages[list(builders)] = _HOSTED
        self._asked = np.zeros(config.num_envs, bool)
        self._orders = np.full(config.num_envs, None)  # each env's latest
        self._holding: list[_PendingOrder] = []
        self._first_spec: tuple[int, GameSpec] | None = None
        self._buffers: Buffers | None = None
        self._unsent_columns: Columns | None = None
        self._piece_envs = 1
        self._logs: list[Entry] = []  # they go with the next answer

    @property
    def busy(self) -> bool:
        return bool(self._asked.any())

    @property
    def game(self) -> GameSpec | None:
        """What the games declare, once one has been built."""
        return None if self._first_spec is None else self._first_spec[1]

    def submit(self, order: HostRequest, refusal: str | None = None) -> None:
        """Raises `ProtocolError`. With `refusal`, that is the answer, and no game is asked."""
        command = order.command
        envs, phase = command.env_ids, PHASES[type(command)]
        with self._lock:
            if self._closed:
                return
            self._check(command)
            pending = _PendingOrder(phase, order.pace, len(envs), time.monotonic())
            if refusal is None:
                self._prepare(order)
                self._backend.submit(command)
            at = as_index(envs)
            self._orders[at], self._asked[at] = pending, True
            if refusal is not None:
                failure = Failure(FailureKind.ERROR, phase, refusal)
                self._absorb(Reply(envs, dict.fromkeys(envs, failure)))
            if phase is not Phase.STEP:  # there may be new workers to watch, or more to send
                self._ring()

    def _check(self, command: Command) -> None:
        envs = command.env_ids
        ascending = is_run(envs) or (envs and list(envs) == sorted(set(envs)))
        at = as_index(envs) if ascending and envs[-1] < len(self._stages) else None
        if at is None or not (stages := self._stages[at]).all():
            raise ProtocolError(
                f"env_ids must be ascending, distinct, not empty and below {self._config.num_envs}"
            )
        objections = [(self._asked[at], "has a command under way; wait for its answer")]
        if isinstance(command, Start):
            objections.append((stages >= _BUILT, "has a game already; reset it instead"))
        elif stages.min() < _PLAYING:
            objections.append((stages < _BUILT, "has no game; start it first"))
            if isinstance(command, Step):
                objections.append((stages < _PLAYING, "has no episode under way; reset it first"))
        for wrong, reason in objections:
            if wrong.any():
                raise ProtocolError(f"env {envs[wrong.argmax()]} {reason}")

    def _prepare(self, order: HostRequest) -> None:
        """Each env keeps to its first slot: the runner has the last good frame."""
        envs = order.command.env_ids
        if isinstance(order.command, Start):
            return
        buffers = self._buffers or self._attach(order.joined or self.game)
        if not isinstance(order.command, Step):
            return
        try:  # games may count on a runner's checks, which other clients may have left out
            self._actions.write(protocol.as_arrays(order.actions, buffers.actions, len(envs)), envs)
        except ActionError as error:
            raise ProtocolError(str(error)) from error
        if self._config.autoreset is not Autoreset.SAME_STEP:
            for env in envs:  # a step that is spent on a reset writes none
                buffers.clear_results(env)

    def _attach(self, game: GameSpec | None) -> Buffers:
        assert game is not None
        layout = Layout(game, self._config.num_envs)
        self._unsent_columns = protocol.describe(layout)
        self._piece_envs = max(1, _PIECE_BYTES // layout.row_bytes)
        self._buffers = self._backend.attach(layout)
        first_slots = Field(np.zeros((1, layout.num_envs), np.int64))
        self._actions = ActionStore(self._buffers, first_slots, check_masks=False, clip_to=None)
        return self._buffers

    def wake(self) -> None:
        """Make `answers` return now."""
        with self._lock:
            self._ring()

    def _ring(self) -> None:
        if not self._rung and not self._closed:
            self._rung = True
            self._backend.wake()

    def answers(self, timeout_s: float) -> list[HostReply]:
        """Those that are due, waiting up to `timeout_s` for one. May return sooner."""
        until = time.monotonic() + timeout_s
        while True:
            due = min([until, *[pending.due for pending in self._holding]])
            self._backend.wait(max(due - time.monotonic(), 0.0))
            with self._lock:
                if self._closed:
                    return []
                rung, self._rung = self._rung, False
                for reply in self._backend.collect(0.0, 1):
                    self._absorb(reply)
                now = time.monotonic()
                ready = [pending for pending in self._holding if pending.due <= now]
                if ready or rung or now >= until:
                    return [answer for pending in ready for answer in self._release(pending)]

    def _absorb(self, reply: Reply) -> None:
        if reply.logs:
            self._logs += map(from_elsewhere, itertools.chain(*reply.logs.values()))
            reply.logs.clear()
        if not reply.env_ids:
            return
        pending, now = self._orders[reply.env_ids[0]], time.monotonic()
        if not pending.replies:
            self._holding.append(pending)
        pending.replies.append(reply)
        pending.missing -= len(reply.env_ids)
        if not pending.missing or pending.pace is ReplyBatching.AT_ONCE:
            pending.due = now
        elif pending.pace is ReplyBatching.SOON:
            hold_s = min(max(now - pending.began, _SHORTEST_HOLD_S), _LONGEST_HOLD_S)
            pending.due = min(pending.due, now + hold_s)
        if pending.phase in (Phase.START, Phase.RESET):
            stage = _BUILT if pending.phase is Phase.START else _PLAYING
            self._stages[as_index(reply.env_ids)] = stage
        for env, failure in reply.failures.items():
            if failure.loses_game:
                self._stages[env] = _HOSTED
            elif failure.phase is not Phase.CALL:
                self._stages[env] = min(self._stages[env], _BUILT)
        for env, spec in reply.specs.items():  # the runner, too, goes by the lowest env's
            if self._first_spec is None or env < self._first_spec[0]:
                self._first_spec = env, spec

    def _release(self, pending: _PendingOrder) -> list[HostReply]:
        self._holding.remove(pending)
        reply, pending.replies, pending.due = _merge(pending.replies), [], math.inf
        envs = reply.env_ids
        self._asked[as_index(envs)] = False
        if self._logs:
            reply.logs[envs[0]], self._logs = self._logs, []
        if pending.phase not in (Phase.RESET, Phase.STEP):
            return [HostReply(reply)]
        size = self._piece_envs
        if pending.pace is ReplyBatching.WHOLE or len(envs) <= size:
            return [self._with_rows(reply, pending)]
        pieces = [envs[start : start + size] for start in range(0, len(envs), size)]
        return [self._with_rows(reply.part(piece), pending) for piece in pieces]

    def _with_rows(self, reply: Reply, pending: _PendingOrder) -> HostReply:
        shown, failures = reply.env_ids, reply.failures
        if failures:  # a step that has ended its episode stands, whatever became of the game then
            shown = tuple([e for e in shown if e not in failures or _stands(e, reply)])
        if not shown:
            return HostReply(reply)
        assert self._buffers is not None
        answer = protocol.pack_answer(reply, self._buffers, shown, pending.phase is Phase.STEP)
        columns, self._unsent_columns = self._unsent_columns, None
        return answer._replace(columns=columns, latency_s=time.monotonic() - pending.began)

    def processes(self) -> list[ProcessInfo]:
        with self._lock:
            return self._backend.processes()

    def close(self) -> None:
        with self._lock:
            self._ring()
            self._closed, self._buffers = True, None
            vars(self).pop("_actions", None)  # it too holds the memory
            self._backend.close()


def _stands(env: int, reply: Reply) -> bool:
    kind = reply.failures[env].kind
    return kind is FailureKind.RECYCLED or (kind is FailureKind.FAULT and env in reply.episodes)


def _merge(replies: list[Reply]) -> Reply:
    if len(replies) == 1:
        return replies[0]
    envs = tuple(itertools.chain(*sorted([reply.env_ids for reply in replies])))
    whole = Reply(envs if is_run(envs) else tuple(sorted(envs)))
    for reply in replies:
        if not reply.is_ordinary():
            for merged, news in zip(whole.news(), reply.news(), strict=True):
                merged.update(news)
    return whole
