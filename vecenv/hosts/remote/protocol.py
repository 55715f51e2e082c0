"""What passes between a runner and a far host, which share no memory: commands, replies, columns.

A column travels as one buffer, which holds the rows in ascending order. Until it has been sent, it
may be a view of the sender's table.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from pickle import PickleBuffer
from typing import Any, NamedTuple

import numpy as np

from vecenv.errors import ServiceError
from vecenv.spec.padding import JoinedSpec
from vecenv.table.episodes import Episodes
from vecenv.table.field import Field, is_run, take_rows
from vecenv.table.kernels import is_ascending
from vecenv.table.layout import Column, Layout
from vecenv.table.table import Table
from vecenv.worker.commands import NO_ROWS, Command, Reply


class ProtocolError(ServiceError):
    """A message is malformed, or comes out of order."""


class ReplyBatching(enum.IntEnum):
    """How long a host holds one worker's answer back for the others of the same order."""

    WHOLE = 0
    SOON = 1
    AT_ONCE = 2


class HostRequest(NamedTuple):
    """A command and, for a `Step`, its actions.

    Attributes:
        joined: The runner's spec, if its envs differ: a host may have only some of them.
        replaces: A `Start` may be for rows that have a game.
    """

    command: Command
    actions: Sequence[Any] = ()
    pace: ReplyBatching = ReplyBatching.AT_ONCE
    joined: JoinedSpec | None = None
    replaces: bool = True


class Columns(NamedTuple):
    """A layout as the wire describes it, where a frame is `view` and then `masks`."""

    view: list[Column]
    results: list[Column]
    actions: list[Column]
    masks: list[Column]


def describe(layout: Layout) -> Columns:
    view, masks = layout.frame[: layout.branch_masks.start], layout.frame[layout.branch_masks]
    return Columns(view, layout.results, layout.actions, masks)


class HostReply(NamedTuple):
    """A reply and its columns.

    Attributes:
        shown: The rows that `frames` and, after a step, `results` have.
        final: The last frames of those among `shown` that are done.
        episodes: Those that the step has finished. Their envs are rows.
        columns: Set in a host's first answer with rows.
        played, latency_s: How many rows played a step, and how long that took. They stay there.
    """

    reply: Reply
    shown: np.ndarray = NO_ROWS
    frames: Sequence[Any] = ()
    results: Sequence[Any] = ()
    final: Sequence[Any] = ()
    episodes: Episodes | None = None
    columns: Columns | None = None
    played: int = 0
    latency_s: float = 0.0


def keep_spare_memory(layout: Layout) -> None:
    """Have the allocator keep the memory that messages pass through, from one step to the next.

    glibc gives free memory back to the system once it has twice the size of the largest block that
    has been freed, up to 32 MiB. The copies of one answer together are more than that, and new
    pages cost several times as much as the copying. So free a larger block, without touching it.
    """
    np.empty(min(8 * layout.row_bytes * layout.num_rows, 31 << 20), np.uint8)


def ascends(rows: np.ndarray) -> bool:
    return is_run(rows) or is_ascending(rows)


def as_index(rows: np.ndarray) -> Any:
    """For numpy: a slice where the rows are consecutive, to spare a copy."""
    return slice(rows.item(0), rows.item(-1) + 1) if is_run(rows) else rows


def _having(flags: np.ndarray, rows: np.ndarray) -> np.ndarray:
    chosen: np.ndarray = rows[flags[as_index(rows)]]
    return chosen


def pack(fields: list[Field], rows: np.ndarray) -> list[PickleBuffer]:
    """Both pickle and `bytes.join` copy these just once."""
    at = as_index(rows)
    columns: Any = take_rows(fields, rows) if at is rows else [field.array[at] for field in fields]
    return list(map(PickleBuffer, columns))


def as_arrays(data: Sequence[Any], fields: Sequence[Field], count: int) -> list[np.ndarray]:
    """`count` rows for each of the fields, over the bytes themselves."""
    if len(data) != len(fields):
        raise ProtocolError(f"got {len(data)} arrays where the layout has {len(fields)}")
    arrays: list[np.ndarray] = []
    for blob, field in zip(data, fields, strict=True):
        like = field.array
        shape = (count, *like.shape[1:])
        size = memoryview(blob).nbytes
        if size * len(like) != like.nbytes * count:
            raise ProtocolError(
                f"array {len(arrays)} has {size} bytes, which is not {like.dtype} of shape {shape}"
            )
        arrays.append(np.ndarray(shape, like.dtype, blob))
    return arrays


def _unpack(data: Sequence[Any], fields: Sequence[Field], rows: np.ndarray) -> None:
    at = as_index(rows)
    for field, array in zip(fields, as_arrays(data, fields, len(rows)), strict=True):
        field.array[at] = array


def pack_answer(reply: Reply, table: Table, shown: np.ndarray, stepped: bool) -> HostReply:
    """On the far side, where each row's frame has the row's own number."""
    frames = pack(table.frames, shown) if len(shown) else []
    if not stepped:
        return HostReply(reply, shown, frames)
    ended, finished = _having(table.done.array, shown), _having(table.finished, reply.rows)
    final, episodes = pack(table.final, ended) if len(ended) else [], None
    if len(finished):
        table.finished[finished] = False
        episodes = unnumbered(table.layout.figures, take_rows(table.record, finished), finished)
    results = pack(table.results, shown) if len(shown) else []
    return HostReply(reply, shown, frames, results, final, episodes)


def unnumbered(names: Sequence[str], record: list[np.ndarray], rows: np.ndarray) -> Episodes:
    """Only the runner knows their indices, seeds and tags."""
    zeros, nothing = np.zeros(len(rows), np.int64), [None] * len(rows)
    return Episodes(names, record, rows, zeros, zeros, [*nothing], [*nothing])


def unpack_answer(answer: HostReply, table: Table, stepped: bool) -> None:
    """On the runner's side, where the frames go to their target slots."""
    if len(shown := answer.shown):
        _unpack(answer.frames, table.frames, table.targets_of(shown))
    if stepped and len(shown):
        _unpack(answer.results, table.results, shown)
        if len(ended := _having(table.done.array, shown)):
            _unpack(answer.final, table.final, ended)
    if stepped and answer.episodes is not None:
        _unpack_records(answer.episodes, table)


def _unpack_records(episodes: Episodes, table: Table) -> None:
    at, (*_, returns, _, _) = as_index(episodes.envs), episodes.record
    if returns.shape[1] != table.num_agents or tuple(episodes.names) != table.layout.figures:
        raise ProtocolError("its episodes are of another game or family")
    for field, values in zip(table.record, episodes.record, strict=True):
        field.array[at] = values
    table.finished[at] = True
