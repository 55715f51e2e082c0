"""The packets between the runner and a worker.

Each begins with a 64-bit word, whose low byte is a tag. An ordinary step is that word alone, and so
is its answer. In any other packet, the rest of the word is the length of what follows.
"""

from __future__ import annotations

import functools
import struct

import numpy as np

from vecenv.table.field import is_run
from vecenv.worker.commands import Step

_WORD = 8
_read_word = struct.Struct("<Q").unpack_from

STEP = 0  # of the rows that were named last; the word has the step's flags and its block
ROWS = 1  # names the rows of the steps that follow
COMMAND = 2  # any other command, pickled
BOOT = 3
ATTACH = 4
DONE = 5  # an ordinary reply
REPLY = 6  # the reply's news, pickled
LOG = 7  # a log entry, pickled. It goes at once, so that a crash does not take it along
AHEAD = 8  # the news of a step so far, sent before its resets for the same reason


def packet(tag: int, payload: bytes = b"") -> bytes:
    return (len(payload) << 8 | tag).to_bytes(_WORD, "little") + payload


DONE_WORD = packet(DONE)


@functools.cache
def step_word(resets: bool, all_infos: bool, block: int) -> bytes:
    return bytes([STEP, resets, all_infos, block]).ljust(_WORD, b"\0")


def rows_packet(rows: np.ndarray, places: np.ndarray, count: int) -> bytes:
    if is_run(rows) and is_run(places):
        return packet(ROWS, np.array([count, rows[0], places[0], len(rows)]).tobytes())
    return packet(ROWS, np.concatenate([[count], rows, places]).tobytes())


def read_step(word: bytes, named: bytes) -> Step:
    """From a step's word, and the payload of the latest `ROWS`."""
    count, *run = (numbers := np.frombuffer(named, np.int64))[:4].tolist()
    if len(numbers) == 4:  # a list has an odd length
        rows, places = (np.arange(first, first + run[2]) for first in run[:2])
    else:
        rows, places = numbers[1:].reshape(2, -1).copy()
    return Step(rows, bool(word[1]), bool(word[2]), word[3], places, count)


class PacketReader:
    """Cuts a byte stream into packets."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        """The tag and payload of each packet that `data` completes. A step's is its word."""
        pending = self._pending
        if len(data) == _WORD and not pending and data[0] in (STEP, DONE):
            return [(data[0], data)]
        pending += data
        packets, start, size = [], 0, len(pending)
        while start + _WORD <= size:
            (word,) = _read_word(pending, start)
            tag, first, end = word & 255, start, start + _WORD
            if tag != STEP:
                first, end = end, end + (word >> 8)
            if end > size:
                break
            packets.append((tag, bytes(pending[first:end])))
            start = end
        del pending[:start]
        return packets
