"""MalmoEnv's framing: over TCP, a 4-byte big-endian length and then that many bytes."""

from __future__ import annotations

import contextlib
import socket
import struct

from vecenv.games.common.deadline import Deadline
from vecenv.games.common.endpoints import Address

VERSION = "0.37.0"
HELLO = f"<MalmoEnv{VERSION}/>".encode()
NUMBER = struct.Struct("!I")
STEP_RESULT = struct.Struct("!d??")  # reward, done, whether the command was taken
_MAX_FRAME_BYTES = 2**26  # the largest image that a mission may ask for


class Connection:
    """Methods raise `OSError`: `TimeoutError` at the deadline, `ConnectionError` at the end."""

    def __init__(self, sock: socket.socket) -> None:
        # Without it a step waits 40 ms for a delayed acknowledgement.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = sock

    @classmethod
    def open(cls, address: Address, deadline: Deadline) -> Connection:
        sock = socket.create_connection(address, timeout=max(deadline.left_s(), 0.001))
        try:
            connection = cls(sock)
            connection.send(HELLO, deadline=deadline)
        except BaseException:
            sock.close()
            raise
        return connection

    def send(self, *frames: bytes, deadline: Deadline | None = None) -> None:
        self._limit(deadline)
        self.socket.sendall(b"".join(NUMBER.pack(len(frame)) + frame for frame in frames))

    def receive(self, deadline: Deadline | None = None) -> bytes:
        (length,) = NUMBER.unpack(self._read(NUMBER.size, deadline))
        if length > _MAX_FRAME_BYTES:
            raise ConnectionError(f"it announced {length} bytes, so it does not speak MalmoEnv")
        return self._read(length, deadline)

    def interrupt(self) -> None:
        """Wake another thread that is waiting on this connection."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.socket.close()

    def _read(self, count: int, deadline: Deadline | None) -> bytes:
        chunks = []
        while count:
            self._limit(deadline)  # anew for each chunk, or a trickle could go on for ever
            chunks.append(self.socket.recv(min(count, 2**18)))
            if not chunks[-1]:
                raise ConnectionError("the connection was closed")
            count -= len(chunks[-1])
        return b"".join(chunks)

    def _limit(self, deadline: Deadline | None) -> None:
        left_s = None if deadline is None else deadline.left_s()
        if left_s == 0:
            raise TimeoutError
        self.socket.settimeout(left_s)
