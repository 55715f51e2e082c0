"""Where a supervised process's output is kept, and how its last lines are read."""

from __future__ import annotations

import contextlib
import os
import zlib
from dataclasses import dataclass
from typing import ClassVar

from vecenv.supervisor.keeper import TAIL_COPY_BYTES, portable

DEFAULT_MAX_LOG_BYTES = 1 << 20
# Names the enclosing tree's temporary folder. Inner trees put theirs inside it, so those go with
# it even when their own keepers are killed.
FOLDER_VARIABLE = "VECENV_TREE_FOLDER"
_TAIL_BYTES = 8192
_TAIL_LINES = 40
_COPY_SLOTS = 1 << 16


@dataclass(frozen=True)
class LogFile:
    """An open log. `folder` is a temporary one that must be removed with it."""

    fd: int
    path: str
    folder: str | None = None


@dataclass(frozen=True)
class TailCopies:
    """A region of a sparse file, held by another process, to which keepers copy their logs' ends.

    Attributes:
        current: Where the commands that this process starts have theirs copied, if anywhere.
    """

    fd: int
    start: int
    current: ClassVar[TailCopies | None] = None

    def slot(self, log_path: str) -> tuple[int, int, bytes]:
        """The descriptor, the offset, and the label that tells apart logs which share the slot."""
        digest = zlib.crc32(os.fsencode(log_path))
        return self.fd, self.start + digest % _COPY_SLOTS * TAIL_COPY_BYTES, b"%08x" % digest

    def read(self, log_path: str) -> str:
        fd, offset, label = self.slot(log_path)
        data = os.pread(fd, TAIL_COPY_BYTES, offset)
        if not data.startswith(label):
            return ""
        return _last_lines(data[len(label) :].rstrip(b"\0"), cut=not data.endswith(b"\0"))


def anonymous_file() -> int:
    """The descriptor of a file that has no name, and so cannot be left behind."""
    if not portable() and hasattr(os, "memfd_create"):
        with contextlib.suppress(OSError):  # a sandbox may refuse it
            return os.memfd_create("vecenv")
    import tempfile

    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def open_log(path: str | os.PathLike[str] | None) -> LogFile:
    """Open `path` to be added to, or else a temporary log."""
    folder = None
    if path is None:
        if not portable():
            fd = anonymous_file()
            return LogFile(fd, f"/proc/{os.getpid()}/fd/{fd}")
        import tempfile

        outer = os.environ.get(FOLDER_VARIABLE, "")
        folder = tempfile.mkdtemp(prefix="vecenv-", dir=outer if os.path.isdir(outer) else None)
        path = os.path.join(folder, "output.log")
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    os.lseek(fd, 0, os.SEEK_END)
    return LogFile(fd, os.path.abspath(path), folder)


def tail_of(fd: int) -> str:
    """The last lines of an open log."""
    for _ in range(3):  # the keeper may shorten the file between the two calls
        start = max(0, os.fstat(fd).st_size - _TAIL_BYTES)
        if data := os.pread(fd, _TAIL_BYTES, start):
            break
    return _last_lines(data, cut=start > 0)


def _last_lines(data: bytes, *, cut: bool) -> str:
    lines = data.decode(errors="replace").rstrip().splitlines()
    if cut and len(lines) > 1:
        del lines[0]  # cut in the middle
    return "\n".join(lines[-_TAIL_LINES:])
