"""The far side of a remote host: local workers, behind orders that it checks."""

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
from vecenv.hosts.local.host import LocalHost
from vecenv.hosts.remote import protocol
from vecenv.hosts.remote.protocol import (
    Columns,
    HostReply,
    HostRequest,
    ProtocolError,
    ReplyBatching,
    as_index,
    ascends,
)
from vecenv.settings import Settings
from vecenv.spec.game import GameSpec
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.supervisor.forwarded_logs import Entry, from_elsewhere
from vecenv.table.actions import ActionStore
from vecenv.table.kernels import runs_of
from vecenv.table.layout import Layout
from vecenv.table.table import Table
from vecenv.worker.commands import PHASES, Builder, Built, Reply, Start, Step

# A message costs more than a quick step. So under `ReplyBatching.SOON` the first worker's reply is
# held back for as long as that worker took, within these bounds. Any later one goes by itself.
_SHORTEST_HOLD_S, _LONGEST_HOLD_S = 0.003, 0.05
# Larger answers go in pieces, of which the runner unpacks one while the next is under way.
_PIECE_BYTES = 3 << 20
# How far a row has come. Each stage includes those before it.
_ELSEWHERE, _HOSTED, _BUILT, _PLAYING = range(4)


@dataclass(eq=False)
class _PendingOrder:
    """An order under way. `replies` are held until `due`."""

    serial: int
    rows: np.ndarray
    phase: Phase
    resets: bool
    pace: ReplyBatching
    missing: int
    began: float
    due: float = math.inf
    replies: list[Reply] = field(default_factory=list)


class FarSide:
    """Hosts the rows of `builders`.

    One thread at a time may be in `answers`, and any thread in the rest.
    """

    def __init__(
        self,
        settings: Settings,
        builders: Mapping[int, Builder],
        workers: int,
        most_workers: int = MOST_WORKERS,
    ) -> None:
        self._host = LocalHost(settings, builders, workers, "spawn", most_workers)
        self._host.allow_waking()
        self._settings = settings
        self._lock = threading.Lock()
        self._rung = False
        self._closed = False
        self._stages = np.full(settings.num_rows, _ELSEWHERE, np.int64)
        self._stages[list(builders)] = _HOSTED
        self._asked = np.zeros(settings.num_rows, np.int64)  # the serial of its order, or 0
        self._ended = np.zeros(settings.num_rows, bool)  # its next step is spent on a reset
        self._orders: dict[int, _PendingOrder] = {}  # by serial
        self._serials = itertools.count(1)
        self._holding: list[_PendingOrder] = []
        self._first_spec: tuple[int, GameSpec] | None = None
        self._table: Table | None = None
        self._unsent_columns: Columns | None = None
        self._piece_rows = 1
        self._logs: list[Entry] = []  # they go with the next answer

    @property
    def busy(self) -> bool:
        return bool(self._orders)

    @property
    def game(self) -> GameSpec | None:
        """What the games declare, once one has been built."""
        return None if self._first_spec is None else self._first_spec[1]

    def submit(self, order: HostRequest, refusal: str | None = None) -> None:
        """Raises `ProtocolError`. With `refusal`, that is the answer, and no game is asked."""
        command = order.command
        rows, phase = command.rows, PHASES[type(command)]
        with self._lock:
            if self._closed:
                return
            self._check(order)
            resets, now = getattr(command, "resets", True), time.monotonic()
            pending = _PendingOrder(
                next(self._serials), rows, phase, resets, order.pace, len(rows), now
            )
            if refusal is None:
                self._prepare(order)
                self._host.submit(command)
            self._asked[as_index(rows)] = pending.serial
            self._orders[pending.serial] = pending
            if refusal is not None:
                failure = Failure(FailureKind.ERROR, phase, refusal)
                self._absorb(Reply(rows, dict.fromkeys(rows.tolist(), failure)))
            if phase is not Phase.STEP:  # there may be new workers to watch, or more to send
                self._ring()

    def _check(self, order: HostRequest) -> None:
        command, rows = order.command, order.command.rows
        is_listed = len(rows) > 0 and ascends(rows) and rows.item(-1) < len(self._stages)
        stages = runs_of(self._stages, rows) if is_listed else []
        if not stages or min(stages)[0] == _ELSEWHERE:
            raise ProtocolError(
                f"env_ids must be ascending, distinct, not empty and below {len(self._stages)}"
            )
        for serial, place, _ in runs_of(self._asked, rows) if self._orders else ():
            if serial:
                raise ProtocolError(
                    f"env {rows[place]} has a command under way; wait for its answer"
                )
        for stage, place, _ in stages:
            if isinstance(command, Start):
                if stage >= _BUILT and not order.replaces:
                    raise ProtocolError(f"env {rows[place]} has a game already; reset it instead")
            elif stage < _BUILT:
                raise ProtocolError(f"env {rows[place]} has no game; start it first")
            elif stage < _PLAYING and isinstance(command, Step):
                raise ProtocolError(f"env {rows[place]} has no episode under way; reset it first")

    def _prepare(self, order: HostRequest) -> None:
        """Each row keeps to its first slot: the runner has the last good frame."""
        rows = order.command.rows
        if isinstance(order.command, Start):
            return
        table = self._table or self._attach(order.joined or self.game)
        if not isinstance(order.command, Step):
            return
        arrays = protocol.as_arrays(order.actions, table.actions, len(rows))
        try:  # games may count on a runner's checks, which other clients may have left out
            self._actions.write(arrays, rows, rows, rows)
        except ActionError as error:
            raise ProtocolError(str(error)) from error

    def _attach(self, game: GameSpec | None) -> Table:
        assert game is not None
        layout = Layout(game, self._settings.num_rows, self._settings.family)
        self._unsent_columns = protocol.describe(layout)
        protocol.keep_spare_memory(layout)
        fitting = max(1, _PIECE_BYTES // layout.row_bytes)
        # A caller who received only some rows of such a game could not step them.
        self._piece_rows = fitting if game.steps_subsets else layout.num_rows
        self._table = table = self._host.attach(layout)[0]
        table.targets[:] = np.arange(table.num_rows)
        self._actions = ActionStore(table)
        return table

    def wake(self) -> None:
        """Make `answers` return now."""
        with self._lock:
            self._ring()

    def _ring(self) -> None:
        if not self._rung and not self._closed:
            self._rung = True
            self._host.wake()

    def answers(self, timeout_s: float) -> list[HostReply]:
        """Those that are due, waiting up to `timeout_s` for one. May return sooner."""
        until = time.monotonic() + timeout_s
        while True:
            due = min([until, *[pending.due for pending in self._holding]])
            self._host.wait(max(due - time.monotonic(), 0.0))
            with self._lock:
                if self._closed:
                    return []
                rung, self._rung = self._rung, False
                for reply in self._host.collect(0.0, 1):
                    self._absorb(reply)
                now = time.monotonic()
                ready = [pending for pending in self._holding if pending.due <= now]
                if ready or rung or now >= until:
                    return [answer for pending in ready for answer in self._release(pending)]

    def _absorb(self, reply: Reply) -> None:
        self._logs += map(from_elsewhere, reply.logs)
        reply.logs.clear()
        if not len(reply.rows):
            return
        pending, now = self._orders[self._asked.item(reply.rows.item(0))], time.monotonic()
        if not pending.replies:
            self._holding.append(pending)
        pending.replies.append(reply)
        pending.missing -= len(reply.rows)
        if not pending.missing or pending.pace is ReplyBatching.AT_ONCE:
            pending.due = now
        elif pending.pace is ReplyBatching.SOON:
            hold_s = min(max(now - pending.began, _SHORTEST_HOLD_S), _LONGEST_HOLD_S)
            pending.due = min(pending.due, now + hold_s)
        if pending.phase in (Phase.START, Phase.RESET):
            stage = _BUILT if pending.phase is Phase.START else _PLAYING
            self._stages[as_index(reply.rows)] = stage
        for row, failure in reply.failures.items():
            if failure.loses_game:
                self._stages[row] = _HOSTED
            elif failure.phase is not Phase.CALL:
                self._stages[row] = min(self._stages[row], _BUILT)
        for row, built in reply.values.items():  # the runner, too, goes by the lowest row's
            if type(built) is Built and (self._first_spec is None or row < self._first_spec[0]):
                self._first_spec = row, built.spec

    def _release(self, pending: _PendingOrder) -> list[HostReply]:
        self._holding.remove(pending)
        reply, pending.replies, pending.due = _merge(pending), [], math.inf
        rows = reply.rows
        self._asked[as_index(rows)] = 0
        if not pending.missing:
            del self._orders[pending.serial]
        reply.logs, self._logs = self._logs, []
        if pending.phase not in (Phase.RESET, Phase.STEP):
            return [HostReply(reply)]
        if pending.pace is ReplyBatching.WHOLE or len(rows) <= self._piece_rows:
            return [self._with_columns(reply, pending)]
        size = math.ceil(len(rows) / math.ceil(len(rows) / self._piece_rows))  # all alike
        return [self._with_columns(piece, pending) for piece in reply.split(size)]

    def _with_columns(self, reply: Reply, pending: _PendingOrder) -> HostReply:
        table, shown, stepped = self._table, reply.rows, pending.phase is Phase.STEP
        if table is None:  # the order was refused
            return HostReply(reply)
        if failures := reply.failures:
            lacking = [row for row in failures if not _stands(failures[row], table.finished[row])]
            shown = np.setdiff1d(shown, lacking)
        answer, columns = protocol.pack_answer(reply, table, shown, stepped), None
        played = len(shown) - np.count_nonzero(self._ended[at := as_index(shown)])
        self._ended[at] = False if pending.resets else table.done.array[at]
        if len(shown):
            columns, self._unsent_columns = self._unsent_columns, None
        latency_s = time.monotonic() - pending.began
        return answer._replace(columns=columns, played=int(played), latency_s=latency_s)

    def processes(self) -> list[ProcessInfo]:
        with self._lock:
            return self._host.processes()

    def close(self) -> None:
        with self._lock:
            self._ring()
            self._closed, self._table = True, None
            vars(self).pop("_actions", None)  # it too holds the memory
            self._host.close()


def _stands(failure: Failure, has_finished: bool) -> bool:
    """A step that has ended its episode stands, whatever became of the game then."""
    kind = failure.kind
    return kind is FailureKind.RECYCLED or (kind is FailureKind.FAULT and has_finished)


def _merge(pending: _PendingOrder) -> Reply:
    parts, rows = [reply.rows for reply in pending.replies], pending.rows
    if sum(map(len, parts)) < len(rows):
        rows = np.sort(np.concatenate(parts), kind="stable")
    whole = Reply(rows)
    for reply in pending.replies:
        if not reply.is_ordinary():
            whole.add(reply.news())
    return whole
