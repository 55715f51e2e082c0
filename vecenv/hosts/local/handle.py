"""The runner's end of one worker: its pipe, its deadlines, and the account of its death."""

from __future__ import annotations

import collections
import contextlib
import os
import pickle
import shlex
import signal
import socket
import time
from typing import Any

from vecenv.errors import Failure, FailureKind, Phase
from vecenv.hosts.local import packets
from vecenv.hosts.local.handover import Pipe, SocketPipe, shared_pipe
from vecenv.hosts.local.launch import Launcher
from vecenv.hosts.local.status_file import WorkerStatusFile, stack_signal
from vecenv.hosts.local.worker import Boot
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.supervisor.keeper import signal_each, with_descendants
from vecenv.supervisor.logs import anonymous_file
from vecenv.supervisor.tree import describe_exit
from vecenv.supervisor.usage import is_stopped
from vecenv.supervisor.waiting import Countdown
from vecenv.worker.commands import NO_ROWS, Reply
from vecenv.worker.monitor import missed_deadline, read_mark

_STACK_WAIT_S, _STACK_PAUSE_S = 1.0, 0.02
_EXIT_STATUS_WAIT_S = 2.0
# For a game to notice that its programs have been killed. traci may sleep twice for a second first.
_NOTICE_KILL_S = 3.0


class WorkerHandle:
    """Never blocks on the worker, which may be stopped or hung.

    Attributes:
        rows: Those whose games it hosts or is building.
        outstanding: The ordinary reply and the kind of each unanswered command, oldest first.
        named: The latest `ROWS` packet that it was sent.
        retired: It takes no more rows, and ends when its last has left.
        given_up: It is dead or hung, and is kept only until that can be explained.
    """

    def __init__(self, launcher: Launcher, boot: Boot, memory: int, restarts: int) -> None:
        self.rows: set[int] = set()
        self.outstanding: collections.deque[tuple[Reply, Phase]] = collections.deque()
        self.restarts = restarts
        self.retired = False
        self.hung_up = self.given_up = False
        self.unsent = bytearray()
        self._settings = boot.settings
        self._reader = packets.PacketReader()
        self._answered = 0
        self._ahead: list[bytes] = []
        self.named = b""
        self._last_seen = (-1, -1)
        self._deadline, self._has_killed = Countdown(None), False
        with contextlib.ExitStack() as undo:
            ours, theirs = socket.socketpair()
            undo.enter_context(ours)
            with theirs:
                theirs.setblocking(True)  # whatever `socket.setdefaulttimeout` has chosen
                self.fd, self._socket = ours.fileno(), SocketPipe(ours)
                self._status = WorkerStatusFile(anonymous_file())
                undo.callback(os.close, self._status.fd)
                self._status.prepare()
                self._pipe: Pipe = self._socket
                self._bell: Any = None
                if launcher.uses_futex:
                    self._pipe, self._bell = shared_pipe(self._status.fd, None)
                fds = (theirs.fileno(), self._status.fd, memory)
                self.tree, greeting = launcher.launch(boot, fds, self.fd)
            undo.callback(self.tree.kill)
            self._resources = undo.pop_all()
        self.send(greeting)

    def is_here(self) -> bool:
        """Whether it last ran on the caller's CPU, as far as that is known."""
        return self._bell is not None and self._bell.waiter_is_here()

    def send(self, data: bytes) -> None:
        """Write what fits now. The rest waits in `unsent` until `exchange`."""
        if self.unsent:
            self.unsent += data
        elif (written := self._pipe.write(data)) < len(data):
            self.unsent += data[written:]

    def exchange(self) -> list[Reply]:
        """Write what now fits, and read what has come. Sets `hung_up` at the end of the stream."""
        if self.unsent:
            del self.unsent[: self._pipe.write(self.unsent)]
        replies: list[Reply] = []
        while data := self._pipe.read():
            for tag, payload in self._reader.feed(data):
                if tag == packets.LOG:
                    replies.append(Reply(NO_ROWS))
                    replies[-1].logs.append(pickle.loads(payload))
                    continue
                if tag != packets.DONE:
                    self._ahead.append(payload)
                if tag != packets.AHEAD:
                    reply, phase = self.outstanding.popleft()
                    self._answered += 1
                    replies.append(self.with_news(reply, phase) if self._ahead else reply)
            if not self.outstanding:
                break
        self.hung_up |= data is None
        return replies

    def with_news(self, ordinary: Reply, phase: Phase) -> Reply:
        """A reply to its oldest command, with whatever has come of that."""
        reply, payloads, self._ahead = Reply(ordinary.rows), self._ahead, []
        for payload in payloads:
            try:
                reply.add(pickle.loads(payload))
            except Exception as error:
                cause = f"the worker's answer cannot be unpickled here: {error!r}"
                for row in reply.rows.tolist():
                    reply.failures.setdefault(row, Failure(FailureKind.ERROR, phase, cause))
        return reply

    def look_at_socket(self) -> None:
        """Beside a shared pipe the socket carries nothing, but it ends when the worker does."""
        if self._pipe is not self._socket and self._socket.read() is None:
            self.hung_up = True

    def overdue(self, period_s: float) -> str | None:
        """Call it every `period_s`. Says so if the worker has been at one thing for too long.

        Before that it kills the game's programs, since a client that waits for one then raises.
        """
        if not self.outstanding:
            return None
        seen = (self._status.mark(), self._answered)
        row, marked = read_mark(seen[0])
        phase = marked or self.outstanding[0][1]
        if seen != self._last_seen:
            self._last_seen, self._has_killed = seen, False
            self._deadline = Countdown(self._settings.timeout_s(phase), period_s)
        if not self._deadline.expired():
            return None
        if marked and not self._has_killed and (pids := self.programs(row)):
            self._status.note_overdue(seen[0])
            signal_each(pids, signal.SIGKILL)
            self._deadline, self._has_killed = Countdown(_NOTICE_KILL_S, period_s), True
            return None
        return missed_deadline(self._settings, phase)

    def programs(self, row: int | None = None) -> set[int]:
        """The processes of one game or of all, unless the worker could not notice their end."""
        games = self._status.processes()
        pids = {game.pid for game in games if game.pid and row in (None, *game.env_ids)}
        if not pids or (pid := self.tree.known_pid) is None or is_stopped(pid):
            return set()
        return with_descendants(pids & self.tree.members())  # a pid may be another's by now

    def give_up(self, missed: str | None) -> None:
        """It is dead, or has `missed` a deadline. Ask for what explains that, without waiting."""
        self.given_up, self._missed, self._last_mark = True, missed, self._status.mark()
        self._stack, wait_s = "", _EXIT_STATUS_WAIT_S if missed is None else 0.0
        if missed is not None and (pid := self.tree.known_pid) is not None:
            if is_stopped(pid):
                self._stack = "The worker was suspended, by a signal or a debugger."
            else:
                self.tree.send_signal(stack_signal())
                wait_s = _STACK_WAIT_S
        self._explained_by = time.monotonic() + wait_s

    def is_explained(self) -> bool:
        """Whether its exit status or its whole stack has come, or is overdue."""
        now = time.monotonic()
        if self._missed is None:
            return self.tree.poll() is not None or now >= self._explained_by
        if (stack := self._status.stack()) and stack != self._stack:  # more may follow
            self._stack, self._explained_by = stack, now + _STACK_PAUSE_S
        return now >= self._explained_by

    def describe_failures(self) -> dict[int, Failure]:
        """After `give_up`: the failure of each of its rows."""
        row, phase = read_mark(self._last_mark)
        if phase in (Phase.RESET, Phase.STEP) and self.outstanding:
            asked = self.outstanding[0][0].rows.tolist()  # a batched game marks one for all
            row = row if row in asked else asked[0]
        what = self._missed
        if what is None:
            code = self.tree.poll()
            what = "closed its socket" if code is None else describe_exit(code)
        cause = f"the worker (pid {self.tree.known_pid}) {what}"
        if phase is not Phase.IDLE:
            cause += f" in env {self._settings.env_of(row)}'s {phase.name.lower()}"
        tail = self.tree.tail()
        output = tail and f"The worker's last output:\n{tail}"
        games = self._status.processes()
        anyone = phase is Phase.IDLE or row not in self.rows
        failures = {}
        for hosted in self.rows:
            own = [self._describe(game) for game in games if hosted in game.env_ids]
            detail = "\n".join(filter(None, [self._stack, *own, output]))
            blamed = anyone or hosted == row
            failures[hosted] = Failure(FailureKind.FAULT, phase, cause, detail, blamed)
        return failures

    def _describe(self, game: ProcessInfo) -> str:
        ports = f" on port {', '.join(map(str, game.ports))}" if game.ports else ""
        tail = self._status.tail(game.log_path) if game.log_path else ""
        output = f" Last output:\n{tail}" if tail else " It printed nothing." * bool(game.log_path)
        return f"Its game, {shlex.join(game.command)}{ports}, was {game.state}.{output}"

    def processes(self) -> list[ProcessInfo]:
        state = "retiring" if self.retired else "running" if self._answered else "starting"
        pid, alive = self.tree.pid, self.tree.poll() is None
        own = ProcessInfo(
            "worker",
            pid,
            state if alive else "exited",
            self.restarts,
            tuple(sorted(self.rows)),
            log_path=self.tree.log_path,
        )
        return [own, *self._status.processes()] if alive else [own]

    def hang_up(self) -> None:
        """Ask the worker to close its games and exit, once it has finished what it is doing."""
        self._pipe.close()
        self._socket.close()

    def interrupt(self) -> None:
        self.tree.send_signal(signal.SIGTERM)
        self.tree.send_signal(signal.SIGCONT)

    def release(self) -> None:
        """Kill what is left of it."""
        self._resources.close()
