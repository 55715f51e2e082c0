"""Leases on port numbers, and who is listening on one."""

from __future__ import annotations

import contextlib
import enum
import errno
import os
import socket
from collections.abc import Callable, Iterator, Sequence

from vecenv.errors import ConfigError
from vecenv.supervisor.claims import Claim, try_claim
from vecenv.supervisor.keeper import portable

# Clear of Ray's workers below, and of torch.distributed and Kubernetes node ports above.
_PREFERRED = range(20000, 29400)
_SOCKET_TABLES = ("/proc/net/tcp", "/proc/net/tcp6")
_TCP_LISTEN = "0A"


class PortOwner(enum.Enum):
    """Who listens on a port."""

    NOBODY = enum.auto()
    OURS = enum.auto()
    STRANGER = enum.auto()


def default_ports() -> Sequence[int]:
    """Ports that the kernel will not hand to some outgoing connection while a game starts."""
    try:
        with open("/proc/sys/net/ipv4/ip_local_port_range") as file:
            low, high = map(int, file.read().split())
    except (OSError, ValueError):
        return _PREFERRED
    if low >= _PREFERRED.stop or high < _PREFERRED.start:
        return _PREFERRED
    outside = [*range(5000, low), *range(max(high + 1, 5000), 65536)]
    return outside if len(outside) >= 500 else _PREFERRED


def lease(candidates: Sequence[int]) -> tuple[int, Claim]:
    """A port that nothing uses and that no other job will choose while the claim is held."""
    first = int.from_bytes(os.urandom(4), "big")  # leaves the game's random streams alone
    # A port that still has closed connections only suits games that set SO_REUSEADDR.
    for reuse in (False, True):
        for offset in range(len(candidates)):
            port = candidates[(first + offset) % len(candidates)]
            if claim := try_claim(f"port {port}"):
                if can_bind(port, reuse=reuse):
                    return port, claim
                claim.release()
    raise ConfigError(
        f"every port from {candidates[0]} to {candidates[-1]} is in use; widen port_range"
    )


@contextlib.contextmanager
def reserve_port() -> Iterator[int]:
    """Give a port that is free for TCP and UDP, for a program that a game's library launches.

    No other env or vecenv job on this machine is given it until the `with` block ends. The block
    may end as soon as the program has bound the port.

    Raises:
        ConfigError: Every port is in use.
    """
    port, claim = lease(default_ports())
    try:
        yield port
    finally:
        claim.release()


def can_bind(port: int, *, reuse: bool) -> bool:
    """Whether the port is free. This holds it for a moment, so never ask while a game starts."""
    for family, kind, host in (
        (socket.AF_INET, socket.SOCK_STREAM, ""),
        (socket.AF_INET, socket.SOCK_STREAM, "127.0.0.1"),  # BSD lets the two overlap
        (socket.AF_INET6, socket.SOCK_STREAM, ""),
        (socket.AF_INET, socket.SOCK_DGRAM, ""),
    ):
        try:
            with socket.socket(family, kind) as trial:
                if reuse and kind == socket.SOCK_STREAM:
                    trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                trial.bind((host, port))
        except OSError as error:
            if error.errno in (errno.EADDRINUSE, errno.EACCES):  # others mean no IPv6, say
                return False
    return True


def accepts(port: int) -> bool:
    for host in ("127.0.0.1", "::1"):
        with contextlib.suppress(OSError), socket.create_connection((host, port), 0.25) as client:
            return client.getsockname() != client.getpeername()  # TCP can connect to itself
    return False


def listener_on(port: int, members: Callable[[], set[int]]) -> PortOwner:
    """Who listens on a TCP port. `members` gives the pids that count as ours."""
    if portable():
        if _any_listens(members(), port):
            return PortOwner.OURS
        if not accepts(port):
            return PortOwner.NOBODY
        return PortOwner.OURS if _any_listens(members(), port) else PortOwner.STRANGER
    table = _socket_table()
    if not table and _hides_sockets():  # from psutil too, so a stranger cannot be told apart
        return PortOwner.OURS if accepts(port) else PortOwner.NOBODY
    if not (sockets := _listening(table, port)):
        return PortOwner.NOBODY
    # All must be ours, since SO_REUSEPORT lets a stranger share the port. The second look is for
    # a socket that was being handed from a parent to its child.
    for _ in range(2):
        try:
            sockets -= _open_files(members())
        except PermissionError:  # a setuid game hides its descriptors
            return PortOwner.OURS
        if not sockets:
            return PortOwner.OURS
    return PortOwner.STRANGER if sockets & _listening(_socket_table(), port) else PortOwner.NOBODY


def _socket_table() -> list[str]:
    """The kernel's line for each TCP socket."""
    lines: list[str] = []
    for path in _SOCKET_TABLES:
        with contextlib.suppress(OSError), open(path) as file:
            lines += file.readlines()[1:]
    return lines


def _hides_sockets() -> bool:
    """WSL1's table is always empty. A new container's is so only until something listens."""
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", 0)):
        return not _socket_table()
    return True


def _listening(table: list[str], port: int) -> set[str]:
    """The sockets that listen on `port`, as /proc/PID/fd names them."""
    rows = [line.split() for line in table if f":{port:04X} " in line]
    return {
        f"socket:[{row[9]}]"
        for row in rows
        if row[3] == _TCP_LISTEN and row[1].endswith(f":{port:04X}")
    }


def _open_files(pids: set[int]) -> set[str]:
    files = set()
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for fd in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(FileNotFoundError):
                    files.add(os.readlink(f"/proc/{pid}/fd/{fd}"))
    return files


def _any_listens(pids: set[int], port: int) -> bool:
    import psutil

    for pid in pids:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            name = "net_connections" if hasattr(process, "net_connections") else "connections"
            for connection in getattr(process, name)("tcp"):  # renamed in psutil 6
                if connection.status == psutil.CONN_LISTEN and connection.laddr.port == port:
                    return True
    return False
