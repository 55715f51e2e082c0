"""Where a supervised process's output is kept, and how its last lines are read."""

from __future__ import annotations

import os
from dataclasses import dataclass

from vecenv.supervisor.keeper import portable

DEFAULT_MAX_LOG_BYTES = 1 << 20
# Names the enclosing tree's temporary folder. Inner trees put theirs inside it, so those go with
# it even when their own keepers are killed.
FOLDER_VARIABLE = "VECENV_TREE_FOLDER"
_TAIL_BYTES = 8192
_TAIL_LINES = 40


@dataclass(frozen=True)
class LogFile:
    """An open log. `folder` is a temporary one that must be removed with it."""

    fd: int
    path: str
    folder: str | None = None


def anonymous_file() -> int:
    """The descriptor of a file that has no name, and so cannot be left behind."""
    if not portable() and hasattr(os, "memfd_create"):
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
    lines = data.decode(errors="replace").rstrip().splitlines()
    if start and len(lines) > 1:
        del lines[0]  # cut in the middle
    return "\n".join(lines[-_TAIL_LINES:])


def read_tail(path: str | os.PathLike[str] | None) -> str:
    """The last lines of a log; empty if it is gone or unreadable."""
    try:
        # A stale /proc path may by now name a pipe, which must be neither opened nor waited on.
        if path is None or not os.path.isfile(path):
            return ""
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return tail_of(fd)
        finally:
            os.close(fd)
    except (OSError, ValueError):
        return ""
