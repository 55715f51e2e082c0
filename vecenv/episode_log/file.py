"""A log's file, as its one writer holds it."""

from __future__ import annotations

import contextlib
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from vecenv.episode_log.records import Record, parse
from vecenv.errors import ConfigError


class LogFile:
    """Locked, and only ever added to. Lines wait in memory until they have been written."""

    def __init__(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = io.FileIO(os.fspath(path), "a+")
        except OSError as error:
            raise ConfigError(f"cannot write the log {path}: {error}; name another file") from None
        self._path = path
        self._waiting = bytearray()
        try:
            self._lock(hold=True)
            if self._size():
                self._check()
                self._file.seek(-1, os.SEEK_END)
                if self._file.read(1) != b"\n":  # the last run was killed in the middle of a line
                    self._waiting += b"\n"
        except BaseException:
            self._file.close()
            raise

    @property
    def closed(self) -> bool:
        return self._file.closed

    @property
    def is_up_to_date(self) -> bool:
        return not (self._waiting or self._file.closed)

    def records(self) -> Iterator[Record]:
        if self._size():
            fd = self._file.fileno()
            with open(fd, encoding="utf-8", errors="replace", closefd=False) as lines:
                lines.seek(0)
                yield from parse(lines, os.fspath(self._path))

    def add(self, lines: Iterable[str]) -> None:
        self._waiting += "".join(lines).encode()

    def flush(self) -> None:
        """If this raises `OSError`, the file ends with a whole line and the rest still waits."""
        done = 0
        try:
            while done < len(self._waiting):
                done += self._file.write(self._waiting[done:])
        except OSError as error:
            whole = self._waiting.rfind(b"\n", 0, done) + 1
            with contextlib.suppress(OSError):  # the next flush then completes the line
                self._file.truncate(self._size() - (done - whole))
                done = whole
            fact = (
                f"{error.strerror}; the log keeps its unwritten records for as long as it is open"
            )
            raise OSError(error.errno, fact, os.fspath(self._path)) from None
        finally:
            del self._waiting[:done]

    def close(self) -> None:
        with self._file:
            self._lock(hold=False)  # a forked worker may have the descriptor too

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _check(self) -> None:
        """The reader stops at damage, and so would never get to what is added after it."""
        refusal = f"{self._path} exists, and is not an episode log that this vecenv can add to"
        self._file.seek(0)
        start = self._file.read(2**20)
        if not (json.detect_encoding(start).startswith("utf-8") and any(start)):
            raise ConfigError(f"{refusal}; name another file")
        try:
            for _ in self.records():
                pass
        except ConfigError as error:
            raise ConfigError(f"{refusal} ({error}); name another file") from None

    def _lock(self, hold: bool) -> None:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB if hold else fcntl.LOCK_UN)
            except BlockingIOError:
                raise ConfigError(
                    f"another run is writing to {self._path}; name another file"
                ) from None
            except OSError:  # some network file systems have no locks
                pass
