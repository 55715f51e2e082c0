"""Reads logs as their runs really went: resumes applied, and ranks joined."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any

from vecenv.episode_log.history import History, Run
from vecenv.episode_log.ranks import files_of, teams_of
from vecenv.episode_log.records import Record
from vecenv.errors import ConfigError

_TYPES = ("run", "episode", "span", "fault", "record", "summary")


def read_log(path: str | os.PathLike[str], *, type: str | None = None) -> list[dict[str, Any]]:
    """Return the records of an episode log, in order, as a list of dicts.

    A run that went on from a checkpoint reads as if it had never stopped: what it had logged beyond
    that checkpoint is left out. A line that a kill cut short is left out too, with a logged
    warning. A run of several ranks reads as that of one runner with all their envs.

    Args:
        path: The file that an `EpisodeLog` was given.
        type: Keeps only the records of one type, which is "run", "episode", "span", "fault",
            "record" or "summary".

    Raises:
        ConfigError: The type is unknown, or the file cannot be read or has a damaged line, which
            the message names.
    """
    if type is not None and type not in _TYPES:
        raise ConfigError(f"type must be one of {', '.join(map(repr, _TYPES))}, not {type!r}")
    blocks: list[list[Record]] = [[]]
    joined: dict[Run, list[Record]] = {}
    for run, record in stream([os.fspath(path)]):
        if run.logged_ranks > 1 and run not in joined:
            blocks += joined.setdefault(run, []), []
        if type in (None, record["type"]):
            joined.get(run, blocks[-1]).append(record)
    for records in joined.values():
        records.sort(key=_position)
    return [record for block in blocks for record in block]


def stream(logs: Iterable[str]) -> Iterator[tuple[Run, Record]]:
    """The records of any number of logs with their runs, file by file, and none held in memory."""
    files = {path: History(path) for path in files_of(logs)}
    teams = teams_of([run for file in files.values() for run in file.runs], files)
    for file in files.values():
        for run, record in file.records():
            if run not in teams:
                yield run, record
            elif (team := teams[run]) and (adopted := team.adopt(run, record)):
                yield team.run, adopted


def _position(record: Record) -> tuple[Any, ...]:
    kind = record["type"]
    steps = record.get("steps") if kind in _TYPES else None
    return kind != "run", kind == "summary", steps or 0, kind == "record", record.get("rank", 0)
