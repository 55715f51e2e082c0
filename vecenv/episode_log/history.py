"""Streams one file's records, and leaves out what its resumes have taken back.

A run is a tree of parts. The first begins with the `run` record and has the run's id. Each other
begins with a `resume` record, which names the part that it follows and how many of that part's
records it keeps. What counts is the way from the root to the part that was begun last. So the file
is read twice, first for just those records.
"""

from __future__ import annotations

import contextlib
import functools
import io
import json
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from vecenv.episode_log.records import EPISODE_OPENING, Record, flat, parse
from vecenv.errors import ConfigError


@dataclass(eq=False)
class Run:
    """One `run` record. Joining files can repeat its id, so that does not tell runs apart."""

    path: str
    header: Record
    logged_ranks: int = 1

    @functools.cached_property
    def settings(self) -> Record:
        given = self.header.get("settings")  # a namespace is kept as text
        return dict(flat(given)) if isinstance(given, dict) else {}


@dataclass(eq=False)
class _Part:
    """`standing` is how many of its first records count."""

    run: Run
    follows: _Part | None = None
    keeps: int = 0
    standing: float = 0


class History:
    """Raises `ConfigError`, here and in `records`, for a file that is unreadable or damaged."""

    def __init__(self, path: str) -> None:
        self._path, self._is_pipe = path, Path(path).is_fifo()
        self._copy: IO[bytes] | None = None
        self._parts: list[_Part] = []
        by_id: dict[str, _Part] = {}
        latest: dict[Run, _Part] = {}
        runs: dict[str, Run] = {}
        with self._lines() as lines:
            rare = ("" if line.startswith(EPISODE_OPENING) else line for line in lines)
            for record in filter(_begins_part, parse(rare, path, quietly=True)):
                name = record["run"]
                # A log that is opened before the state is loaded begins a run that it never uses.
                if (unused := str(record.get("instead_of"))) != name and unused in runs:
                    latest.pop(runs[unused], None)
                if record["type"] == "run":
                    runs[name] = Run(path, record)
                    part = by_id[name] = _Part(runs[name])
                else:
                    run = runs.setdefault(name, Run(path, {"run": name}))
                    part = _Part(run, by_id.get(record["follows"]), record["keeps"])
                    by_id[record["part"]] = part
                self._parts.append(part)
                latest[part.run] = part
        self.runs = [run for run in latest if "type" in run.header]
        for part in latest.values():
            part.standing = math.inf
            while part.follows is not None and part.follows.run is part.run:
                part.follows.standing, part = part.keeps, part.follows

    def records(self) -> Iterator[tuple[Run, Record]]:
        """Those that stand, in the order of the file. Call it once."""
        parts, runs = iter(self._parts), set(self.runs)
        current: dict[str, _Part] = {}
        with self._copy or contextlib.nullcontext(), self._lines() as lines:
            for record in parse(lines, self._path):
                name = str(record.get("run"))
                if _begins_part(record):
                    if (part := next(parts, None)) is None:
                        return  # it was written after the first reading
                    current[name] = part
                    if record["type"] == "run" and part.run in runs:
                        yield part.run, record
                    continue
                if (part := current.get(name)) is None:  # its header has been cut off
                    part = current[name] = _Part(Run(self._path, {"run": name}), standing=math.inf)
                if part.standing:
                    part.standing -= 1
                    yield part.run, record

    @contextlib.contextmanager
    def _lines(self) -> Iterator[IO[str]]:
        try:
            if self._is_pipe and self._copy is None:
                self._copy = tempfile.TemporaryFile()  # noqa: SIM115  `records` closes it
                with open(self._path, "rb") as pipe:
                    shutil.copyfileobj(pipe, self._copy)
            if self._copy is not None:
                self._copy.seek(0)
            with open(os.dup(self._copy.fileno()) if self._copy else self._path, "rb") as file:
                encoding = json.detect_encoding(file.peek(4)[:4])
                with io.TextIOWrapper(file, encoding, errors="replace") as lines:
                    yield lines
        except OSError as error:
            raise ConfigError(f"cannot read the log {self._path}: {error.strerror}") from None


def _begins_part(record: Record) -> bool:
    return record["type"] in ("run", "resume")
