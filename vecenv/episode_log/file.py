"""A log's file, as its one writer holds it."""

from __future__ import annotations

import io
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from vecenv.core.errors import ConfigError
from vecenv.episode_log.records import Record, parse


def lock(file: io.FileIO, hold: bool) -> None:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if hold else fcntl.LOCK_UN)
        except BlockingIOError:
            raise ConfigError(f"another run is writing to {file.name}; name another file") from None
        except OSError:  # some network file systems have no locks
            pass


def open_to_append(path: Path) -> io.FileIO:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = io.FileIO(os.fspath(path), "a+")
    except OSError as error:
        raise ConfigError(f"cannot write the log {path}: {error}; name another file") from None
    try:
        lock(file, hold=True)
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
        next(parse(start.decode("utf-8", "replace").splitlines(), os.fspath(path)), None)
    except ConfigError:
        return False
    return json.detect_encoding(start).startswith("utf-8") and any(start)


def records_in(file: io.FileIO) -> Iterator[Record]:
    if os.fstat(file.fileno()).st_size:
        with open(file.fileno(), encoding="utf-8", errors="replace", closefd=False) as lines:
            lines.seek(0)
            yield from parse(lines, str(file.name))
