# cython: wraparound=False
"""Keeps a tape of every env's episode in the caller's process, where it outlives a worker."""

from __future__ import annotations

import collections
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from vecenv.errors import Failure, FailureKind, Phase
from vecenv.runner.objects import ObjectTable
from vecenv.store.tape import MOST_BYTES, Tape
from vecenv.table.episodes import Episode
from vecenv.table.field import Field, Flat, copy_rows, digest_rows, new_longs
from vecenv.table.layout import zeroed
from vecenv.table.table import Table, pick
from vecenv.values import plain
from vecenv.values.copying import holds_shared
from vecenv.worker.commands import Request, Verb
from vecenv.worker.snapshot import dumps

_DIGEST_BITS = 2**32 - 1
_RING_BYTES = 1024  # for each env


class Journal:
    """Writes the tapes. It is told of each answer while that is in the table.

    To reach thousands of tapes at every step would cost more in cache misses than all else. So an
    env's latest steps wait in a ring of columns, until that is full or the tape is read.

    Args:
        is_batched: The envs of a worker are one object, so that a request reaches them all.
        report: Saves the episode that a failure has ended, and gives the failure with its trace.
    """

    def __init__(
        self,
        table: Table,
        num_envs: int,
        objects: ObjectTable | None,
        is_batched: bool,
        report: Callable[[Tape, Failure], Failure],
    ) -> None:
        self._tapes: list[Any] = [None] * num_envs
        self.report = report
        self._table, self._objects, self._is_batched = table, objects, is_batched
        self._step_bytes = 4 + sum([field.array[0].nbytes for field in table.actions])
        self._turns = max(_RING_BYTES // (self._step_bytes + 4), 1)
        # An env's step is in row `turn * stride + env`, so a step of all envs is one run of rows.
        # With a power of two, its turns would all compete for the same few places in the cache.
        self._stride = (num_envs | 15) + 9
        self._ring_size = self._turns * self._stride
        self._ring = list(map(Field, zeroed(table.layout.actions, self._ring_size)))
        self._ring_digests = np.zeros(self._ring_size, np.int64)
        self._next = np.arange(num_envs, dtype=np.int64)  # the row of each env's next step
        self._waiting = np.zeros(num_envs, np.int64)  # how many before that its tape lacks
        # The latest tapes that were played to their end and then replaced, oldest first.
        self._finished: collections.deque[Tape] = collections.deque()
        self._finished_bytes = 0
        places = [p for p in range(len(table.frames)) if p not in table.layout.object_places]
        self._frames = [table.frames[place] for place in places]
        self._final = [table.final[place] for place in places]
        # Many envs get the same request and settings, so the latest are pickled or measured once.
        self._request: Any = None
        self._pickled = b""
        self._measured: list[Any] = []

    @property
    def tapes(self) -> list[Any]:
        """Each env's latest tape, or `None`."""
        return [self._written(env) for env in range(len(self._tapes))]

    def _written(self, env: int) -> Any:
        """Return the env's tape, with the steps that were waiting."""
        tape, waiting = self._tapes[env], Flat.i64(self._waiting)
        count, waiting[env] = waiting[env], 0
        if count and _is_open(tape):
            tape.reserve(count * self._step_bytes)
            digests, stride, size = Flat.i64(self._ring_digests), self._stride, self._ring_size
            at = (Flat.i64(self._next)[env] + size - count * stride) % size
            for _ in range(count):
                tape.add_step(self._ring, at)
                tape.add_digest(digests[at])
                at = at + stride if at + stride < size else env
        return tape

    def adopt(self, env: int, tape: Tape) -> None:
        """Make it the env's latest, and keep the one before for a while if that has ended."""
        earlier, self._tapes[env], Flat.i64(self._waiting)[env] = self._tapes[env], tape, 0
        if earlier is not None and earlier.ended:
            self._finished.append(earlier)
            self._finished_bytes += earlier.size_bytes + earlier.held_bytes
        while self._finished_bytes > MOST_BYTES:
            earlier = self._finished.popleft()
            self._finished_bytes -= earlier.size_bytes + earlier.held_bytes

    def live_tape(self, env: int) -> Tape | None:
        tape: Tape | None = self._written(env)
        return tape if tape is not None and tape.is_live else None

    def begin(self, tapes: Iterator[Tape], rows: np.ndarray) -> None:
        """Each row has the first frame of its tape.

        If each tape is made as an old one goes, the garbage collector sees no growth to look into.
        """
        digests = self._digests(rows, False)
        for place, tape in enumerate(tapes):
            tape.add_digest(Flat.i64(digests)[place])
            if tape.options or tape.attributes:
                tape.held_bytes = self._measure_new(tape, self._tapes[tape.env])
            self.adopt(tape.env, tape)

    def _measure_new(self, tape: Tape, earlier: Tape | None) -> int:
        """Return the size of a tape's options and attributes, less those that another counts."""
        known = set(map(id, self._measured + ([] if earlier is None else _settings(earlier))))
        self._measured, size = _settings(tape), 0
        for value in self._measured:
            if id(value) not in known:
                size += len(_pickled(value))
        return size

    def note_steps(self, envs: np.ndarray, playing: np.ndarray, serials: np.ndarray) -> None:
        table, rows = self._table, pick(playing, envs)
        digests, done = self._digests(rows, True), Flat.u8(table.done.array)
        chosen, own, found = Flat.i64(envs), Flat.i64(rows), Flat.i64(digests)
        copy_rows(self._ring, pick(self._next, envs), table.actions, rows)
        kept, following = Flat.i64(self._ring_digests), Flat.i64(self._next)
        waiting = Flat.i64(self._waiting)
        for place in range(len(envs)):
            env, row = chosen[place], own[place]
            kept[following[env]], after = found[place], following[env] + self._stride
            following[env] = after if after < self._ring_size else env
            waiting[env] += 1
            if waiting[env] < self._turns and not done[row]:
                continue
            tape = self._written(env)
            if done[row] and _is_open(tape):
                tape.ended, tape.serial = True, Flat.i64(serials)[env]

    def find(self, episode: Episode) -> Tape | None:
        """Return the tape of a finished episode, if it is still kept."""
        wanted = episode.env, vars(episode).get("_serial"), episode.seed, episode.length
        for tape in itertools.chain([self._tapes[episode.env]], reversed(self._finished)):
            if tape and tape.ended and (tape.env, tape.serial, tape.seed, tape.steps) == wanted:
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
        else:
            tape.spoil(f"what {request.name!r} was given in the middle of it cannot be copied")

    def note_failed_request(self, env: int, request: Request) -> None:
        """Spoil the tape, since a request that failed may have changed the game part way."""
        tape = self._tapes[env]
        if _may_change_game(request):
            obstacle = f"{request.name!r} has failed in the middle of it, and may have changed it"
            if self._is_batched:
                self._spoil_all(obstacle)
            elif tape is not None and not tape.ended:
                tape.spoil(obstacle)

    def _spoil_all(self, obstacle: str) -> None:
        for tape in self._tapes:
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
        return int(self._digests(np.array([row], np.int64), of_step)[0])

    def _digests(self, rows: np.ndarray, of_step: bool) -> np.ndarray:
        table, count = self._table, len(rows)
        totals, frames, ended = _zeros(count), table.targets_of(rows), 0
        places = new_longs(count)
        own, found, done = Flat.i64(rows), Flat.i64(totals), Flat.u8(table.done.array)
        ended_at = Flat.i64(places)
        for place in range(count if of_step else 0):
            ended_at[ended] = place
            ended += done[own[place]] != 0
        if ended < count:
            digest_rows(self._frames, frames, totals)
        if ended:  # a step that ends an episode is known by its last frame
            last = _zeros(ended)
            digest_rows(self._final, pick(rows, places[:ended]), last)
            for place in range(ended):
                found[ended_at[place]] = Flat.i64(last)[place]
        if of_step:
            digest_rows(table.results, rows, totals)
        for place in range(count):
            found[place] &= _DIGEST_BITS
        for place in range(count if self._objects is not None else 0):
            if of_step and done[own[place]]:
                found[place] ^= self._digest_objects(table.final, own[place])
            else:
                found[place] ^= self._digest_objects(table.frames, Flat.i64(frames)[place])
        return totals

    def _digest_objects(self, fields: list[Any], frame: int) -> int:
        assert self._objects is not None
        columns = [fields[place].array for place in self._table.layout.object_places]
        tickets = [ticket for column in columns for ticket in column[frame, ...].ravel().tolist()]
        text, blobs = plain.encode(list(map(self._objects.value_of, tickets)), lenient=True)
        return zlib.crc32(b"".join([text.encode(), *blobs]))


def _is_open(tape: Tape | None) -> bool:
    return tape is not None and tape.is_live and not tape.ended


def _zeros(count: int) -> np.ndarray:
    """At a fraction of numpy's cost for a call."""
    zeros = new_longs(count)
    numbers = Flat.i64(zeros)
    for place in range(count):
        numbers[place] = 0
    return zeros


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
