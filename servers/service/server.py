"""The gRPC server behind `vecenv serve`."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import hmac
import json
import logging
import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NoReturn

import grpc
import psutil

from vecenv import __version__
from vecenv.errors import ConfigError
from vecenv.games.registry import names
from vecenv.hosts.remote.grpc import token_files
from vecenv.hosts.remote.grpc.channels import (
    TOKEN_VARIABLE,
    find_token,
    is_loopback,
    join_address,
    keepalive,
)
from vecenv.hosts.remote.grpc.schema import SCHEMA, SERVICE
from vecenv.servers.service.health import HEALTH_SCHEMA, HEALTH_SERVICE, MOST_WATCHES, Health
from vecenv.servers.service.metrics import Metrics
from vecenv.servers.service.policy import Limits, Policy, Refusal
from vecenv.servers.service.reflection import reflection_handlers
from vecenv.servers.service.session import LONGEST_CLOSE_S, Session
from vecenv.servers.service.totals import GameTotals
from vecenv.supervisor.tree import require_posix

logger = logging.getLogger("vecenv")

_SPARE_THREADS = MOST_WATCHES + 32
_LONGEST_DETAILS = 1500  # a status travels in a header, escaped, and clients take 8 KB of those


@dataclass(frozen=True, kw_only=True)
class Listener:
    """Where the server listens and whom it admits. Making one refuses what would be unsafe.

    Attributes:
        tls: The private key and the certificate chain, as PEM.
        token: Without one, the server makes its own, in a file that only this user can read.
        insecure: Waives the need for TLS and a token.
    """

    host: str = "127.0.0.1"
    port: int = 0
    tls: tuple[bytes, bytes] | None = None
    token: str | None = None
    insecure: bool = False
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = None
    silence_timeout_s: float = 20.0

    def __post_init__(self) -> None:
        if self.token is not None:
            find_token(self.token)  # an empty one is refused
        if self.insecure:
            return
        if not is_loopback(self.host) and (self.tls is None or self.token is None):
            raise ConfigError(
                f"{self.host} is not loopback, so it needs TLS (--tls-cert and --tls-key) and a "
                f"token (--token-file or {TOKEN_VARIABLE}); --insecure waives that"
            )
        if self.metrics_port is not None and not is_loopback(self.metrics_host):
            raise ConfigError(
                f"metrics have neither TLS nor a token, and {self.metrics_host} is not loopback; "
                "--insecure allows that"
            )


class Service(grpc.ServerInterceptor):
    """Listens from when it is made until `stop`."""

    def __init__(self, policy: Policy, limits: Limits, listener: Listener) -> None:
        require_posix()
        for game, kwargs in policy.games.items():
            names.resolve(game, kwargs)  # the operator should hear of a mistake, not a client
        self._policy = policy
        self._limits = limits
        made = None if listener.token or listener.insecure else secrets.token_hex(32)
        token, self._has_made_token = listener.token or made, made is not None
        self._token = token and f"Bearer {token}".encode()
        self._totals_by_game = {game: GameTotals() for game in policy.games}
        self._lock = threading.Lock()
        self._sessions: list[Session] = []
        self._refusals = 0
        self._stopping = threading.Event()
        self._began = time.monotonic()
        threads = limits.max_clients + _SPARE_THREADS
        self._server = grpc.server(
            ThreadPoolExecutor(threads),
            [
                self._handler(),
                Health(SERVICE, self._stopping).handler,
                *reflection_handlers(SCHEMA, HEALTH_SCHEMA),
            ],
            interceptors=[self],
            options=[
                ("grpc.so_reuseport", 0),
                ("grpc.max_receive_message_length", int(limits.max_request_mb * 2**20)),
                ("grpc.http2.min_ping_interval_without_data_ms", 500),
                ("grpc.http2.max_ping_strikes", 0),
                *keepalive(listener.silence_timeout_s),
            ],
            maximum_concurrent_rpcs=threads,
        )
        # gRPC is content with either of localhost's addresses, but a token is for a known one.
        host = "127.0.0.1" if made and listener.host.lower() == "localhost" else listener.host
        port = self._bind(host, listener)
        self.address = join_address(host, port)
        self.metrics: Metrics | None = None
        self._token_file = contextlib.ExitStack()
        try:
            if made is not None:
                file = token_files.published(made, host.strip("[]"), port)
                logger.info("the token is in %s", self._token_file.enter_context(file))
            if listener.metrics_port is not None:
                self.metrics = Metrics(self.status, listener.metrics_host, listener.metrics_port)
        except BaseException:
            self._token_file.close()
            raise
        self._server.start()

    def _handler(self) -> Any:
        # Play takes bytes, so that those which are no message get a refusal that says so.
        return grpc.method_handlers_generic_handler(
            SERVICE,
            {
                "Play": grpc.stream_stream_rpc_method_handler(self._play),
                "Status": grpc.unary_unary_rpc_method_handler(self._status),
            },
        )

    def _bind(self, host: str, listener: Listener) -> int:
        address = join_address(host, listener.port)
        try:
            if listener.tls is None:
                port = self._server.add_insecure_port(address)
            else:
                credentials = grpc.ssl_server_credentials([listener.tls])
                port = self._server.add_secure_port(address, credentials)
        except RuntimeError as error:
            also = "" if listener.tls is None else ", and that the TLS key and certificate match"
            raise ConfigError(f"cannot listen on {address}; check that it is free{also}") from error
        return int(port)

    def intercept_service(self, continuation: Any, details: Any) -> Any:
        """Turns a stranger away before any of its messages is read. Health checks are open."""
        if not self._token or details.method.startswith(f"/{HEALTH_SERVICE}/"):
            return continuation(details)
        shown = dict(details.invocation_metadata).get("authorization", "")
        if hmac.compare_digest(shown.encode(errors="replace"), self._token):
            return continuation(details)
        return grpc.stream_stream_rpc_method_handler(self._turn_away)

    def _turn_away(self, requests: Iterator[bytes], context: Any) -> NoReturn:
        remedy = f"the token is missing or wrong; pass token= or set {TOKEN_VARIABLE}"
        if self._has_made_token:
            remedy += " to the one in the file that the server named when it started"
        self._abort(context, "UNAUTHENTICATED", remedy)

    def _abort(self, context: Any, code: str, message: str) -> NoReturn:
        with self._lock:
            self._refusals += 1
        details = message.encode(errors="replace")[:_LONGEST_DETAILS].decode(errors="ignore")
        context.abort(grpc.StatusCode[code], details)
        raise AssertionError("abort raises")

    def _play(self, requests: Iterator[bytes], context: Any) -> Iterator[bytes]:
        session = Session(context.peer(), self._policy, self._limits, self._totals_by_game)
        try:
            self._admit(session)
            threading.Thread(target=self._attend, args=(session, requests), daemon=True).start()
            if context.add_callback(session.over.set):
                yield from session.responses()
        except Refusal as refusal:
            self._abort(context, refusal.code, str(refusal))
        finally:
            session.over.set()

    def _admit(self, session: Session) -> None:
        with self._lock:
            if self._stopping.is_set():
                raise Refusal("UNAVAILABLE", "the server is shutting down")
            if len(self._sessions) >= (most := self._limits.max_clients):
                raise Refusal(
                    "RESOURCE_EXHAUSTED",
                    f"it has its limit of {most} clients (--max-clients); try again later",
                )
            self._sessions.append(session)

    def _attend(self, session: Session, requests: Iterator[bytes]) -> None:
        """Read a session's requests, then close its games here, so that no refusal waits."""
        try:
            session.read(requests)
            session.over.wait()
            if session.host is not None:
                session.host.close()
                logger.info("%s left, and its games are closed", session.peer)
        finally:
            with self._lock:
                self._sessions.remove(session)
            session.closed.set()
        if session.host is not None:
            session.host = None
            gc.collect()  # a back end has cycles, which a quiet server would keep for long

    def _status(self, request: bytes, context: Any) -> Any:
        return SCHEMA["StatusReply"](json=json.dumps(self.status())).SerializeToString()

    def status(self) -> dict[str, Any]:
        with self._lock:
            sessions = list(self._sessions)
        now = time.monotonic()
        clients = []
        for session in sessions:
            host = session.host
            if host is None:
                continue
            found = [] if session.over.is_set() else host.processes()
            workers = [info for info in found if info.kind == "worker"]
            clients.append(
                {
                    "peer": session.peer,
                    "game": session.game,
                    "envs": session.num_envs,
                    "workers": len(workers),
                    "game_memory_bytes": sum(worker.memory_bytes for worker in workers),
                    "age_s": now - session.began,
                }
            )
        games = {}
        for game, totals in self._totals_by_game.items():
            own: list[Any] = [client for client in clients if client["game"] == game]
            in_use = {key: sum(c[key] for c in own) for key in ("envs", "game_memory_bytes")}
            games[game] = {"clients": len(own), **in_use, **totals.report()}
        return {
            "version": __version__,
            "state": "draining" if self._stopping.is_set() else "serving",
            "uptime_s": now - self._began,
            "memory_bytes": psutil.Process().memory_info().rss,
            "refusals": self._refusals,
            "limits": dataclasses.asdict(self._limits),
            "games": games,
            "clients": clients,
        }

    def stop(self, drain_s: float) -> None:
        """Take nothing new, give commands under way `drain_s` to finish, and close every game."""
        with self._lock:
            self._stopping.set()
            sessions = list(self._sessions)
        for session in sessions:
            session.drain()
        until = time.monotonic() + drain_s
        for session in sessions:
            session.over.wait(max(until - time.monotonic(), 0.0))
        self._token_file.close()  # while the port, and so the name, is still this server's
        self._server.stop(1.0).wait()  # time for the last words to leave
        until = time.monotonic() + 2 * LONGEST_CLOSE_S
        for session in sessions:
            session.closed.wait(max(until - time.monotonic(), 0.0))
        if self.metrics is not None:
            self.metrics.close()
