"""The frames between the runner and a worker. An ordinary step and its reply hold no pickle."""

from __future__ import annotations

import array
import enum
import functools
import struct

from vecenv.core.messages import Step

_HEADER = struct.Struct("=BQ")
READ_BYTES = 1 << 16


class Tag(enum.IntEnum):
    STEP = 0  # the rows, as C ints
    COMMAND = 1  # any other command, pickled, after its env ids
    BOOT = 2
    ATTACH = 3
    DONE = 4  # an ordinary reply: empty
    REPLY = 5


def frame(tag: Tag, payload: bytes = b"") -> bytes:
    return _HEADER.pack(tag, len(payload)) + payload


DONE_FRAME = frame(Tag.DONE)


@functools.lru_cache(maxsize=1024)
def step_frame(rows: tuple[int, ...], num_envs: int) -> tuple[tuple[int, ...], bytes]:
    """The envs that own these rows, and the frame that steps them."""
    envs = tuple([row % num_envs for row in rows])
    return envs, frame(Tag.STEP, array.array("i", rows).tobytes())


@functools.lru_cache(maxsize=256)
def read_step(payload: bytes, num_envs: int) -> Step:
    rows = tuple(array.array("i", payload))
    return Step(tuple([row % num_envs for row in rows]), rows)


class Unframer:
    """Cuts a byte stream into frames."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        pending = self._pending
        if not pending and len(data) >= _HEADER.size:
            tag, length = _HEADER.unpack_from(data)
            if len(data) == _HEADER.size + length:
                return [(tag, data[_HEADER.size :])]
        pending += data
        frames = []
        while len(pending) >= _HEADER.size:
            tag, length = _HEADER.unpack_from(pending)
            end = _HEADER.size + length
            if len(pending) < end:
                break
            frames.append((tag, bytes(pending[_HEADER.size : end])))
            del pending[:end]
        return frames
