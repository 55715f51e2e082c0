"""Machine-wide locks by name, which end with their holder however it ends.

On Linux a claim is an abstract socket's address. That leaves no file even after SIGKILL, and holds
across users and TMPDIR settings, exactly as far as a port number does. Elsewhere it is a `flock`.
"""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import threading

from vecenv.supervisor.keeper import portable

_held: set[Claim] = set()
_no_fork = threading.RLock()


class Claim:
    """A machine-wide lock that this process holds until `release`, or until it ends."""

    def __init__(self, fd: int, path: str | None) -> None:
        self._fd = fd
        self._path = path
        _held.add(self)

    def release(self) -> None:
        with _no_fork:
            if self in _held:
                _held.remove(self)
                if self._path:  # while still locked, so that it cannot be somebody else's by now
                    with contextlib.suppress(OSError):
                        os.unlink(self._path)
                os.close(self._fd)


def try_claim(name: str) -> Claim | None:
    """The claim on `name`, or `None` if somebody holds it, this process included."""
    import hashlib

    digest = hashlib.sha256(os.fsencode(name)).hexdigest()[:24]
    with _no_fork:
        if portable():
            return _lock_file(f"{_file_prefix()}{digest}.lock")
        with socket.socket(socket.AF_UNIX) as holder:
            try:
                holder.bind(f"\0vecenv-{digest}")
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    return None
                raise
            return Claim(holder.detach(), None)


def remove_stale_claims() -> None:
    """Delete the lock files of holders that were killed."""
    if portable():
        import glob

        for path in glob.glob(f"{glob.escape(_file_prefix())}*.lock"):
            with _no_fork, contextlib.suppress(OSError):
                if claim := _lock_file(path):
                    claim.release()


def _file_prefix() -> str:
    import tempfile

    return os.path.join(tempfile.gettempdir(), f"vecenv-{os.getuid()}-")


def _lock_file(path: str) -> Claim | None:
    import fcntl

    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    with contextlib.suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(fd), os.stat(path)):  # the last holder may have unlinked it
            return Claim(fd, path)
    os.close(fd)
    return None


def _drop_in_child() -> None:
    """A forked copy would otherwise keep every claim alive for as long as it lives."""
    while _held:
        with contextlib.suppress(OSError):
            os.close(_held.pop()._fd)
    _no_fork.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_drop_in_child
    )
