"""All that it takes to play one episode again, and to tell whether it has come out the same."""

from __future__ import annotations

import array
import pickle
from collections.abc import Iterator, Mapping
from typing import Any

from vecenv.core.messages import Request

MOST_STEPS = 100_000
MOST_BYTES = 16 << 20
TOO_LONG = f"it has outgrown the journal's {MOST_STEPS:,} steps or {MOST_BYTES >> 20} MiB"

# About what the objects themselves take.
_TAPE_BYTES, _REQUEST_BYTES = 500, 150


class Tape:
    """One episode.

    Attributes:
        built_with: The seed that its game was built with.
        options, attributes: As they were at its reset.
        actions: Each step's rows of the action buffers, end to end. A step that failed is there.
        digests: Of what the reset showed, and then each step.
        requests: Each call and `set_attr`, pickled, with the number of steps that came before it.
        ended: It was played to its end.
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
        self.actions = bytearray()
        self.digests = array.array("I")
        self.requests: list[tuple[int, bytes]] = []
        self.steps = 0
        self.size_bytes = _TAPE_BYTES
        self.ended, self.is_live = False, True
        self.obstacle: str | None = None

    def add_step(self, actions: bytes) -> None:
        self.steps += 1
        if self._has_room(len(actions) + 4):
            self.actions += actions

    def add_digest(self, digest: int) -> None:
        if self.obstacle is None:
            self.digests.append(digest)

    def add_request(self, pickled: bytes) -> None:
        if self._has_room(len(pickled) + _REQUEST_BYTES):
            self.requests.append((self.steps, pickled))

    def _has_room(self, more_bytes: int) -> bool:
        if self.obstacle is not None:
            return False
        self.size_bytes += more_bytes
        if self.steps > MOST_STEPS or self.size_bytes > MOST_BYTES:
            self.spoil(TOO_LONG)
        return self.obstacle is None

    def spoil(self, obstacle: str) -> None:
        self.obstacle, self.size_bytes = self.obstacle or obstacle, _TAPE_BYTES
        self.actions, self.digests, self.requests = bytearray(), array.array("I"), []

    def actions_of(self, step: int) -> bytes:
        """Steps count from 1."""
        size = len(self.actions) // self.steps
        return bytes(self.actions[(step - 1) * size : step * size])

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
