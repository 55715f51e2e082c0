"""The token that a server makes when it is given none, and how its owner's clients find it.

A token is good for one run of one server. Its file is named for the exact address that the server
has bound, and the server holds a lock on it, so a file that a kill left behind is never used.
"""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
import stat
import sys
import tempfile
from collections.abc import Iterator

from vecenv.errors import ConfigError

if sys.platform != "win32":
    import fcntl


@contextlib.contextmanager
def published(token: str, ip: str, port: int) -> Iterator[str]:
    """Keep the token in a file, and give its path. Hold the port for as long as this lasts."""
    name, objections = _name(ip, port), []
    for path in _folders():
        with contextlib.ExitStack() as stack:
            try:
                for each in (os.path.dirname(path), path):
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(each, 0o700)
                folder = stack.enter_context(_private(path, os.O_DIRECTORY))
                with _locked(folder):  # or another server could take the new file for a stale one
                    _remove_stale(folder)
                    _remove(name, folder)
                    stack.callback(_remove, name, folder)
                    file = stack.enter_context(
                        _private(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, folder)
                    )
                    stack.enter_context(_locked(file))
                with open(file, "w", closefd=False) as writer:
                    writer.write(f"{token}\n")
            except OSError as error:
                objections.append(f"{path}: {error.strerror or error}")
                continue
            yield os.path.join(path, name)
            return
    raise ConfigError(
        f"cannot keep a token where only you can read it ({'; '.join(objections)}); "
        "give one with --token-file, or pass --insecure to admit every local user"
    )


def find(host: str, port: int) -> tuple[str, str] | None:
    """The IP address and the token of this user's running server at a loopback host and port."""
    if sys.platform == "win32":
        return None
    for ip in ("127.0.0.1", "::1") if host.lower() == "localhost" else (host.strip("[]"),):
        for path in _folders():
            with (
                contextlib.suppress(OSError),
                _private(path, os.O_DIRECTORY) as folder,
                _private(_name(ip, port), os.O_RDONLY, folder) as file,
            ):
                token = os.read(file, 256).strip()
                if token.isalnum() and not _is_stale(file):
                    return ip, token.decode()
    return None


def _folders() -> Iterator[str]:
    """The second is for a user whose home is missing, read-only or without file modes."""
    if os.path.isabs(home := os.path.expanduser("~")):
        yield os.path.join(home, ".vecenv", "tokens")
    with contextlib.suppress(FileNotFoundError):
        yield os.path.join(tempfile.gettempdir(), f"vecenv-tokens-{os.getuid()}")


def _machine() -> str:
    """Machines may share a home. A Mac seldom does, and changes its name with the network."""
    return "mac" if sys.platform == "darwin" else socket.gethostname()


def _name(ip: str, port: int) -> str:
    namespace = 0  # each has a loopback of its own
    with contextlib.suppress(OSError):
        namespace = os.stat("/proc/self/ns/net").st_ino
    return f"{_machine()}_{namespace}_{ipaddress.ip_address(ip)}_{port}"


@contextlib.contextmanager
def _private(path: str, flags: int, folder: int | None = None) -> Iterator[int]:
    """A descriptor of something that is no link, is this user's, and is closed to all others."""
    fd = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)
    try:
        found = os.fstat(fd)
        if found.st_uid != os.geteuid() or found.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
            raise PermissionError("it is another user's, or open to others")
        yield fd
    finally:
        os.close(fd)


@contextlib.contextmanager
def _locked(fd: int) -> Iterator[None]:
    with contextlib.suppress(OSError):  # some network file systems have no locks
        fcntl.flock(fd, fcntl.LOCK_EX)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            fcntl.flock(fd, fcntl.LOCK_UN)


def _is_stale(file: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _remove_stale(folder: int) -> None:
    for name in os.listdir(folder):
        if name.rsplit("_", 3)[0] == _machine():
            with contextlib.suppress(OSError), _private(name, os.O_RDONLY, folder) as file:
                if _is_stale(file):
                    _remove(name, folder)


def _remove(name: str, folder: int) -> None:
    with contextlib.suppress(OSError):
        os.unlink(name, dir_fd=folder)
