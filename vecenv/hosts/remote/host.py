"""Hosts steppers at hosts elsewhere, over links that gRPC or Ray provides."""

from __future__ import annotations

import dataclasses
import logging
import queue
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from vecenv.errors import Failure, FailureCode, FailureKind, LostGames, Phase, VecEnvError
from vecenv.hosts.remote import protocol
from vecenv.hosts.remote.protocol import (
    HostReply,
    HostRequest,
    ProtocolError,
    ReplyBatching,
    as_index,
)
from vecenv.hosts.remote.shares import Share, move, unlike
from vecenv.spec.game import GameSpec
from vecenv.spec.padding import JoinedSpec
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.supervisor.interrupts import deliver
from vecenv.supervisor.waiting import Countdown
from vecenv.table.kernels import is_all_true, runs_of
from vecenv.table.layout import Layout
from vecenv.table.table import Table
from vecenv.worker.commands import PHASES, Command, Reply, Start, Step, subset

logger = logging.getLogger("vecenv")

_TICK_S = 0.25
_PHASES = len(Phase)
_CLOSE_TRAVEL_S = 2.0  # for the request to close to reach a host, and for its answer to come back
# A host is not told whether its caller steps in lock-step. It takes this many steps of all
# rows in a row as the sign, and then lets each host gather its workers' answers.
_LOCK_STEP_RUN = 3


class Lost(NamedTuple):
    """A link has ended. `error`, if any, is also raised: no other link would fare better."""

    cause: str
    detail: str = ""
    error: VecEnvError | None = None


class ProcessList(NamedTuple):
    """A host's answer to `ask_processes`."""

    processes: list[ProcessInfo]


# `None` only shows that the far side is alive.
Event = HostReply | ProcessList | Lost | None
Post = Callable[[Event], None]


class Link(Protocol):
    """A way to one host. No method but `close` waits; what comes back is posted as events.

    Attributes:
        name: For messages.
        workers: How many the host has started, once it has answered.
        silence_timeout_s: How long the host may now be silent while it owes something.
    """

    name: str
    workers: int
    silence_timeout_s: float

    def prepare(self, order: HostRequest) -> Any:
        """What `send` takes. Raises `ConfigError` if the order cannot travel."""

    def send(self, prepared: Any) -> None: ...

    def expect(self) -> None:
        """Answers are owed: ask for them, if they do not come by themselves."""

    def tag(self, rows: list[int], tag: str | None) -> None: ...

    def ask_processes(self) -> None: ...

    def hang_up(self) -> None:
        """Ask the host to close its games."""

    def close(self, timeout_s: float) -> None:
        """Wait up to `timeout_s` for that, and release everything."""


class _Lane:
    """The present host of some rows.

    Attributes:
        hosted: By row of the runner: whether it has or is building that game.
        owed: By row of the runner: 0, or for its unanswered command a serial number times
            `_PHASES`, plus its `Phase`.
        first_starts: What its link has been sent, until that answers. Then it is `None`.
        tried: By place, why its rows could not start there, in the attempt that is under way.
    """

    def __init__(self, share: Share, num_rows: int, generation: int = 0) -> None:
        self.share = share
        self.link: Link | None = None
        self.generation = generation
        self.first_starts: list[Start] | None = []
        self.tried: dict[int, str] = {}
        self.hosted = np.zeros(num_rows, bool)
        self.owed = np.zeros(num_rows, np.int64)
        self.num_owed = 0
        self.processes: list[ProcessInfo] | None = []
        self.silence = Countdown(None, _TICK_S)


class RemoteHost:
    """A lost link is a fault for its rows, and the next `Start` for one of them dials anew.

    If that link ends, or cannot build their games, the rows move to the other servers. The `Start`
    fails only when all have been tried, so that a move costs the runner no further restart.

    Args:
        dial: Makes a link for a share, given whether it replaces another, and `Post`.
        servers: The names of the places, if rows can move between them.
    """

    def __init__(
        self,
        shares: Sequence[Share],
        dial: Callable[[Share, bool, Post], Link],
        close_timeout_s: float,
        servers: Sequence[str] = (),
    ) -> None:
        self._lanes = [_Lane(share, shares[-1].rows.stop) for share in shares]
        self._lane_of = {row: lane for lane in self._lanes for row in lane.share.rows}
        self._servers = servers
        self._away: set[int] = set()  # the places that have lost a link, and answered no new one
        self._specs: dict[int, GameSpec] = {}  # by row, that of its first game
        self._dial = dial
        self._close_timeout_s = close_timeout_s
        self._events: queue.SimpleQueue[tuple[_Lane, int, Event]] = queue.SimpleQueue()
        self._lost = LostGames()
        self._ready: list[Reply] = []
        self._table: Table | None = None
        self._joined: JoinedSpec | None = None
        self._whole_steps = self._serial = 0
        self._tags: dict[int, str | None] = {}

    @property
    def idle(self) -> bool:
        return not self._ready and not any(lane.num_owed for lane in self._lanes)

    def attach(self, layout: Layout) -> tuple[Table, None]:
        self._columns = protocol.describe(layout)
        self._joined = layout.game if isinstance(layout.game, JoinedSpec) else None
        self._table = Table(layout)
        protocol.keep_spare_memory(layout)
        return self._table, None

    def submit(self, command: Command) -> None:
        self._drain()  # a link that was lost while idle must not take the blame for this command
        self._dispatch(command)

    def _dispatch(self, command: Command) -> None:
        phase, pace = PHASES[type(command)], ReplyBatching.AT_ONCE
        if isinstance(command, Start):
            self._place(command.rows.tolist())
        elif phase is Phase.STEP:
            whole = len(command.rows) == len(self._lane_of)
            self._whole_steps = self._whole_steps + 1 if whole else 0
            if self._whole_steps > _LOCK_STEP_RUN:
                pace = ReplyBatching.SOON
        parcels = [
            (lane, part, None if lane is None else self._prepare(lane, part, pace))
            for lane, part in self._split(command)
        ]
        for lane, part, prepared in parcels:
            rows = part.rows
            if lane is None:
                self._ready.append(Reply(rows, self._lost.report(rows.tolist(), phase)))
                continue
            assert lane.link is not None
            self._serial += 1
            lane.owed[as_index(rows)] = self._serial * _PHASES + phase
            lane.num_owed += len(rows)
            if lane.first_starts is not None and isinstance(part, Start):
                lane.first_starts.append(part)
            lane.link.send(prepared)

    def _place(self, rows: Sequence[int]) -> None:
        for row in rows:
            lane = self._lane_of[row]
            if lane.link is None:
                self._connect(lane)
            lane.hosted[row] = True
            self._lost.pop(row, None)

    def _connect(self, lane: _Lane) -> None:
        put, generation = self._events.put, lane.generation
        lane.link = self._dial(
            lane.share, generation > 0, lambda event: put((lane, generation, event))
        )
        for row, tag in self._tags.items():
            if self._lane_of[row] is lane:
                lane.link.tag([row], tag)

    def tag(self, rows: np.ndarray, tag: str | None) -> None:
        self._tags.update(dict.fromkeys(rows.tolist(), tag))
        for lane in self._lanes:
            if lane.link is not None:
                lane.link.tag([row for row in rows.tolist() if self._lane_of[row] is lane], tag)

    def _split(self, command: Command) -> list[tuple[_Lane | None, Command]]:
        rows = command.rows
        if isinstance(command, Start) and any(command.attributes):
            # What was set for a few rows at a time may be too much for one message.
            singles = np.arange(len(rows))[:, None]
            return [(self._lane_of[rows.item(at[0])], subset(command, at)) for at in singles]
        first = self._lane_of[rows.item(0)]
        if is_all_true(first.hosted[as_index(rows)]):
            return [(first, command)]
        masks: dict[_Lane | None, Any] = {lane: lane.hosted[rows] for lane in self._lanes}
        masks[None] = ~np.any(list(masks.values()), axis=0)
        return [(lane, subset(command, at.nonzero()[0])) for lane, at in masks.items() if at.any()]

    def _prepare(self, lane: _Lane, command: Command, pace: ReplyBatching) -> Any:
        assert lane.link is not None
        actions: Sequence[Any] = ()
        if isinstance(command, Step):
            assert self._table is not None
            actions = protocol.pack(self._table.actions, command.rows)
        joined = None if isinstance(command, Step) else self._joined
        return lane.link.prepare(HostRequest(command, actions, pace, joined))

    def collect(self, timeout_s: float | None, wanted: int) -> list[Reply]:
        self._listen(0.0 if self._ready else _TICK_S if timeout_s is None else timeout_s)
        replies, self._ready = self._ready, []
        return replies

    def _listen(self, timeout_s: float) -> None:
        waiting = [lane for lane in self._lanes if lane.num_owed or lane.processes is None]
        for lane in waiting:
            if lane.num_owed and lane.link is not None:
                lane.link.expect()
            lane.silence.resume()  # only time spent listening counts: the caller may have been busy
        try:
            first = self._events.get(timeout=min(timeout_s, _TICK_S))
        except queue.Empty:
            first = None
        if first is not None:
            self._handle(*first)
        self._drain()
        for lane in waiting:
            if lane.link is None:
                continue
            lane.silence.limit_s = lane.link.silence_timeout_s
            if lane.silence.expired():
                cause = (
                    f"{lane.link.name} gave no sign of life for {lane.link.silence_timeout_s:g} s"
                )
                self._lose(lane, Lost(cause))

    def _drain(self) -> None:
        while not self._events.empty():
            self._handle(*self._events.get())

    def _handle(self, lane: _Lane, generation: int, event: Event) -> None:
        if generation != lane.generation or lane.link is None:
            return
        lane.silence.restart()
        if isinstance(event, HostReply) and lane.first_starts and lane.generation:
            event = self._as_refusal(lane, lane.link, event.reply) or event
        if isinstance(event, HostReply):
            try:
                self._accept(lane, event)
            except ProtocolError as error:
                self._lose(lane, Lost(f"{lane.link.name} sent an unusable answer: {error}"))
        elif isinstance(event, ProcessList):
            lane.processes = event.processes
        elif isinstance(event, Lost):
            self._lose(lane, event)

    def _as_refusal(self, lane: _Lane, link: Link, reply: Reply) -> Lost | None:
        """Another server may do better. From the last, the runner gets the game's own error."""
        if len(self._servers) < 2:
            return None
        for failure in reply.failures.values():
            if failure.code is FailureCode.TOO_LARGE or len(lane.tried) + 1 < len(self._servers):
                return Lost(f"{link.name} cannot build the game: {failure.cause}", failure.detail)
        for row, built in reply.values.items():
            if found := unlike(built.spec, self._specs.get(row, built.spec)):
                return Lost(f"the game on {link.name} has {found}")
        return None

    def _note_built(self, lane: _Lane, reply: Reply) -> None:
        assert lane.link is not None
        for row, built in reply.values.items():
            self._specs.setdefault(row, built.spec)
            # A setting reaches all envs of a batched game, so the same ones must share it anywhere.
            if built.is_batched:
                lane.share = lane.share._replace(workers=lane.link.workers, may_part=False)

    def _accept(self, lane: _Lane, answer: HostReply) -> None:
        reply, rows = answer.reply, answer.reply.rows
        owed = runs_of(lane.owed, rows) if len(rows) and rows.item(-1) < len(lane.owed) else []
        if len(owed) != 1 or not owed[0][0]:
            raise ProtocolError(f"envs {rows.tolist()} were not asked together")
        phase = Phase(owed[0][0] % _PHASES)
        has_rows = phase in (Phase.RESET, Phase.STEP)
        is_short = has_rows and len(answer.shown) < len(rows)
        if is_short and (
            silent := set(rows.tolist()).difference(answer.shown.tolist(), reply.failures)
        ):
            # Their earlier rows would pass for new ones.
            raise ProtocolError(f"envs {sorted(silent)} have neither rows nor a failure")
        if len(answer.shown) or answer.episodes is not None:
            if self._table is None or not has_rows:
                raise ProtocolError("it has rows that were not asked for")
            if answer.columns not in (None, self._columns):
                raise ProtocolError(f"its arrays are {answer.columns}, not {self._columns}")
            protocol.unpack_answer(answer, self._table, phase is Phase.STEP)
        lane.owed[as_index(rows)] = Phase.IDLE
        lane.num_owed -= len(rows)
        if phase is Phase.START and len(self._servers) > 1:
            self._note_built(lane, reply)
        if lane.first_starts is not None:
            lane.first_starts, lane.tried = None, {}
            self._away.discard(lane.share.place)
        for row, failure in reply.failures.items():
            if failure.loses_game:
                lane.hosted[row] = False
                reply.failures[row] = self._located(failure, lane)
        self._ready.append(reply)

    def _located(self, failure: Failure, lane: _Lane) -> Failure:
        """A game that dies, or cannot be built, may do so on only one of the servers."""
        if len(self._servers) < 2:
            return failure
        where = f"on {self._servers[lane.share.place]}"
        return dataclasses.replace(failure, cause=f"{where}: {failure.cause}")

    def _lose(self, lane: _Lane, lost: Lost) -> None:
        link, lane.link = lane.link, None
        assert link is not None
        starts, lane.first_starts = lane.first_starts, []
        is_replacement, lane.generation = lane.generation > 0, lane.generation + 1
        link.close(0.0)
        self._away.add(lane.share.place)
        if is_replacement and starts:
            lane.tried[lane.share.place] = lost.cause
            if len(lane.tried) < len(self._servers):
                self._move(lane, starts, lost.cause)
                return
            lost, lane.tried = lost._replace(cause="; ".join(lane.tried.values())), {}
        for row in np.flatnonzero(lane.hosted).tolist():
            # A seed that was being played is not what broke the link, so only a call keeps its
            # phase: it may have been carried out, and must not be made again.
            phase = Phase.CALL if lane.owed[row] % _PHASES == Phase.CALL else Phase.IDLE
            self._lost[row] = Failure(FailureKind.FAULT, phase, lost.cause, lost.detail)
        by_command: dict[int, list[int]] = {}
        for row in np.flatnonzero(lane.owed).tolist():
            by_command.setdefault(lane.owed.item(row), []).append(row)
        for rows in by_command.values():
            self._ready.append(Reply(np.array(rows), self._lost.report(rows, Phase.IDLE)))
        lane.hosted[:], lane.owed[:], lane.num_owed, lane.processes = False, Phase.IDLE, 0, []
        lane.silence.restart()
        if lost.error is not None:
            raise lost.error

    def _move(self, lane: _Lane, starts: list[Start], cause: str) -> None:
        """Put lanes at other servers in this one's place. None of its rows has a game."""
        untried = [place for place in range(len(self._servers)) if place not in lane.tried]
        shares = move(lane.share, untried, self._away, [each.share for each in self._lanes])
        self._lanes.remove(lane)
        for share in shares:
            self._lanes.append(new := _Lane(share, len(self._lane_of), lane.generation))
            new.tried = dict(lane.tried)
            self._lane_of.update(dict.fromkeys(share.rows, new))
        moves = ", and ".join(f"{each.title} to {self._servers[each.place]}" for each in shares)
        logger.warning("moving %s, since %s", moves, cause)
        for start in starts:
            self._dispatch(start)

    def processes(self) -> list[ProcessInfo]:
        self._drain()
        for lane in self._lanes:
            if lane.link is not None:
                lane.processes = None
                lane.link.ask_processes()
        while any(lane.processes is None for lane in self._lanes):
            self._listen(_TICK_S)
            deliver()
        return [info for lane in self._lanes for info in lane.processes or ()]

    def survives_fork(self) -> bool:
        return False

    def close(self) -> None:
        links = [lane.link for lane in self._lanes if lane.link is not None]
        for lane in self._lanes:
            lane.link = None
        until = time.monotonic() + self._close_timeout_s + _CLOSE_TRAVEL_S
        for link in links:
            link.hang_up()
        for link in links:
            link.close(max(until - time.monotonic(), 0.0))
