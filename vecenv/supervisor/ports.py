"""Leases on port numbers."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import socket
from collections.abc import Iterator, Sequence

from vecenv.errors import ConfigError
from vecenv.supervisor.claims import Claim, try_claim

# Clear of Ray's workers below, and of torch.distributed and Kubernetes node ports above.
_PREFERRED = range(20000, 29400)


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
    # BSD lets a socket on loopback overlap one on all interfaces.
    addresses = ((socket.AF_INET, ""), (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, ""))
    kinds = (socket.SOCK_STREAM, socket.SOCK_DGRAM)
    for (family, host), kind in itertools.product(addresses, kinds):
        try:
            with socket.socket(family, kind) as trial:
                if reuse and kind == socket.SOCK_STREAM:
                    trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                trial.bind((host, port))
        except OSError as error:
            if error.errno in (errno.EADDRINUSE, errno.EACCES):  # others mean no IPv6, say
                return False
    return True
