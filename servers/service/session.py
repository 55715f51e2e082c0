"""One client's stream: its requests go to a host of its own, whose answers go back."""

from __future__ import annotations

import dataclasses
import logging
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import grpc

from vecenv import __version__
from vecenv.arguments import MOST_ENVS, count_within, is_tag, require_int
from vecenv.errors import ConfigError, FailureKind, VecEnvError
from vecenv.games.registry import names
from vecenv.games.registry.building import GameBuilder
from vecenv.hosts.cpus import usable_cpus
from vecenv.hosts.remote.far_side import FarSide
from vecenv.hosts.remote.grpc import codec
from vecenv.hosts.remote.grpc.schema import SCHEMA
from vecenv.hosts.remote.protocol import HostReply, ProtocolError
from vecenv.servers.service.policy import Limits, Policy, Refusal
from vecenv.servers.service.totals import GameTotals
from vecenv.settings import Settings
from vecenv.spec.family import FAMILIES
from vecenv.spec.groups import Autoreset
from vecenv.supervisor.forwarded_logs import LogRelay
from vecenv.worker.commands import Step

logger = logging.getLogger("vecenv")

OPEN_TIMEOUT_S = 10.0
LONGEST_CLOSE_S = 30.0
# A client chooses these, and the server wakes several times within each.
_SHORTEST_PERIOD_S = 0.05
_TICK_S = 0.25
_HEARTBEAT = SCHEMA["Response"](heartbeat={}).SerializeToString()


class Session:
    """`read` runs in a thread of the session's own, and `responses` in gRPC's.

    Attributes:
        game, num_envs, host: Set once the client has opened.
        over: Set it to have the games closed. `closed` follows.
    """

    def __init__(
        self, peer: str, policy: Policy, limits: Limits, totals_by_game: Mapping[str, GameTotals]
    ) -> None:
        self.peer = peer
        self.game: str | None = None
        self._workers = 0
        self.num_envs = 0
        self.host: FarSide | None = None
        self.began = time.monotonic()
        self.over = threading.Event()
        self.closed = threading.Event()
        self._policy = policy
        self._limits = limits
        self._totals_by_game = totals_by_game
        self._heard = threading.Event()  # the first request has come
        self._settled = threading.Event()  # and has been accepted or refused
        self._refusal: Refusal | None = None
        self._finishing = False  # no more commands are taken; those under way are answered
        self._quitting = False
        self._draining = False
        self._processes_wanted = False
        self._heartbeat_s = 0.0
        self._view_size = 0
        self._is_packed = False
        self._tags: dict[int, str | None] = {}
        self._logs = LogRelay()

    def read(self, requests: Iterator[bytes]) -> None:
        try:
            for data in requests:
                self._heard.set()
                if not self._draining:
                    self._take(codec.parse("Request", data))
                if self._quitting:
                    break
        except Refusal as refusal:
            self._refuse(refusal.code, str(refusal))
        except VecEnvError as error:
            self._refuse("INVALID_ARGUMENT", str(error))
        except Exception as error:
            if not isinstance(error, grpc.RpcError):  # which says that the client is gone
                logger.exception("%s: a request could not be handled", self.peer)
                self._refuse("INTERNAL", f"the request could not be handled: {error!r}")
            self._quitting = True
        self._finishing = True
        self._heard.set()
        self._settled.set()
        if self.host is not None:
            self.host.wake()

    def _refuse(self, code: str, message: str) -> None:
        logger.warning("refused %s: %.300r", self.peer, message)
        self._refusal = Refusal(code, message)

    def drain(self) -> None:
        self._draining = self._finishing = True
        self._heard.set()
        self._settled.set()

    def _take(self, request: Any) -> None:
        kind = request.WhichOneof("kind")
        if self.host is None:
            if kind != "open":
                raise ProtocolError(f"a stream begins with open, not {kind or 'an empty request'}")
            self._open(request.open)
        elif kind == "close":
            self._quitting = True
        elif kind == "census":
            self._processes_wanted = True
            self.host.wake()
        elif kind == "tag":
            tag = request.tag.tag if is_tag(request.tag.tag) else None
            self._tags.update({env: tag for env in request.tag.env_ids if env < self.num_envs})
        else:
            assert self.game is not None
            resets = self._settings.autoreset is Autoreset.SAME_STEP
            order = codec.read_order(request, self.num_envs, resets)
            if isinstance(order.command, Step):
                self.host.submit(order)
            else:
                self.host.submit(order, self._policy.objection(self.game, order.command))

    def _open(self, message: Any) -> None:
        limits, count = self._limits, message.num_envs
        workers = message.workers or min(usable_cpus(), count, limits.max_workers)
        given, settings = codec.read_open(message)
        games = require_int("games_per_env", settings.pop("games_per_env", 1))
        first = count_within("first_env", settings.pop("first_env", 0), MOST_ENVS, least=0)
        counting = ", counting standby games," if games > 1 else ""
        for what, asked, most in (
            ("envs", count, limits.max_envs),
            ("workers", workers, limits.max_workers),
        ):
            if asked > most:
                raise Refusal(
                    "INVALID_ARGUMENT",
                    f"{asked} {what}{counting} are more than the limit of {most} for a client "
                    f"(--max-{what}); ask for fewer",
                )
        if not 0 < workers <= count:
            raise ConfigError(f"{workers} workers cannot share {count} envs; give each one or more")
        if count % games:
            raise ConfigError(f"{count} envs are no multiple of games_per_env={games}")
        levels = codec.read_log_levels(message)
        listed = given if isinstance(given, list) else [given]
        kwargs = [self._policy.game_kwargs(message.game, each) for each in listed]
        try:
            own = {"log_levels": levels, "max_batch_bytes": limits.max_batch_mb * 2**20}
            settings |= {"num_envs": count // games, "standby": games - 1, **own}
            settings |= {"first_env": first, "first_row": first * games}
            self._settings = _bounded(Settings(**settings))
            alone = isinstance(given, list)
            built = [GameBuilder(names.resolve(message.game, each), (), alone) for each in kwargs]
        except (TypeError, ValueError) as error:
            raise ConfigError(str(error)) from error
        if not message.workers and built[0].wants_one_worker:
            workers = 1
        if message.heartbeat_s > 0:
            self._heartbeat_s = max(message.heartbeat_s, _SHORTEST_PERIOD_S)
        self.game, self.num_envs, self._is_packed = message.game, count, message.packed
        self._totals = self._totals_by_game[message.game]
        builders = {env: built[env % len(built)] for env in range(count)}
        self._workers = workers
        self.host = FarSide(self._settings, builders, workers, limits.max_workers)
        logger.info("%s opened %d envs of %s", self.peer, count, self.game)
        self._settled.set()

    def responses(self) -> Iterator[bytes]:
        """Raises `Refusal`."""
        if not self._heard.wait(OPEN_TIMEOUT_S):
            raise Refusal("DEADLINE_EXCEEDED", f"no open came within {OPEN_TIMEOUT_S:g} s")
        self._settled.wait()
        if self.host is not None:
            opened = {
                "version": __version__,
                "max_request_bytes": int(self._limits.max_request_mb * 2**20),
                "max_json_bytes": codec.MAX_JSON_BYTES,
                "workers": self._workers,
            }
            yield SCHEMA["Response"](opened=opened).SerializeToString()
            yield from self._relay(self.host)
        if self._refusal is not None:
            raise self._refusal
        if self._draining:
            raise Refusal("UNAVAILABLE", "the server is shutting down")
        # A client that leaves in good order finds its games gone, and its place free.
        self.over.set()
        self.closed.wait(2 * LONGEST_CLOSE_S)

    def _relay(self, host: FarSide) -> Iterator[bytes]:
        quiet_since = time.monotonic()
        tick_s = min(self._heartbeat_s or _TICK_S, _TICK_S)
        while not (self._refusal or self._quitting or self.over.is_set()):
            if self._finishing and not host.busy and not self._processes_wanted:
                return
            for answer in host.answers(tick_s):
                self._count(answer, host)
                if answer.columns is not None:
                    self._view_size = len(answer.columns.view)
                yield codec.write_answer(answer, self._view_size, self._is_packed)
                quiet_since = time.monotonic()
            if self._processes_wanted:
                self._processes_wanted = False
                yield codec.write_processes(host.processes()).SerializeToString()
            if not host.busy:
                quiet_since = time.monotonic()
            elif 0 < self._heartbeat_s <= time.monotonic() - quiet_since:
                yield _HEARTBEAT
                quiet_since = time.monotonic()

    def _count(self, answer: HostReply, host: FarSide) -> None:
        reply = answer.reply
        if answer.results:
            self._totals.add_step(answer.played, answer.latency_s)
        if reply.is_ordinary() and answer.episodes is None:
            return
        for entry in reply.logs:
            if entry["levelno"] >= logging.WARNING:  # the client chooses the levels
                self._logs.deliver(entry)
        declared = None if host.game is None else host.game.family
        own = FAMILIES.get(declared) if isinstance(declared, str) else declared
        self._totals.add_news(answer, own, self._settings.family in (None, own), self._tags)
        for cause in {f.cause for f in reply.failures.values() if f.kind is FailureKind.FAULT}:
            logger.warning("%s has a fault: %s", self.peer, cause)


def _bounded(settings: Settings) -> Settings:
    """No client may make the server spin, or hold up its stopping."""
    deadlines: dict[str, Any] = {
        name: max(value, _SHORTEST_PERIOD_S)
        for name in ("start_timeout_s", "reset_timeout_s", "step_timeout_s")
        if (value := getattr(settings, name)) is not None
    }
    close_s = min(settings.close_timeout_s, LONGEST_CLOSE_S)
    return dataclasses.replace(settings, close_timeout_s=close_s, **deadlines)
