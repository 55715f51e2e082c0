"""Episode logs in JSON Lines, which stay readable after a kill. docs/cli.md has the format."""

from __future__ import annotations

import io
import json
import logging
import math
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from vecenv.core.errors import ConfigError
from vecenv.core.stats import Fault
from vecenv.runner.batch import Batch
from vecenv.runner.runner import Runner

__all__ = ["EpisodeLog", "read_log"]

logger = logging.getLogger("vecenv")

_VERSION = 1
_FIELDS = {
    "run": {"run": str, "num_envs": int, "agents": list},
    "episode": {"run": str, "env": int, "length": int, "returns": list},
    "fault": {"run": str, "env": int, "cause": str},
    "summary": {"run": str, "episodes": int, "steps": int},
}
_OPENING = '{"version": '


class EpisodeLog:
    """Adds a run to the log at `path`. What the file holds already is never changed.

    Args:
        settings: Anything to keep with the run, such as hyperparameters.
    """

    def __init__(
        self,
        envs: Runner,
        path: str | os.PathLike[str],
        *,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self._envs = envs
        self._run = os.urandom(6).hex()
        self._last_fault: Fault | None = envs.stats.faults[-1] if envs.stats.faults else None
        header = self._line(
            "run",
            game=envs.spec.name,
            num_envs=envs.num_envs,
            agents=[str(agent) for agent in envs.agents],
            seeds=envs.seeds,
            settings=settings or {},
        )
        self._file = _open_to_append(Path(path))
        self._append([header])

    def __enter__(self) -> EpisodeLog:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def write(self, batch: Batch) -> None:
        """Log a batch's finished episodes, and any new faults. Call it after every step."""
        if self._file.closed:
            raise ConfigError("the episode log is closed; open another")
        lines = self._fault_lines()
        for episode in batch.episodes:
            lines.append(
                self._line(
                    "episode",
                    env=episode.env,
                    length=episode.length,
                    returns=episode.returns,
                    outcome=episode.outcome and episode.outcome.value,
                    figures=episode.figures,
                )
            )
        self._append(lines)

    def close(self) -> None:
        """Log the runner's summary. Safe to repeat, and after the runner has closed."""
        if not self._file.closed:
            with self._file:
                summary = self._line("summary", **self._envs.stats.summary())
                self._append([*self._fault_lines(), summary])
                _lock(self._file, hold=False)  # a forked worker may have the descriptor too

    def _fault_lines(self) -> list[str]:
        fresh = []
        for fault in reversed(self._envs.stats.faults):
            if fault is self._last_fault:
                break
            fresh.append(fault)
        self._last_fault = fresh[0] if fresh else self._last_fault
        return [self._line("fault", time=f.time, env=f.env, cause=f.cause) for f in fresh[::-1]]

    def _line(self, kind: str, /, **fields: Any) -> str:
        own = {"version": _VERSION, "type": kind, "run": self._run}
        # `own` twice: first in the line, and proof against a family's figure of the same name.
        return to_json({**own, "time": round(time.time(), 3), **fields, **own}) + "\n"

    def _append(self, lines: Iterable[str]) -> None:
        data = "".join(lines).encode()
        while data:
            data = data[self._file.write(data) :]


def to_json(value: Any) -> str:
    """Strict JSON: NaN and the infinities become null, and what JSON lacks becomes text."""
    return json.dumps(_plain(value), allow_nan=False, default=str)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _lock(file: io.FileIO, hold: bool) -> None:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if hold else fcntl.LOCK_UN)
        except BlockingIOError:
            raise ConfigError(f"another run is writing to {file.name}; name another file") from None
        except OSError:  # some network file systems have no locks
            pass


def _open_to_append(path: Path) -> io.FileIO:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = io.FileIO(os.fspath(path), "a+")
    except OSError as error:
        raise ConfigError(f"cannot write the log {path}: {error}; name another file") from None
    try:
        _lock(file, hold=True)
        if os.fstat(file.fileno()).st_size:
            file.seek(0)
            if not _is_log(file.read(2**20), path):
                raise ConfigError(
                    f"{path} exists, and is not an episode log that this vecenv can add to; "
                    "name another file"
                )
            file.seek(-1, os.SEEK_END)
            if file.read(1) != b"\n":  # the last run was killed in the middle of a line
                file.write(b"\n")
    except BaseException:
        file.close()
        raise
    return file


def _is_log(start: bytes, path: Path) -> bool:
    """Whether the reader would get as far as the first record."""
    try:
        next(_records(start.decode("utf-8", "replace").splitlines(), os.fspath(path)), None)
    except ConfigError:
        return False
    return json.detect_encoding(start).startswith("utf-8") and any(start)


def read_log(path: str | os.PathLike[str], *, type: str | None = None) -> list[dict[str, Any]]:
    """The records of a log, in order: all, or those of one `type`, such as "episode".

    A line that a kill cut short, which is the last of its run, is left out with a logged warning.
    Any other damage raises `ConfigError` and names the line.
    """
    if type is not None and type not in _FIELDS:
        raise ConfigError(f"type must be one of {', '.join(map(repr, _FIELDS))}, not {type!r}")
    try:
        with open(path, "rb") as file:
            encoding = json.detect_encoding(file.peek(4)[:4])
            with io.TextIOWrapper(file, encoding, errors="replace") as lines:
                records = _records(lines, os.fspath(path))
                return [record for record in records if type in (None, record["type"])]
    except OSError as error:
        raise ConfigError(f"cannot read the log {path}: {error.strerror}") from None


def _records(lines: Iterable[str], path: str) -> Iterator[dict[str, Any]]:
    def damaged(number: int, objection: str) -> ConfigError:
        return ConfigError(f"{path}, line {number}: {objection}")

    not_json = "this is not a whole JSON record; mend or delete the line"
    cut = []
    for number, raw in enumerate(lines, 1):
        # A power cut can leave zeros, and joining files leaves their byte order marks.
        if not (line := raw.strip("\0\ufeff\x1a \t\n")):
            continue
        try:
            record = json.loads(line)
        except json.JSONDecodeError as error:
            if not _is_cut(line, error):
                raise damaged(number, not_json) from None
            cut.append(number)
            continue
        if objection := _objection(record):
            raise damaged(number, objection)
        if cut and record["type"] != "run":
            raise damaged(cut[0], not_json)
        _report_cut(cut, path)
        yield record
    _report_cut(cut, path)


def _is_cut(line: str, error: json.JSONDecodeError) -> bool:
    """Whether nothing is wrong with the line but that it stops early."""
    begins_well = line.startswith(_OPENING) or _OPENING.startswith(line)
    in_last_token = error.msg.startswith("Unterminated") or not {*line[error.pos :]} & {*",}"}
    return begins_well and in_last_token and error.msg != "Extra data"


def _report_cut(numbers: list[int], path: str) -> None:
    while numbers:
        logger.warning("%s, line %d: left out, because it was cut short", path, numbers.pop(0))


def _objection(record: Any) -> str | None:
    if not (
        isinstance(record, dict)
        and isinstance(record.get("version"), int)
        and isinstance(record.get("type"), str)
    ):
        return "this is not a record of a vecenv episode log, which has an int version and a type"
    if record["version"] != _VERSION:
        return f"the record has version {record['version']}; upgrade vecenv to read it"
    if not re.fullmatch("[a-z_]+", record["type"]):  # other types may be added, but spelt so
        return f"{record['type']!r} is not a type of record; mend the line"
    for name, kind in _FIELDS.get(record["type"], {}).items():
        if not isinstance(record.get(name), kind):
            return (
                f"{name} must be of type {kind.__name__}, not {record.get(name)!r}; mend the line"
            )
    return None
