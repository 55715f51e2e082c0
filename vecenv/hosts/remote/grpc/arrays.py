"""The parts of messages that grow with the number of envs: env ids, episodes and rows.

protobuf would visit each number, and copy the rows twice on each side.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.hosts.remote.grpc.schema import SCHEMA
from vecenv.hosts.remote.protocol import ProtocolError, unnumbered
from vecenv.table.episodes import OUTCOMES, Episodes

_OUTCOMES = [outcome.value if outcome else "" for outcome in OUTCOMES]
_OUTCOME_CODES = bytes(range(len(OUTCOMES)))
# The fields of a PackedEpisodes, in the order of a record's columns.
_RECORD = {
    "lengths": "<i8",
    "absent": "|b1",
    "outcomes": "|u1",
    "returns": "<f8",
    "figures": "<f8",
    "reported": "|b1",
}


def _tag(message: str, field: str) -> int:
    """The byte that begins a field with a length. Its number must be below 16."""
    return int(SCHEMA[message].DESCRIPTOR.fields_by_name[field].number << 3 | 2)


_ANSWER = _tag("Response", "answer")
_SECTIONS = {
    _tag("Answer", name): name for name in ("view", "results", "final", "masks", "final_masks")
}
_TAGS = {"answer": _ANSWER, "step": _tag("Request", "step"), "actions": _tag("Step", "actions")}
_TAGS |= {name: tag for tag, name in _SECTIONS.items()}


def write_ids(rows: np.ndarray) -> bytes:
    return rows.astype("<u4").tobytes()


@functools.lru_cache(8)  # hosts and runners have less to do for an array that they have seen
def read_ids(data: bytes) -> np.ndarray:
    """All sessions and runners share the array, so none may edit it."""
    if len(data) % 4:
        raise ProtocolError(f"packed env ids take four bytes each, and these have {len(data)}")
    return np.frombuffer(data, "<u4").astype(np.int64)


def write_episodes(message: Any, episodes: Episodes) -> None:
    message.env_ids = write_ids(episodes.envs)
    message.figure_names.extend(episodes.names)
    for (name, dtype), column in zip(_RECORD.items(), episodes.record, strict=True):
        setattr(message, name, column.astype(dtype, copy=False).tobytes())


def read_episodes(message: Any) -> Episodes:
    """Raises `ValueError`."""
    envs, names = np.frombuffer(message.env_ids, "<u4").astype(np.int64), message.figure_names[:]
    each, by_name = (len(envs),), (len(envs), len(names))
    by_agent = len(envs), len(message.returns) // 8 // max(len(envs), 1)
    shapes = each, by_agent, each, by_agent, by_name, by_name
    record = [
        np.frombuffer(getattr(message, name), dtype).reshape(shape)
        for (name, dtype), shape in zip(_RECORD.items(), shapes, strict=True)
    ]
    if message.outcomes.translate(None, _OUTCOME_CODES):
        raise ValueError("an episode has an unknown code for its outcome")
    return unnumbered(names, record, envs)


def write_each_episode(messages: Any, episodes: Episodes) -> None:
    """For a client that has not asked for them packed."""
    columns = map(np.ndarray.tolist, (episodes.envs, *episodes.record))
    for env, length, absent, outcome, returns, figures, known in zip(*columns, strict=True):
        message = messages.add(env_id=env, length=length, returns=returns)
        if outcome:
            message.outcome = _OUTCOMES[outcome]
        if any(absent):
            message.players = absent.count(False)
        if any(known):
            message.figure_names.extend(itertools.compress(episodes.names, known))
            message.figures.extend(itertools.compress(figures, known))


def frame(kind: str, sections: Mapping[str, Sequence[Any]], rest: bytes) -> bytes:
    """Serialize a "step" of a `Request` or an "answer" of a `Response`: rows, and then `rest`."""
    pieces: list[Any] = []
    size = len(rest)
    for name, columns in sections.items():
        for rows in columns:
            header = _header(_TAGS[name], length := memoryview(rows).nbytes)
            pieces += header, rows
            size += len(header) + length
    return b"".join([_header(_TAGS[kind], size), *pieces, rest])


def unframe(data: bytes) -> tuple[dict[str, list[Any]], bytes]:
    """Views of the rows that a serialized `Response` begins with, and the message without them.

    Whatever is not as `frame` writes it stays in the message, for protobuf to read or refuse.
    """
    sections: dict[str, list[Any]] = {name: [] for name in _SECTIONS.values()}
    tag, at, end = _field_at(data, 0)
    if tag != _ANSWER or end != len(data):
        return sections, data
    whole = memoryview(data)
    while True:
        tag, start, end = _field_at(data, at)
        if tag not in _SECTIONS or end > len(data):
            return sections, _header(_ANSWER, len(data) - at) + whole[at:]
        sections[_SECTIONS[tag]].append(whole[start:end])
        at = end


@functools.lru_cache(256)
def _header(tag: int, length: int) -> bytes:
    """What precedes a field of `length` bytes."""
    header = [tag]
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length])


def _field_at(data: bytes, at: int) -> tuple[int, int, int]:
    """If a `_header` is there, its tag and the bounds of its field. Otherwise the tag is 0."""
    length = shift = 0
    for byte in data[at + 1 : at + 6]:
        length |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            start = at + 1 + shift // 7
            return data[at], start, start + length
    return 0, 0, 0
