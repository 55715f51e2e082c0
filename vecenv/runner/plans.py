"""The one loop that drives every plan.

A *plan* is a generator of commands for one game instance. It is sent the reply to each, and may
also yield a number of seconds to pause. An instance carries out its plans one after another.
"""

from __future__ import annotations

import collections
import time
from collections.abc import Generator
from typing import Any, NamedTuple

from vecenv.errors import ConfigError, Failure, FailureKind
from vecenv.hosts import Host
from vecenv.worker.commands import PHASES, Call, Command, Reply, joined


class Alone(NamedTuple):
    """A command that may kill its game. Joined, a batched game's rows would share the blame."""

    command: Command


Plan = Generator[Command | Alone | float, Any, Any]


class Plans:
    """Alike commands that plans yield in one round go as one, as a batched game needs them.

    Attributes:
        running: By row, the plan that has begun. There is an entry whenever the row has any plan.
        asked: The rows whose plan waits for a reply.
    """

    def __init__(self, host: Host) -> None:
        self.running: dict[int, Plan | None] = {}
        self.asked: set[int] = set()
        self._host = host
        self._queued: dict[int, collections.deque[Plan]] = collections.defaultdict(
            collections.deque
        )
        self._last: dict[int, Plan] = {}
        self._ready: dict[int, Reply | None] = {}
        self._paused: dict[int, float] = {}

    def add(self, row: int, plan: Plan) -> None:
        self._queued[row].append(plan)
        self._wake(row)

    def add_last(self, row: int, plan: Plan) -> None:
        """For the one that the caller waits for. Those added later still go first."""
        self._last[row] = plan
        self._wake(row)

    def drop(self, row: int) -> None:
        """Forget the plans that `add` has queued."""
        self._queued.pop(row, None)

    def _wake(self, row: int) -> None:
        if row not in self.running:
            self.running[row] = self._ready[row] = None

    def answer(self, reply: Reply) -> None:
        for own in reply.split():
            self.asked.remove(row := own.rows.item())
            self._ready[row] = own

    def advance(self) -> bool:
        """Let each plan that can go on do so, and send what they ask for. False if none could."""
        now = time.monotonic()
        for row in [row for row, due in self._paused.items() if due <= now]:
            del self._paused[row]
            self._ready[row] = None
        has_moved = bool(self._ready)
        while self._ready:
            commands: dict[int, Command | Alone] = {}
            while self._ready:
                ready, self._ready = self._ready, {}
                for row in sorted(ready):
                    if isinstance(wish := self._go_on(row, ready[row]), float):
                        self._paused[row] = now + wish
                    elif wish is not None:
                        commands[row] = wish
            self._send(commands)
        return has_moved

    def _go_on(self, row: int, reply: Reply | None) -> Command | Alone | float | None:
        while True:
            if (plan := self.running[row]) is not None:
                try:
                    return plan.send(reply)
                except StopIteration:
                    reply = None
            queued = self._queued.get(row)
            self.running[row] = queued.popleft() if queued else self._last.pop(row, None)
            if self.running[row] is None:
                del self.running[row]
                return None

    def _send(self, commands: dict[int, Command | Alone]) -> None:
        alike = collections.defaultdict(list)
        for row, wish in sorted(commands.items()):
            command = wish.command if isinstance(wish, Alone) else wish
            kind = type(command), *[flag for flag in command if isinstance(flag, bool)]
            alike[row if isinstance(wish, (Alone, Call)) else kind].append(command)
        self.asked.update(commands)
        for command in map(joined, alike.values()):
            try:
                self._host.submit(command)
            except ConfigError as error:  # an argument cannot be sent
                failure = Failure(FailureKind.ERROR, PHASES[type(command)], str(error))
                self.answer(Reply(command.rows, dict.fromkeys(command.rows.tolist(), failure)))

    def shorten(self, timeout_s: float | None) -> float | None:
        """Cut a timeout short, so that the wait ends when the next pause does."""
        if not self._paused:
            return timeout_s
        due_s = max(min(self._paused.values()) - time.monotonic(), 0.0)
        return due_s if timeout_s is None else min(timeout_s, due_s)
