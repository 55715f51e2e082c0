# cython: wraparound=False
"""Keeps a tape of every env's episode in the caller's process, where it outlives a worker."""

from __future__ import annotations

import collections
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from vecenv.errors import Failure, FailureKind, Phase
from vecenv.runner.env_state import EnvState
from vecenv.store.tape import MOST_BYTES, Tape
from vecenv.table.buffers import Buffers
from vecenv.table.field import Field
from vecenv.table.stats import Episode
from vecenv.values import plain
from vecenv.values.copying import holds_shared
from vecenv.worker.messages import Call, Request, Step, Verb
from vecenv.worker.own_requests import ORDERS, is_own
from vecenv.worker.reply import Reply
from vecenv.worker.snapshot import dumps


class Journal:
    """Writes the tapes. The scheduler tells it of each answer while the rows are in the buffers.

    Args:
        report: Saves the episode that a failure has ended, and gives the failure with its trace.

    Attributes:
        tapes: Each env's latest tape, or `None`.
        is_batched: The envs of a worker are one object, so that a request reaches them all.
    """

    def __init__(self, buffers: Buffers, report: Callable[[Tape, Failure], Failure] | None) -> None:
        self.tapes: list[Any] = [None] * buffers.num_envs
        self.is_batched = False
        self._buffers, self._report = buffers, report
        # The latest tapes that were played to their end, oldest first.
        self._finished: collections.deque[Tape] = collections.deque()
        self._finished_bytes = 0
        self._object_places = buffers.layout.object_places
        places = [p for p in range(len(buffers.frames)) if p not in self._object_places]
        self._frames = [buffers.frames[place] for place in places]
        self._final = [buffers.final[place] for place in places]
        # Many envs get the same request and settings, so the latest are pickled or measured once.
        self._request: Any = None
        self._pickled = b""
        self._measured: list[Any] = []

    def begin(self, state: EnvState, built_with: int, reply: Reply) -> None:
        tape = Tape(
            state.env, state.index, state.seed, built_with, state.options, state.attributes.copy()
        )
        tape.add_digest(self.digest(state.env, False, reply))
        if tape.options or tape.attributes:
            tape.held_bytes = self._measure_new(tape, self.tapes[state.env])
        self.tapes[state.env] = tape

    def _measure_new(self, tape: Tape, earlier: Tape | None) -> int:
        """Return the size of a tape's options and attributes, less those that another counts."""
        known = set(map(id, self._measured + ([] if earlier is None else _settings(earlier))))
        self._measured, size = _settings(tape), 0
        for value in self._measured:
            if id(value) not in known:
                size += len(_pickled(value))
        return size

    def note(self, state: EnvState, reply: Reply) -> None:
        """Add to the env's tape the command that its game has just carried out."""
        env = state.env
        tape = self.tapes[env]
        if tape is None or not tape.is_live:
            return
        if type(state.command) is Step and not tape.ended:
            tape.add_step(self._buffers.actions, env)
            tape.add_digest(self.digest(env, True, reply))
            if self._buffers.done.bytes_at(env)[0]:
                self._finish(tape, None if state.record is None else state.record[2])
        elif type(state.command) is Call:
            self._note_request(tape, state.own_entry(state.command.requests))

    def _finish(self, tape: Tape, returns: Any) -> None:
        tape.ended, tape.returns = True, returns
        self._finished.append(tape)
        self._count(tape)

    def _count(self, tape: Tape) -> None:
        size = tape.size_bytes + tape.held_bytes
        self._finished_bytes += size - tape.counted_bytes
        tape.counted_bytes = size
        while self._finished_bytes > MOST_BYTES:
            tape = self._finished.popleft()
            self._finished_bytes -= tape.counted_bytes
            tape.counted_bytes = 0

    def find(self, episode: Episode) -> Tape | None:
        """Return the tape of a finished episode, if it is still kept.

        Two episodes can have the same seed, so the match is by the identity of their `returns`.
        """
        for tape in reversed(self._finished):
            if tape.returns is episode.returns:
                return tape
        return None

    def _note_request(self, tape: Tape, request: Request) -> None:
        if not _may_change_game(request) and request.name not in ORDERS:
            return
        is_new, self._request = request is not self._request, request
        if is_new:
            self._pickled = _pickled(request)
        if self.is_batched and not is_own(request.name):
            if is_new:
                self._spoil_all(f"{request.name!r} has reached a batched game in the middle of it")
        elif self._pickled:
            tape.add_request(self._pickled)
            if tape.counted_bytes:
                self._count(tape)
        else:
            tape.spoil(f"what {request.name!r} was given in the middle of it cannot be copied")

    def note_failed_request(self, state: EnvState) -> None:
        """Spoil the tape, since a request that failed may have changed the game part way."""
        if type(state.command) is not Call:  # a server has refused something else
            return
        request, tape = state.own_entry(state.command.requests), self.tapes[state.env]
        if _may_change_game(request):
            obstacle = f"{request.name!r} has failed in the middle of it, and may have changed it"
            if self.is_batched:
                self._spoil_all(obstacle)
            elif tape is not None and not tape.ended:
                tape.spoil(obstacle)

    def _spoil_all(self, obstacle: str) -> None:
        for tape in self.tapes:
            if tape is not None and not tape.ended:
                tape.spoil(obstacle)

    def fail(self, state: EnvState, built_with: int, failure: Failure, reply: Reply) -> Failure:
        """End the env's tape at a failure, and return the failure with any trace."""
        if state.env in reply.episodes:  # the step itself went well
            self.note(state, reply)
        tape = self.tapes[state.env]
        was_playing = tape is not None and tape.is_live and not tape.ended
        if tape is not None:
            tape.is_live = False
        if failure.kind is FailureKind.RECYCLED or failure.phase is Phase.START:
            return failure
        if failure.phase is Phase.RESET and failure.blamed:
            index, seed = state.next_index(), state.next_seed()
            tape = Tape(state.env, index, seed, built_with, state.options, state.attributes.copy())
        elif not was_playing or not state.was_playing():
            return failure
        elif type(state.command) is Step:
            tape.add_step(self._buffers.actions, state.env)
        elif failure.phase is Phase.CALL and failure.blamed:
            return failure  # the tape lacks that call, and would play without the failure
        return failure if self._report is None else self._report(tape, failure)

    def read_actions(self, env: int) -> bytes:
        actions = b""
        for field in self._buffers.actions:
            actions += field.row_bytes(env)
        return actions

    def as_arrays(self, actions: bytes) -> list[np.ndarray]:
        """Turn one step's stored actions into an array of one row for each action buffer."""
        arrays, offset = [], 0
        for field in self._buffers.actions:
            row = field.array[:1]
            arrays.append(np.frombuffer(actions, row.dtype, row.size, offset).reshape(row.shape))
            offset += row.nbytes
        return arrays

    def digest(self, env: int, of_step: bool, reply: Reply) -> int:
        """Return a checksum of the frame that a reset wrote, or of a step's frame and results."""
        buffers, total = self._buffers, 0
        has_ended = of_step and buffers.done.bytes_at(env)[0] != 0
        row = env if has_ended else buffers.target_row(env)
        for field in self._final if has_ended else self._frames:
            total = field.digest(row, total)
        if of_step:
            for field in buffers.results:
                total = field.digest(env, total)
        if self._object_places:
            fields = buffers.final if has_ended else buffers.frames
            total ^= _digest_objects([fields[p] for p in self._object_places], row, reply, env)
        return total & 0xFFFFFFFF


def _settings(tape: Tape) -> list[Any]:
    return [tape.options, *tape.attributes.values()]


def _may_change_game(request: Request) -> bool:
    return (request.verb is Verb.CALL or request.verb is Verb.SET) and not is_own(request.name)


def _digest_objects(fields: list[Field], row: int, reply: Reply, env: int) -> int:
    values = reply.objects.get(env, {})
    tickets = [ticket for field in fields for ticket in field.array[row, ...].ravel().tolist()]
    text, blobs = plain.encode(list(map(values.get, tickets)), lenient=True)
    return zlib.crc32(b"".join([text.encode(), *blobs]))


def _pickled(value: Any) -> bytes:
    """Return the value pickled, or no bytes if it cannot be or would lose what it shares."""
    try:
        return b"" if holds_shared(value) else dumps(value)
    except Exception:
        return b""
