"""How packets travel between the runner and its workers, and how each side waits for them.

With the compiled core on Linux they go through shared memory, and a futex wakes the other side.
The socket then only tells of a death. Elsewhere the socket carries them.
"""

from __future__ import annotations

import contextlib
import os
import select
import socket
import time
from typing import TYPE_CHECKING, Any, Protocol

from vecenv.compiled import COMPILED
from vecenv.hosts.local.placement import Home
from vecenv.hosts.local.shared_memory import map_shared
from vecenv.hosts.local.status_file import PIPE_AT
from vecenv.hosts.local.waiter import Waiter
from vecenv.supervisor.keeper import portable

if TYPE_CHECKING:
    from vecenv.hosts.local.futex import Bell

_READ_BYTES = 1 << 16
_SOCKET_YIELD_S = 0.0005
_NO_SIGNAL = int(getattr(socket, "MSG_NOSIGNAL", 0))
# A runner that is killed rings no bell. The keeper then ends the worker; this is in case it cannot.
_LOOK_FOR_RUNNER_S = 5.0


def has_futex() -> bool:
    return COMPILED and not portable()


class Pipe(Protocol):
    """One end of a byte stream, as `futex.SharedPipe` describes it."""

    def write(self, data: bytes | bytearray | memoryview) -> int: ...

    def read(self) -> bytes | None: ...

    def close(self) -> None: ...


def runners_bell(memory_fd: int) -> Bell:
    from vecenv.hosts.local import futex

    return futex.Bell(map_shared(memory_fd, futex.BELL_BYTES))


def shared_pipe(status_fd: int, runners: Bell | None) -> tuple[Pipe, Bell]:
    """An end of a worker's pipe, and the worker's bell. Only the worker passes `runners`."""
    from vecenv.hosts.local import futex

    memory = memoryview(map_shared(status_fd, futex.BELL_BYTES + futex.PIPE_BYTES, PIPE_AT))
    workers = futex.Bell(memory)
    queues = memory[futex.BELL_BYTES :]
    return futex.SharedPipe(queues, runners is not None, runners or workers), workers


class SocketPipe:
    """A `Pipe` over a socket, which it makes non-blocking."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        end.setblocking(False)

    def write(self, data: bytes | bytearray | memoryview) -> int:
        try:
            # Without the flag, a trainer that has restored SIGPIPE would die with its worker.
            return self._socket.send(data, _NO_SIGNAL)
        except BlockingIOError:
            return 0
        except ConnectionError:  # the next read finds out why
            return len(data)

    def read(self) -> bytes | None:
        try:
            return self._socket.recv(_READ_BYTES) or None
        except BlockingIOError:
            return b""
        except ConnectionError:
            return None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)


class SocketChannel:
    """The worker's end, which waits. It raises `ConnectionError` once the runner has hung up."""

    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._may_yield = self._expects_more = False
        self._poller = select.poll()
        self._poller.register(fd, select.POLLIN)

    def settle(self, may_yield: bool, cpus: tuple[int, ...]) -> None:
        """Take the settings that come with the worker's `Boot`."""
        self._may_yield = may_yield

    def receive(self) -> bytes:
        """Stays awake for a moment if the runner has been answering quickly."""
        began = time.perf_counter()
        if self._expects_more:
            while not self._poller.poll(0) and time.perf_counter() - began < _SOCKET_YIELD_S:
                os.sched_yield()
        if not (data := os.read(self._fd, _READ_BYTES)):
            raise ConnectionResetError
        self._expects_more = self._may_yield and time.perf_counter() - began < 2 * _SOCKET_YIELD_S
        return data

    def send(self, data: bytes, wakes: bool = True) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._fd, rest) :]


class FutexChannel:
    """As `SocketChannel`, through shared memory."""

    def __init__(self, fd: int, status_fd: int, memory_fd: int) -> None:
        from vecenv.hosts.local import futex

        self._current_cpu = futex.current_cpu
        self._home: Any = None
        self._runners = runners_bell(memory_fd)
        self._pipe: Any
        self._pipe, self._bell = shared_pipe(status_fd, self._runners)
        self._waiter = Waiter(self._bell, False)
        self._poller = select.poll()
        self._poller.register(fd, select.POLLIN)
        self._early = b""

    def settle(self, may_yield: bool, cpus: tuple[int, ...]) -> None:
        self._waiter = Waiter(self._bell, may_yield, self._runners)
        self._home = Home(cpus) if cpus else None

    def receive(self) -> bytes:
        data, self._early = self._early, b""
        while not data:
            data = self._read_or_wait(self._bell.count())
        if self._home is not None and self._current_cpu() not in self._home.cpus:
            self._home.go_back()
            self._bell.note_cpu()
        return data

    def send(self, data: bytes, wakes: bool = True) -> None:
        seen = self._bell.count()
        written = self._pipe.write(data, wakes)
        while written < len(data):
            self._early += self._read_or_wait(seen)  # reading is how a hang-up is noticed
            seen = self._bell.count()
            written += self._pipe.write(memoryview(data)[written:])

    def _read_or_wait(self, seen: int) -> bytes:
        data = self._pipe.read()
        if data == b"":
            core_is_free = not self._runners.waiter_is_here()
            rung = self._waiter.wait(seen, _LOOK_FOR_RUNNER_S, core_is_free, 1)
            if not rung and self._poller.poll(0):
                raise ConnectionResetError
            data = self._pipe.read()
        if data is None:
            raise ConnectionResetError
        return data
