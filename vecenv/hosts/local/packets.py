"""The packets between the runner and a worker. An ordinary step and its reply hold no pickle."""

from __future__ import annotations

import array
import struct

_HEADER = struct.Struct("=BQ")

# A packet's tag.
STEP = 0  # the env ids, as C ints
COMMAND = 1  # any other command, pickled, after its env ids
BOOT = 2
ATTACH = 3
DONE = 4  # an ordinary reply: empty
REPLY = 5  # the reply's news, pickled
LOG = 6  # a log entry, pickled. It goes at once, so that a crash does not take it along
EPISODES = 7  # the part of a step's reply that tells of ended episodes, sent ahead for that reason


def packet(tag: int, payload: bytes = b"") -> bytes:
    return _HEADER.pack(tag, len(payload)) + payload


DONE_PACKET = packet(DONE)


def step_packet(envs: tuple[int, ...]) -> bytes:
    return packet(STEP, array.array("i", envs).tobytes())


def read_envs(payload: bytes) -> tuple[int, ...]:
    return tuple(array.array("i", payload))


class PacketReader:
    """Cuts a byte stream into packets."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        """The tag and payload of each packet that `data` completes."""
        pending, start = self._pending, _HEADER.size
        if not pending and len(data) >= start:
            tag, length = _HEADER.unpack_from(data)
            if len(data) == start + length:
                return [(tag, data[start:])]
        pending += data
        packets = []
        while len(pending) >= start:
            tag, length = _HEADER.unpack_from(pending)
            if len(pending) < start + length:
                break
            packets.append((tag, bytes(pending[start : start + length])))
            del pending[: start + length]
        return packets
