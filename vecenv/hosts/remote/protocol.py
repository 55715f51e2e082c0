"""What passes between a runner and a host, which share no memory: commands, replies and rows.

Rows travel as one `bytes` for each field of the layout, holding the envs in ascending order.
"""

from __future__ import annotations

import enum
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vecenv.errors import ServiceError
from vecenv.spec.padding import JoinedSpec
from vecenv.spec.spaces import Leaf, leaves
from vecenv.table.buffers import Buffers
from vecenv.table.field import Field, is_run
from vecenv.table.layout import Layout
from vecenv.worker.messages import Command
from vecenv.worker.reply import Reply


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
    """

    command: Command
    actions: Sequence[bytes] = ()
    pace: ReplyBatching = ReplyBatching.AT_ONCE
    joined: JoinedSpec | None = None


class Column(NamedTuple):
    """One field of a layout. `shape` is that of one env's row."""

    name: str
    dtype: str
    shape: tuple[int, ...]


class Columns(NamedTuple):
    """A layout as the wire describes it, where a frame is `view` and then `masks`."""

    view: tuple[Column, ...]
    results: tuple[Column, ...]
    actions: tuple[Column, ...]
    masks: tuple[Column, ...]

    def fits(self, own: Columns) -> bool:
        return self in (own, own._replace(masks=()))  # the first release's server has none


class HostReply(NamedTuple):
    """A reply and its rows.

    Attributes:
        shown: The envs that `view` and, after a step, `results` have rows for.
        final: The last frames of those among `shown` that are done.
        masks, final_masks: The branch masks that go with `view` and `final`.
        columns: Set in a host's first answer with rows.
        latency_s: How long the host took. Only it knows.
    """

    reply: Reply
    shown: tuple[int, ...] = ()
    view: Sequence[bytes] = ()
    results: Sequence[bytes] = ()
    final: Sequence[bytes] = ()
    columns: Columns | None = None
    latency_s: float = 0.0
    masks: Sequence[bytes] = ()
    final_masks: Sequence[bytes] = ()


def describe(layout: Layout) -> Columns:
    """Name the fields, so that a client can find them, or see that its own layout is the same."""
    view = ["alive", "acting", "playing"]
    actions: list[str] = []
    masks: list[str] = []
    for group in layout.groups:
        name = group.spec.name
        view += _names(f"obs/{name}", leaves(group.spec.observation_space))
        view += [] if group.avail is None else [f"avail_actions/{name}"]
        actions += _names(f"actions/{name}", group.action_leaves)
        if group.avail is None:
            masked = [place is not None for place in group.masks]
            masks += itertools.compress(_names(f"action_masks/{name}", group.action_leaves), masked)
    if layout.game.state_space is not None:
        view += _names("state", leaves(layout.game.state_space))
    results = ["rewards", "terminated", "truncated", "done"]
    view_types, mask_types = _split(layout.frame_types, layout)
    sections = zip(
        (view, results, actions, masks),
        (view_types, layout.result_types, layout.action_types, mask_types),
        strict=True,
    )
    return Columns(
        *[
            tuple([Column(n, f[1].str, f[0]) for n, f in zip(names, fields, strict=True)])
            for names, fields in sections
        ]
    )


def _split(frame: list[Any], layout: Layout) -> tuple[list[Any], list[Any]]:
    """A frame's `view` and its `masks`."""
    return frame[: layout.branch_masks.start], frame[layout.branch_masks]


def _names(stem: str, parts: Sequence[Leaf]) -> list[str]:
    return ["/".join([stem, *map(str, leaf.path)]) for leaf in parts]


def as_index(rows: tuple[int, ...]) -> Any:
    """For numpy: a slice where the rows are consecutive, to spare a copy."""
    return slice(rows[0], rows[0] + len(rows)) if is_run(rows) else np.array(rows, np.intp)


def pack(fields: Sequence[Field], rows: tuple[int, ...]) -> list[bytes]:
    at = as_index(rows)
    return [field.array[at].tobytes() for field in fields]


def as_arrays(data: Sequence[bytes], fields: Sequence[Field], count: int) -> list[np.ndarray]:
    """`count` rows for each of the fields, over the bytes themselves."""
    if len(data) != len(fields):
        raise ProtocolError(f"got {len(data)} arrays where the layout has {len(fields)}")
    arrays: list[np.ndarray] = []
    for blob, field in zip(data, fields, strict=True):
        like = field.array
        shape = (count, *like.shape[1:])
        if len(blob) * len(like) != like.nbytes * count:
            raise ProtocolError(
                f"array {len(arrays)} has {len(blob)} bytes, "
                f"which is not {like.dtype} of shape {shape}"
            )
        arrays.append(np.ndarray(shape, like.dtype, blob))
    return arrays


def _unpack(data: Sequence[bytes], fields: Sequence[Field], rows: tuple[int, ...]) -> None:
    at = as_index(rows)
    for field, array in zip(fields, as_arrays(data, fields, len(rows)), strict=True):
        field.array[at] = array


def pack_answer(reply: Reply, buffers: Buffers, shown: tuple[int, ...], stepped: bool) -> HostReply:
    """On the host, where each env's frame is in the row of its own number."""
    view, masks = _split(pack(buffers.frames, shown), buffers.layout)
    if not stepped:
        return HostReply(reply, shown, view, masks=masks)
    ended = _ended(buffers, shown)
    final, final_masks = _split(pack(buffers.final, ended) if ended else [], buffers.layout)
    results = pack(buffers.results, shown)
    return HostReply(reply, shown, view, results, final, masks=masks, final_masks=final_masks)


def unpack_answer(answer: HostReply, buffers: Buffers, stepped: bool) -> None:
    """On the runner's side, where the frames go to their target slots."""
    rows = buffers.target_rows(answer.shown)
    _unpack_frames(answer.view, answer.masks, buffers.frames, rows, buffers.layout)
    if stepped:
        _unpack(answer.results, buffers.results, answer.shown)
        if ended := _ended(buffers, answer.shown):
            _unpack_frames(answer.final, answer.final_masks, buffers.final, ended, buffers.layout)


def _unpack_frames(
    view: Sequence[bytes],
    masks: Sequence[bytes],
    fields: list[Field],
    rows: tuple[int, ...],
    layout: Layout,
) -> None:
    view_fields, mask_fields = _split(fields, layout)
    _unpack(view, view_fields, rows)
    if masks:
        _unpack(masks, mask_fields, rows)
    else:
        for field in mask_fields:
            field.array[as_index(rows)] = True


def _ended(buffers: Buffers, envs: tuple[int, ...]) -> tuple[int, ...]:
    done = buffers.done.array[as_index(envs)]
    return tuple(itertools.compress(envs, done.tolist())) if done.any() else ()
