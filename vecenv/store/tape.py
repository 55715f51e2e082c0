# cython: wraparound=False
"""All that it takes to play one episode again, and to tell whether it has come out the same."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping
from typing import Any

from vecenv.table.field import Field
from vecenv.worker.commands import Request

MOST_STEPS = _MOST_STEPS = 100_000
MOST_BYTES = _MOST_BYTES = 16 << 20
TOO_LONG = f"it has outgrown the journal's {MOST_STEPS:,} steps or {MOST_BYTES >> 20} MiB"

# About what the objects themselves take.
_TAPE_BYTES, _REQUEST_BYTES = 500, 150


class Tape:
    """The record of one episode.

    It has a 32-bit digest of what the reset showed, and then for each step its rows of the action
    buffers and another digest. A step that failed has only its actions. All of these lie end to end
    in one buffer, because the cost of a journal is mostly in cache misses.

    Attributes:
        built_with: The seed that its game was built with.
        options, attributes: As they were at its reset.
        step_bytes: The size of one step's actions, once it has a step.
        ended: It was played to its end.
        serial: Once it has ended, how many episodes its env had then finished.
        held_bytes: The size of options and attributes that it is the first to hold.
        is_live: Its game still stands where the tape ends.
        obstacle: Why it cannot be played again, or `None`. It then holds no more than its start.
    """

    def __init__(
        self,
        env: int,
        index: int,
        seed: int,
        built_with: int,
        options: Mapping[str, Any] | None,
        attributes: dict[str, Any],
    ) -> None:
        self.env, self.index, self.seed, self.built_with = env, index, seed, built_with
        self.options, self.attributes = options, attributes
        self._played = bytearray()
        self._requests: list[tuple[int, bytes]] | None = None
        self.steps = self.step_bytes = self._used = 0
        self.size_bytes = _TAPE_BYTES
        self.held_bytes = self.serial = 0
        self.ended, self.is_live = False, True
        self.obstacle: str | None = None

    @property
    def requests(self) -> list[tuple[int, bytes]]:
        """Each call and `set_attr`, pickled, with the number of steps that came before it."""
        if self._requests is None:  # a list for every tape would keep the garbage collector busy
            self._requests = []
        return self._requests

    def reserve(self, more_bytes: int) -> None:
        """Grow once, rather than several times on the way."""
        if self._used + more_bytes > len(self._played) and self.obstacle is None:
            self._played += bytes(max(more_bytes, self._used // 2))

    def add_step(self, actions: list[Field], row: int) -> None:
        self.steps += 1
        if self.obstacle is not None:
            return
        start = self._used
        for field in actions:
            self._used = field.copy_into(row, self._played, self._used)
        self.step_bytes = self._used - start
        self._has_room(self.step_bytes + 4)

    def add_digest(self, digest: int) -> None:
        if self.obstacle is None:
            self.reserve(4)
            for place in range(4):
                self._played[self._used + place] = digest >> 8 * place & 255
            self._used += 4

    def add_request(self, pickled: bytes) -> None:
        if self._has_room(len(pickled) + _REQUEST_BYTES):
            self.requests.append((self.steps, pickled))

    def _has_room(self, more_bytes: int) -> bool:
        if self.obstacle is not None:
            return False
        self.size_bytes += more_bytes
        if self.steps > _MOST_STEPS or self.size_bytes > _MOST_BYTES:
            self.spoil(TOO_LONG)
        return self.obstacle is None

    def spoil(self, obstacle: str) -> None:
        self.obstacle, self.size_bytes = self.obstacle or obstacle, _TAPE_BYTES
        self._played, self._used, self._requests = bytearray(), 0, None

    def actions_of(self, step: int) -> bytes:
        """Return the actions of a step. Steps count from 1."""
        end = step * (self.step_bytes + 4)
        return bytes(self._played[end - self.step_bytes : end])

    def digest_at(self, step: int) -> int | None:
        """Return a step's digest, or `None` if it was not answered. Step 0 is the reset."""
        start = step * (self.step_bytes + 4)
        if start >= self._used:
            return None
        return int.from_bytes(self._played[start : start + 4], "little")

    def moves(self) -> Iterator[Request | int]:
        """What followed the reset: the requests, and the number of each step."""
        done = 0
        for after, pickled in self.requests:
            yield from range(done + 1, after + 1)
            yield pickle.loads(pickled)
            done = after
        yield from range(done + 1, self.steps + 1)


def differs_at(step: int) -> str:
    where = f"step {step}" if step else "its reset"
    return f"the game does not repeat, and shows something else at {where}"
