"""Who listens on a port, read from the system's tables so that no connection is made."""

from __future__ import annotations

import contextlib
import enum
import os
import socket
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, NamedTuple

from vecenv.supervisor.keeper import portable

_TABLES = {
    "tcp": ("/proc/net/tcp", "/proc/net/tcp6"),
    "udp": ("/proc/net/udp", "/proc/net/udp6"),
}


class Use(enum.Enum):
    """What a socket does with its own port."""

    LISTENS = enum.auto()
    ACCEPTED = enum.auto()  # all that is left of a listener that took its one client
    UDP = enum.auto()


_TCP_STATES = {"0A": Use.LISTENS, "01": Use.ACCEPTED}
_PSUTIL_STATES = {"LISTEN": Use.LISTENS, "ESTABLISHED": Use.ACCEPTED, "NONE": Use.UDP}


class Sighting(NamedTuple):
    """The sockets on some ports, each as a port and its use.

    Attributes:
        ours: Those of the processes that were asked about.
        strangers: Those of other processes.
        sees_ours: False where the system lists no sockets at all, as WSL1.
        sees_strangers: False there too, and where it hides other users' sockets, as macOS.
    """

    ours: frozenset[tuple[int, Use]] = frozenset()
    strangers: frozenset[tuple[int, Use]] = frozenset()
    sees_ours: bool = True
    sees_strangers: bool = True


def look_at(ports: Collection[int], members: Callable[[], set[int]]) -> Sighting:
    """`members` gives the pids that count as ours."""
    if not ports:
        return Sighting()
    if portable():
        return _ask_psutil(ports, members)
    if not _table("tcp") and _hides_sockets():  # from psutil too
        return Sighting(sees_ours=False, sees_strangers=False)
    sockets = _sockets_on(ports)
    others = set(sockets)
    # The second look is for a socket that was being handed from a parent to its child.
    for _ in range(2):
        try:
            others = others and others - _open_files(members())
        except PermissionError:  # a setuid game hides its descriptors
            others = set()
    return Sighting(
        frozenset(use for name, use in sockets.items() if name not in others),
        frozenset(sockets[name] for name in others and others & _sockets_on(ports).keys()),
    )


def accepts(port: int) -> bool:
    """Connects and hangs up, which uses up a game that takes one client."""
    for host in ("127.0.0.1", "::1"):
        with contextlib.suppress(OSError), socket.create_connection((host, port), 0.25) as client:
            return client.getsockname() != client.getpeername()  # TCP can connect to itself
    return False


def _table(protocol: str) -> list[str]:
    """The kernel's line for each socket."""
    lines: list[str] = []
    for path in _TABLES[protocol]:
        with contextlib.suppress(OSError), open(path) as file:
            lines += file.readlines()[1:]
    return lines


def _hides_sockets() -> bool:
    """WSL1's table is always empty. A new container's is so only until something listens."""
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", 0)):
        return not _table("tcp")
    return True


def _sockets_on(ports: Collection[int]) -> dict[str, tuple[int, Use]]:
    """By the names that /proc/PID/fd gives them."""
    found = {}
    for protocol in _TABLES:
        for row in map(str.split, _table(protocol)):
            port = int(row[1][-4:], 16)
            use = Use.UDP if protocol == "udp" else _TCP_STATES.get(row[3])
            if port in ports and use is not None:
                found[f"socket:[{row[9]}]"] = port, use
    return found


def _open_files(pids: set[int]) -> set[str]:
    files = set()
    for pid in pids:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for fd in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(FileNotFoundError):
                    files.add(os.readlink(f"/proc/{pid}/fd/{fd}"))
    return files


def _ask_psutil(ports: Collection[int], members: Callable[[], set[int]]) -> Sighting:
    import psutil

    def on_ports(connections: Iterable[Any]) -> set[tuple[Hashable, Use, int]]:
        return {
            (each.laddr, _PSUTIL_STATES[each.status], each.laddr.port)
            for each in connections
            if each.laddr and each.laddr.port in ports and each.status in _PSUTIL_STATES
        }

    def held_by(pids: Iterable[int]) -> set[tuple[Hashable, Use, int]]:
        found = set()
        for pid in pids:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                name = "net_connections" if hasattr(process, "net_connections") else "connections"
                found |= on_ports(getattr(process, name)("inet"))  # renamed in psutil 6
        return found

    def everyones() -> tuple[set[tuple[Hashable, Use, int]], bool]:
        try:
            return on_ports(psutil.net_connections("inet")), True
        except psutil.AccessDenied:
            return held_by(psutil.pids()), False

    seen, is_complete = everyones()
    ours = held_by(members())
    if others := seen - ours:  # or they were ours, and have been closed or handed on since
        others = (others - held_by(members())) & everyones()[0]
    return Sighting(
        frozenset((port, use) for _, use, port in ours),
        frozenset((port, use) for _, use, port in others),
        sees_strangers=is_complete,
    )
