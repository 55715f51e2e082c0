"""A small file on which a worker shows its state, readable even when the worker is hung or dead."""

from __future__ import annotations

import dataclasses
import faulthandler
import json
import mmap
import os
import signal
import struct
import threading
from collections.abc import Callable, Sequence

from vecenv.supervisor.env_context import ProcessInfo
from vecenv.supervisor.logs import TailCopies

_MARK = struct.Struct("q")
_PROCESSES_AT = 64
PIPE_AT = 1 << 23  # the file is sparse
_STACK_AT = 1 << 24
_LONGEST_STACK = 1 << 13
_TAILS_AT = 1 << 25


def stack_signal() -> int:
    """A function, because Windows has no such signal and must still import this module."""
    return signal.SIGUSR1


class WorkerStatusFile:
    """It holds the progress mark, the game processes, the shared pipe, a stack and log tails."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._lock = threading.Lock()
        self._tails = TailCopies(fd, _TAILS_AT)

    def prepare(self) -> None:
        os.ftruncate(self.fd, _STACK_AT)
        os.lseek(self.fd, _STACK_AT, os.SEEK_SET)

    def serve(self) -> memoryview:
        """In the worker: dump the stack here on request. Gives the cells of `GameMonitor`."""
        faulthandler.register(stack_signal(), self.fd, all_threads=False)
        TailCopies.current = self._tails
        return memoryview(mmap.mmap(self.fd, 2 * _MARK.size)).cast("q")

    def mark(self) -> int:
        return int(_MARK.unpack(os.pread(self.fd, _MARK.size, 0))[0])

    def note_overdue(self, mark: int) -> None:
        os.pwrite(self.fd, _MARK.pack(mark), _MARK.size)

    def stack(self) -> str:
        return os.pread(self.fd, _LONGEST_STACK, _STACK_AT).decode(errors="replace").rstrip()

    def tail(self, log_path: str) -> str:
        """The last output of a supervised game, whose log itself goes with the worker."""
        return self._tails.read(log_path)

    def publish(self, describe: Callable[[], Sequence[ProcessInfo]]) -> None:
        with self._lock:
            text = json.dumps([dataclasses.asdict(info) for info in describe()]).encode()
            os.pwrite(self.fd, _MARK.pack(len(text)) + text, _PROCESSES_AT)

    def processes(self) -> list[ProcessInfo]:
        for _ in range(100):  # a read can cross a write
            (length,) = _MARK.unpack(os.pread(self.fd, _MARK.size, _PROCESSES_AT))
            try:
                entries = json.loads(os.pread(self.fd, length, _PROCESSES_AT + _MARK.size) or "[]")
                return [ProcessInfo(**_tuples(entry)) for entry in entries]
            except (ValueError, TypeError):
                continue
        return []


def _tuples(entry: dict[str, object]) -> dict:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in entry.items()}
