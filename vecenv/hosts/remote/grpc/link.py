"""The runner's end of a stream to `vecenv serve`."""

from __future__ import annotations

import functools
import queue
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import grpc

from vecenv import __version__
from vecenv.errors import ConfigError, ServiceError
from vecenv.hosts.remote.grpc import codec, renumbering
from vecenv.hosts.remote.grpc.channels import Route, Target
from vecenv.hosts.remote.grpc.schema import SCHEMA, SERVICE
from vecenv.hosts.remote.host import Event, Lost, Post, ProcessList, RemoteHost
from vecenv.hosts.remote.protocol import HostRequest, ProtocolError
from vecenv.hosts.remote.shares import Share
from vecenv.settings import Settings

_RETRY_S = 0.2
_WORTH_RETRYING = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED)


class _OtherVersion(Exception):
    """The server is of another release."""


def _release(version: str) -> list[str]:
    """Versions that differ only in their last number work together."""
    return version.split(".")[:2]


class _StreamPlan(NamedTuple):
    targets: Sequence[Target]
    game: str
    kwargs: Mapping[str, Any] | list[Mapping[str, Any]]
    settings: Settings
    connect_timeout_s: float
    silence_timeout_s: float


def grpc_host(
    targets: Sequence[Target],
    shares: Sequence[Share],
    game: str,
    kwargs: Mapping[str, Any] | list[Mapping[str, Any]],
    settings: Settings,
    connect_timeout_s: float,
    silence_timeout_s: float,
) -> RemoteHost:
    plan = _StreamPlan(targets, game, kwargs, settings, connect_timeout_s, silence_timeout_s)
    names = [target.name for target in targets]
    return RemoteHost(shares, functools.partial(GrpcLink, plan), settings.close_timeout_s, names)


class GrpcLink:
    """A thread opens the stream and reads it. Orders wait until the server has said Opened."""

    def __init__(self, plan: _StreamPlan, share: Share, is_replacement: bool, post: Post) -> None:
        heartbeat_s = min(plan.silence_timeout_s / 4, 1.0)
        opening = codec.write_open(plan.game, plan.kwargs, plan.settings, share, heartbeat_s)
        self._opening = opening.SerializeToString()
        self._target, self._first_row = plan.targets[share.place], share.rows.start
        self.name, self.workers = self._target.name, share.workers
        self.silence_timeout_s = plan.connect_timeout_s + plan.silence_timeout_s
        self._plan = plan
        self._is_replacement = is_replacement
        self._post = post
        self._lock = threading.Lock()
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._is_open = False  # the server has said Opened
        self._early: list[bytes] = []
        self._call: Any = None
        self._max_request_bytes: int | None = None
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run, name="vecenv-link", daemon=True)
        self._thread.start()

    def prepare(self, order: HostRequest) -> bytes:
        data = codec.write_order(renumbering.for_stream(order, self._first_row))
        if self._max_request_bytes is not None and len(data) > self._max_request_bytes:
            raise ConfigError(
                f"this {type(order.command).__name__.lower()} takes {len(data)} bytes, and "
                f"{self.name} reads {self._max_request_bytes} at most (--max-request-mb); "
                "send to fewer envs at a time"
            )
        return data

    def send(self, prepared: bytes) -> None:
        with self._lock:
            if self._is_open:
                self._outbox.put(prepared)
            else:
                self._early.append(prepared)

    def expect(self) -> None:
        """Answers come by themselves."""

    def tag(self, rows: list[int], tag: str | None) -> None:
        own = [row - self._first_row for row in rows]
        self.send(SCHEMA["Request"](tag={"env_ids": own, "tag": tag or ""}).SerializeToString())

    def ask_processes(self) -> None:
        self.send(SCHEMA["Request"](census={}).SerializeToString())

    def hang_up(self) -> None:
        self.send(SCHEMA["Request"](close={}).SerializeToString())

    def close(self, timeout_s: float) -> None:
        # The garbage collector may close a runner from any thread, and none can join itself.
        ours = threading.current_thread() is self._thread
        if self._is_open and not ours:
            self._thread.join(timeout_s)
        self._ending.set()
        if self._call is not None:
            self._call.cancel()
        if timeout_s and not ours:
            self._thread.join(1.0)

    def _run(self) -> None:
        until = time.monotonic() + self._plan.connect_timeout_s
        while not self._ending.is_set():
            route = self._target.route()
            with self._target.channel(self._plan.silence_timeout_s, route) as channel:
                try:
                    self._play(channel, route, until)
                    lost = Lost(f"{self.name} ended the stream")
                except grpc.RpcError as error:
                    if self._should_retry(error, route) and time.monotonic() + _RETRY_S < until:
                        self._ending.wait(_RETRY_S)
                        continue
                    lost = self._explain(error)
                except _OtherVersion as error:
                    lost = Lost(str(error), error=ServiceError(str(error)))
                except Exception as error:
                    lost = self._unusable(f"{self.name} cannot be understood: {error}")
                finally:
                    self._outbox.put(None)
            self._post(lost)
            return

    def _play(self, channel: Any, route: Route, until: float) -> None:
        self._outbox = queue.SimpleQueue()  # an earlier attempt may still be reading the last
        outbox = self._outbox
        outbox.put(self._opening)
        play = channel.stream_stream(f"/{SERVICE}/Play")
        self._call = call = play(iter(outbox.get, None), metadata=route.metadata)
        # A peer that accepts the connection and says nothing would otherwise hold us for long.
        timer = threading.Timer(min(max(until - time.monotonic(), 1.0), 86400), call.cancel)
        timer.daemon = True
        timer.start()
        try:
            first = None if self._ending.is_set() else next(call, None)
        finally:
            timer.cancel()
        if first is None or not (response := codec.parse("Response", first)).HasField("opened"):
            raise ProtocolError("it did not begin with Opened")
        if _release(theirs := response.opened.version) != _release(__version__):
            raise _OtherVersion(
                f"{self.name} has vecenv {theirs:.40}, and this is {__version__}; install the same "
                "release on both"
            )
        self._max_request_bytes = response.opened.max_request_bytes
        self.workers = response.opened.workers
        self._post(None)
        self.silence_timeout_s = self._plan.silence_timeout_s
        with self._lock:
            self._is_open = True
            for data in self._early:
                outbox.put(data)
            self._early.clear()
        for data in call:
            self._post(self._read(data))

    def _read(self, data: bytes) -> Event:
        news, first = codec.read_response(data), self._first_row
        if isinstance(news, list):
            return ProcessList([renumbering.process_for_runner(info, first) for info in news])
        return news and renumbering.for_runner(news, first)

    def _should_retry(self, error: Any, route: Route) -> bool:
        """At first only for a server that is yet to listen; later for any that may come back."""
        if not self._is_open and self._target.route() != route:
            return True  # the server came up, and made its token, during the attempt
        if self._is_open or error.code() not in _WORTH_RETRYING:
            return False
        return self._is_replacement or "connection refused" in (error.details() or "").lower()

    def _explain(self, error: Any) -> Lost:
        if error.code() is grpc.StatusCode.CANCELLED and not self._is_open:
            limit = f"connect_timeout_s={self._plan.connect_timeout_s:g}"
            return self._unusable(f"{self.name} did not answer in time ({limit})")
        explained = self._target.explain(error)
        if self._is_open and not isinstance(explained, ConfigError):
            return Lost(f"lost the connection to {self.name}: {error.details()}")
        # No new connection can mend what the first was refused.
        return Lost(str(explained), error=None if self._is_replacement else explained)

    def _unusable(self, cause: str) -> Lost:
        first = not self._is_replacement and not self._is_open
        return Lost(cause, error=ServiceError(cause) if first else None)
