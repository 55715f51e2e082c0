"""Reads a log, and leaves out what its resumes have taken back.

A run is a tree of parts. The first begins with the `run` record and has the run's id. Each other
begins with a `resume` record, which names the part that it follows and how many of that part's
records it keeps. What counts is the way from the root to the part that was begun last.
"""

from __future__ import annotations

import io
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from vecenv.episode_log.records import Record, parse
from vecenv.errors import ConfigError

_TYPES = ("run", "episode", "fault", "record", "summary")


def read_log(path: str | os.PathLike[str], *, type: str | None = None) -> list[dict[str, Any]]:
    """Return the records of an episode log, in order, as a list of dicts.

    A run that went on from a checkpoint reads as if it had never stopped: what it had logged beyond
    that checkpoint is left out. A line that a kill cut short is left out too, with a logged
    warning.

    Args:
        path: The file that an `EpisodeLog` wrote.
        type: Keeps only the records of one type, which is "run", "episode", "fault", "record" or
            "summary".

    Raises:
        ConfigError: The type is unknown, or the file cannot be read or has a damaged line, which
            the message names.
    """
    if type is not None and type not in _TYPES:
        raise ConfigError(f"type must be one of {', '.join(map(repr, _TYPES))}, not {type!r}")
    try:
        with open(path, "rb") as file:
            encoding = json.detect_encoding(file.peek(4)[:4])
            with io.TextIOWrapper(file, encoding, errors="replace") as lines:
                history = _History()
                for record in parse(lines, os.fspath(path)):
                    history.add(record, wanted=type in (None, record["type"]))
    except OSError as error:
        raise ConfigError(f"cannot read the log {path}: {error.strerror}") from None
    return history.standing()


@dataclass(eq=False)
class _Part:
    """`positions` are those of its records in the file, without the one that begins it."""

    follows: _Part | None = None
    keeps: int = 0
    positions: list[int] = field(default_factory=list)


class _History:
    def __init__(self) -> None:
        self._records: list[Record | None] = []
        self._runs: dict[str, list[_Part]] = {}  # the parts of each, in the order of the file
        self._earlier: list[list[_Part]] = []  # joining files can repeat a run's id
        self._parts: dict[str, _Part] = {}
        self._headers: dict[str, int] = {}

    def add(self, record: Record, wanted: bool) -> None:
        kind, run, position = record["type"], str(record.get("run")), len(self._records)
        self._records.append(record if wanted and kind != "resume" else None)
        # A log that is opened before the state is loaded has begun a run that it never uses.
        if (unused := str(record.get("instead_of"))) != run and unused in self._headers:
            self._records[self._headers[unused]] = None
        if kind == "run":
            self._earlier.append(self._runs.get(run, []))
            self._parts[run], self._headers[run] = _Part(), position
            self._runs[run] = [self._parts[run]]
        elif kind == "resume":
            part = _Part(self._parts.get(record["follows"]), record["keeps"])
            self._parts[record["part"]] = part
            self._runs.setdefault(run, []).append(part)
        elif run in self._runs:
            self._runs[run][-1].positions.append(position)

    def standing(self) -> list[Record]:
        void: set[int] = set()
        for parts in filter(None, [*self._earlier, *self._runs.values()]):
            void |= _taken_back(parts)
        return [each for at, each in enumerate(self._records) if each and at not in void]


def _taken_back(parts: Sequence[_Part]) -> set[int]:
    part = parts[-1]
    kept = {part: len(part.positions)}
    while part.follows is not None:
        kept[part.follows] = part.keeps
        part = part.follows
    return {position for part in parts for position in part.positions[kept.get(part, 0) :]}
