"""What passes between a runner and a host, which share no memory: commands, replies and rows.

Rows travel as one `bytes` for each field of the layout, holding the envs in ascending order.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vecenv.core.buffers import Buffers, Layout, Selection, select
from vecenv.core.errors import ServiceError
from vecenv.core.messages import Command, Reply
from vecenv.core.spaces import Leaf, leaves


class ProtocolError(ServiceError):
    """A message is malformed, or comes out of order."""


class ReplyBatching(enum.IntEnum):
    """How long a host holds one worker's answer back for the others of the same order."""

    WHOLE = 0
    SOON = 1
    AT_ONCE = 2


class HostRequest(NamedTuple):
    """A command and, for a `Step`, its actions. The host ignores the command's `rows`."""

    command: Command
    actions: Sequence[bytes] = ()
    pace: ReplyBatching = ReplyBatching.AT_ONCE


class Column(NamedTuple):
    """One field of a layout. `shape` is that of one env's row."""

    name: str
    dtype: str
    shape: tuple[int, ...]


class Columns(NamedTuple):
    view: tuple[Column, ...]
    results: tuple[Column, ...]
    actions: tuple[Column, ...]


class HostReply(NamedTuple):
    """A reply and its rows.

    Attributes:
        shown: The envs that `view` and, after a step, `results` have rows for.
        final: The last views of those among `shown` that are done.
        columns: Set in a host's first answer with rows.
    """

    reply: Reply
    shown: tuple[int, ...] = ()
    view: Sequence[bytes] = ()
    results: Sequence[bytes] = ()
    final: Sequence[bytes] = ()
    columns: Columns | None = None


def describe(layout: Layout) -> Columns:
    """Name the fields, so that a client can find them, or see that its own layout is the same."""
    view = ["alive", "acting", "playing"]
    actions: list[str] = []
    for group in layout.groups:
        name = group.spec.name
        view += _names(f"obs/{name}", leaves(group.spec.observation_space))
        view += [] if group.avail is None else [f"avail_actions/{name}"]
        actions += _names(f"actions/{name}", group.action_leaves)
    if layout.game.state_space is not None:
        view += _names("state", leaves(layout.game.state_space))
    results = ["rewards", "terminated", "truncated", "done"]
    sections = zip(
        (view, results, actions),
        (layout.view_fields, layout.result_fields, layout.action_fields),
        strict=True,
    )
    return Columns(
        *[
            tuple([Column(n, f[1].str, f[0]) for n, f in zip(names, fields, strict=True)])
            for names, fields in sections
        ]
    )


def _names(stem: str, parts: Sequence[Leaf]) -> list[str]:
    return ["/".join([stem, *map(str, leaf.path)]) for leaf in parts]


def row_bytes(columns: Sequence[Column]) -> int:
    return sum(math.prod(column.shape) * np.dtype(column.dtype).itemsize for column in columns)


def pack(arrays: Sequence[np.ndarray], rows: Selection) -> list[bytes]:
    at = rows.at
    return [array[at].tobytes() for array in arrays]


def unpack(data: Sequence[bytes], arrays: Sequence[np.ndarray], rows: Selection) -> None:
    if len(data) != len(arrays):
        raise ProtocolError(f"got {len(data)} arrays where the layout has {len(arrays)}")
    count, at = len(rows.ids), rows.at
    for index, (blob, array) in enumerate(zip(data, arrays, strict=True)):
        shape = (count, *array.shape[1:])
        if len(blob) * len(array) != array.nbytes * count:
            raise ProtocolError(
                f"array {index} has {len(blob)} bytes, which is not {array.dtype} of shape {shape}"
            )
        array[at] = np.ndarray(shape, array.dtype, blob)


def pack_answer(reply: Reply, buffers: Buffers, shown: Selection, stepped: bool) -> HostReply:
    """On the host, where each env's view is in the row of its own number."""
    if not stepped:
        return HostReply(reply, shown.ids, pack(buffers.views, shown))
    ended = _ended(buffers, shown)
    final = () if ended is None else pack(buffers.final, ended)
    return HostReply(
        reply, shown.ids, pack(buffers.views, shown), pack(buffers.results, shown), final
    )


def unpack_answer(answer: HostReply, buffers: Buffers, rows: Selection, stepped: bool) -> None:
    """On the runner's side, where the views go to `rows`."""
    unpack(answer.view, buffers.views, rows)
    if stepped:
        shown = select(answer.shown)
        unpack(answer.results, buffers.results, shown)
        if (ended := _ended(buffers, shown)) is not None:
            unpack(answer.final, buffers.final, ended)


def _ended(buffers: Buffers, envs: Selection) -> Selection | None:
    done = buffers.results.done[envs.at]
    return select(tuple(envs.array[done].tolist())) if np.count_nonzero(done) else None
