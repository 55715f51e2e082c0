"""Addresses, tokens and TLS: how a client gets a channel to a server."""

from __future__ import annotations

import ipaddress
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from vecenv.arguments import is_list
from vecenv.errors import ConfigError, ServiceError, VecEnvError
from vecenv.hosts.remote.grpc import token_files

TOKEN_VARIABLE = "VECENV_TOKEN"
Tls = bool | str | os.PathLike[str] | None


def is_loopback(host: str) -> bool:
    """Judged by its spelling: a name other than localhost could come to mean anything."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def join_address(host: str, port: int) -> str:
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


def keepalive(timeout_s: float) -> list[tuple[str, int]]:
    """Options that end a connection whose peer has not answered a ping for about `timeout_s`."""
    half_ms = max(int(min(timeout_s, 86400) * 500), 1000)
    return [
        ("grpc.keepalive_time_ms", half_ms),
        ("grpc.keepalive_timeout_ms", half_ms),
        ("grpc.http2.ping_timeout_ms", half_ms),
        ("grpc.http2.max_pings_without_data", 0),
    ]


def read_file(path: str | os.PathLike[str], what: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {what}: {error}") from error


def find_token(token: str | None) -> str | None:
    """The one given, else the environment's."""
    if token is None:
        token = os.environ.get(TOKEN_VARIABLE) or None
    if token is None:
        return None
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]+", token.strip()):
        raise ConfigError("a token must be one word of printable ASCII, and not empty")
    return token.strip()


class Route(NamedTuple):
    """Where one attempt connects, and the metadata that it shows there."""

    address: str
    metadata: tuple[tuple[str, str], ...]


class Target:
    """A server, and how to speak to it. Making one opens no connection."""

    def __init__(self, address: str, token: str | None, tls: Tls) -> None:
        parts = None
        if isinstance(address, str):
            parts = re.fullmatch(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):(\d{1,5})", address)
        if parts is None or not 0 < int(parts[2]) < 65536:
            raise ConfigError(
                f"an address has the form host:port, not {address!r}; give several as a list"
            )
        if not isinstance(tls, (bool, str, os.PathLike, type(None))):
            raise ConfigError(f"tls must be True, False or a certificate's path, not {tls!r}")
        self.address, self.name = address, f"the server at {address}"
        self._local = is_loopback(parts[1])
        self.secure = not self._local if tls is None else tls is not False
        self._roots = None
        if tls is not None and not isinstance(tls, bool):
            self._roots = read_file(tls, "the certificate to trust")
        self._host, self._port = parts[1], int(parts[2])
        self._token, self._looks_for_file = find_token(token), self._local and token is None

    def route(self) -> Route:
        """Ask before each attempt, since a server that has restarted has made another token."""
        address, token = self.address, self._token
        if self._looks_for_file and (found := token_files.find(self._host, self._port)):
            # The environment's is for some other server, and whoever has this port next is not it.
            self._token = None
            ip, token = found
            if not self.secure:  # "localhost" is two addresses, and anyone may hold the other
                address = join_address(ip, self._port)
        return Route(address, () if token is None else (("authorization", f"Bearer {token}"),))

    def channel(self, silence_timeout_s: float, route: Route | None = None) -> Any:
        import grpc

        options = [
            ("grpc.max_receive_message_length", -1),
            ("grpc.use_local_subchannel_pool", 1),  # a connection, and a back-off, of its own
            ("grpc.enable_retries", 0),
            ("grpc.enable_http_proxy", int(not self._local)),
            *keepalive(silence_timeout_s),
        ]
        address = self.address if route is None else route.address
        if not self.secure:
            return grpc.insecure_channel(address, options)
        return grpc.secure_channel(address, grpc.ssl_channel_credentials(self._roots), options)

    def explain(self, error: Any) -> VecEnvError:
        """The error for a `grpc.RpcError`."""
        code, details = error.code().name, error.details()
        if code in ("INVALID_ARGUMENT", "PERMISSION_DENIED"):
            return ConfigError(f"{self.name} refuses: {details}")
        if code in ("UNAUTHENTICATED", "RESOURCE_EXHAUSTED"):
            return ServiceError(f"{self.name} refuses: {details}")
        return ServiceError(
            f"cannot use {self.name} ({code}: {details}); check that `vecenv serve` runs there "
            f"{'with TLS that tls= trusts' if self.secure else 'without TLS'}"
        )


def targets_for(address: Any, token: Any, tls: Any) -> list[Target]:
    """Each argument is one value, or a list with one for each server."""
    addresses = list(address) if is_list(address) else [address]
    if not addresses:
        raise ConfigError("the list of addresses is empty; give at least one host:port")
    columns = [addresses]
    for name, value in (("token", token), ("tls", tls)):
        columns.append(list(value) if is_list(value) else [value] * len(addresses))
        if len(columns[-1]) != len(addresses):
            raise ConfigError(
                f"{name} must be one value for all servers or a list with one for each, but it has "
                f"{len(value)} and address has {len(addresses)}"
            )
    return list(map(Target, *columns))
