# cython: wraparound=False
"""Keeps a tape of every env's episode in the caller's process, where it outlives a worker."""

from __future__ import annotations

import collections
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from vecenv.errors import Failure, FailureKind, Phase
from vecenv.runner.objects import ObjectTable
from vecenv.store.tape import MOST_BYTES, Tape
from vecenv.table.episodes import Episode
from vecenv.table.field import Flat
from vecenv.table.table import Table
from vecenv.values import plain
from vecenv.values.copying import holds_shared
from vecenv.worker.commands import Request, Verb
from vecenv.worker.snapshot import dumps


class Journal:
    """Writes the tapes. It is told of each answer while that is in the table.

    Args:
        is_batched: The envs of a worker are one object, so that a request reaches them all.
        report: Saves the episode that a failure has ended, and gives the failure with its trace.

    Attributes:
        tapes: Each env's latest tape, or `None`.
    """

    def __init__(
        self,
        table: Table,
        num_envs: int,
        objects: ObjectTable | None,
        is_batched: bool,
        report: Callable[[Tape, Failure], Failure],
    ) -> None:
        self.tapes: list[Any] = [None] * num_envs
        self.report = report
        self._table, self._objects, self._is_batched = table, objects, is_batched
        # The latest tapes that were played to their end, oldest first.
        self._finished: collections.deque[Tape] = collections.deque()
        self._finished_bytes = 0
        places = [p for p in range(len(table.frames)) if p not in table.layout.object_places]
        self._frames = [table.frames[place] for place in places]
        self._final = [table.final[place] for place in places]
        # Many envs get the same request and settings, so the latest are pickled or measured once.
        self._request: Any = None
        self._pickled = b""
        self._measured: list[Any] = []

    def live_tape(self, env: int) -> Tape | None:
        tape = self.tapes[env]
        return tape if tape is not None and tape.is_live else None

    def begin(self, tape: Tape, row: int) -> None:
        tape.add_digest(self.digest(row, False))
        if tape.options or tape.attributes:
            tape.held_bytes = self._measure_new(tape, self.tapes[tape.env])
        self.tapes[tape.env] = tape

    def _measure_new(self, tape: Tape, earlier: Tape | None) -> int:
        """Return the size of a tape's options and attributes, less those that another counts."""
        known = set(map(id, self._measured + ([] if earlier is None else _settings(earlier))))
        self._measured, size = _settings(tape), 0
        for value in self._measured:
            if id(value) not in known:
                size += len(_pickled(value))
        return size

    def note_steps(self, envs: np.ndarray, playing: np.ndarray, serials: np.ndarray) -> None:
        table, chosen, rows = self._table, Flat.i64(envs), Flat.i64(playing)
        for place in range(len(envs)):
            env = chosen[place]
            tape = self.tapes[env]
            if tape is None or not tape.is_live or tape.ended:
                continue
            tape.add_step(table.actions, rows[env])
            tape.add_digest(self.digest(rows[env], True))
            if table.done.bytes_at(rows[env])[0]:
                tape.ended, tape.serial = True, Flat.i64(serials)[env]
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
        """Return the tape of a finished episode, if it is still kept."""
        wanted = episode.env, vars(episode).get("_serial"), episode.seed, episode.length
        for tape in reversed(self._finished):
            if (tape.env, tape.serial, tape.seed, tape.steps) == wanted:
                return tape
        return None

    def note_request(self, env: int, request: Request) -> None:
        tape = self.live_tape(env)
        if tape is None or not _may_change_game(request):
            return
        is_new, self._request = request is not self._request, request
        if is_new:
            self._pickled = _pickled(request)
        if self._is_batched:
            if is_new:
                self._spoil_all(f"{request.name!r} has reached a batched game in the middle of it")
        elif self._pickled:
            tape.add_request(self._pickled)
            if tape.counted_bytes:
                self._count(tape)
        else:
            tape.spoil(f"what {request.name!r} was given in the middle of it cannot be copied")

    def note_failed_request(self, env: int, request: Request) -> None:
        """Spoil the tape, since a request that failed may have changed the game part way."""
        tape = self.tapes[env]
        if _may_change_game(request):
            obstacle = f"{request.name!r} has failed in the middle of it, and may have changed it"
            if self._is_batched:
                self._spoil_all(obstacle)
            elif tape is not None and not tape.ended:
                tape.spoil(obstacle)

    def _spoil_all(self, obstacle: str) -> None:
        for tape in self.tapes:
            if tape is not None and not tape.ended:
                tape.spoil(obstacle)

    def stop(self, env: int, failure: Failure, was_playing: bool, stepped: int | None) -> Any:
        """End the env's tape at a failure, and return it if it leads there.

        `stepped` is the env's row if the failure has struck a step.
        """
        if (tape := self.live_tape(env)) is None:
            return None
        tape.is_live = False
        has_no_cause = failure.kind is FailureKind.RECYCLED or failure.phase is Phase.START
        if has_no_cause or tape.ended or not was_playing:
            return None
        if stepped is not None:
            tape.add_step(self._table.actions, stepped)
        elif failure.phase is Phase.CALL and failure.blamed:
            return None  # the tape lacks that call, and would play without the failure
        return tape

    def as_arrays(self, actions: bytes) -> list[np.ndarray]:
        """Turn one step's stored actions into an array of one row for each action column."""
        arrays, offset = [], 0
        for field in self._table.actions:
            row = field.array[:1]
            arrays.append(np.frombuffer(actions, row.dtype, row.size, offset).reshape(row.shape))
            offset += row.nbytes
        return arrays

    def digest(self, row: int, of_step: bool) -> int:
        """Return a checksum of the frame that a reset wrote, or of a step's frame and results."""
        table, total = self._table, 0
        has_ended = of_step and table.done.bytes_at(row)[0] != 0
        frame = row if has_ended else Flat.i64(table.targets)[row]
        for field in self._final if has_ended else self._frames:
            total = field.digest(frame, total)
        if of_step:
            for field in table.results:
                total = field.digest(row, total)
        if self._objects is not None:
            total ^= self._digest_objects(table.final if has_ended else table.frames, frame)
        return total & 0xFFFFFFFF

    def _digest_objects(self, fields: list[Any], frame: int) -> int:
        assert self._objects is not None
        columns = [fields[place].array for place in self._table.layout.object_places]
        tickets = [ticket for column in columns for ticket in column[frame, ...].ravel().tolist()]
        text, blobs = plain.encode(list(map(self._objects.value_of, tickets)), lenient=True)
        return zlib.crc32(b"".join([text.encode(), *blobs]))


def _settings(tape: Tape) -> list[Any]:
    return [tape.options, *tape.attributes.values()]


def _may_change_game(request: Request) -> bool:
    return request.verb is Verb.CALL or request.verb is Verb.SET


def _pickled(value: Any) -> bytes:
    """Return the value pickled, or no bytes if it cannot be or would lose what it shares."""
    try:
        return b"" if holds_shared(value) else dumps(value)
    except Exception:
        return b""
