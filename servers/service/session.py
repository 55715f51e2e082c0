"""One client's stream: its requests go to a host of its own, whose answers go back."""

from __future__ import annotations

import dataclasses
import itertools
import logging
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import grpc

from vecenv import __version__
from vecenv.arguments import is_tag
from vecenv.errors import ConfigError, FailureKind, VecEnvError
from vecenv.factory import checked_config
from vecenv.games.registry import names
from vecenv.games.registry.building import GameBuilder
from vecenv.hosts.cpus import usable_cpus
from vecenv.hosts.remote.grpc import codec
from vecenv.hosts.remote.grpc.schema import SCHEMA
from vecenv.hosts.remote.host import RemoteHost
from vecenv.hosts.remote.protocol import HostReply, ProtocolError
from vecenv.servers.service.policy import Limits, Policy, Refusal
from vecenv.servers.service.totals import GameTotals
from vecenv.spec.family import FAMILIES
from vecenv.spec.groups import Autoreset
from vecenv.worker.logs import LogRelay
from vecenv.worker.messages import Call, Command, Start, Step, StepperConfig
from vecenv.worker.own_requests import TAG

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
        self.num_envs = 0
        self.host: RemoteHost | None = None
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
        self._due_for_reset: set[int] = set()  # their next step plays nothing and is not counted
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
        else:
            assert self.game is not None
            order = codec.read_order(request, self.num_envs)
            if isinstance(order.command, Step):
                self.host.submit(order)
            else:
                self._note_tags(order.command)
                self.host.submit(order, self._policy.objection(self.game, order.command))

    def _note_tags(self, command: Command) -> None:
        given: dict[int, Any] = {}
        if isinstance(command, Start):
            pairs = zip(command.env_ids, command.attributes, strict=True)
            given = {env: attributes[TAG] for env, attributes in pairs if TAG in attributes}
        elif isinstance(command, Call):
            given = {
                e: r.args[0] for e, r in zip(*command, strict=True) if r.name == TAG and r.args
            }
        self._tags.update({env: tag if is_tag(tag) else None for env, tag in given.items()})

    def _open(self, message: Any) -> None:
        limits, count = self._limits, message.num_envs
        workers = message.workers or min(usable_cpus(), count, limits.max_workers)
        given, settings = codec.read_open(message)
        counting = ", counting standby games," if "games_per_env" in settings else ""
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
        levels = codec.read_log_levels(message)
        kwargs = [self._policy.game_kwargs(message.game, each) for each in given]
        try:
            self._config = config = _bounded(checked_config(count, settings, levels))
            alone = len(kwargs) > 1
            built = [GameBuilder(names.resolve(message.game, each), (), alone) for each in kwargs]
        except (TypeError, ValueError) as error:
            raise ConfigError(str(error)) from error
        if not message.workers and built[0].wants_one_worker:
            workers = 1
        if message.heartbeat_s > 0:
            self._heartbeat_s = max(message.heartbeat_s, _SHORTEST_PERIOD_S)
        self.game, self.num_envs = message.game, count
        self._totals = self._totals_by_game[message.game]
        builders = {env: built[env % len(built)] for env in range(count)}
        config = dataclasses.replace(config, max_batch_bytes=limits.max_batch_mb * 2**20)
        self.host = RemoteHost(config, builders, workers, limits.max_workers)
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

    def _relay(self, host: RemoteHost) -> Iterator[bytes]:
        quiet_since = time.monotonic()
        tick_s = min(self._heartbeat_s or _TICK_S, _TICK_S)
        while not (self._refusal or self._quitting or self.over.is_set()):
            if self._finishing and not host.busy and not self._processes_wanted:
                return
            for answer in host.answers(tick_s):
                self._count(answer, host)
                yield codec.write_answer(answer)
                quiet_since = time.monotonic()
            if self._processes_wanted:
                self._processes_wanted = False
                yield codec.write_processes(host.processes()).SerializeToString()
            if not host.busy:
                quiet_since = time.monotonic()
            elif 0 < self._heartbeat_s <= time.monotonic() - quiet_since:
                yield _HEARTBEAT
                quiet_since = time.monotonic()

    def _count(self, answer: HostReply, host: RemoteHost) -> None:
        reply, played = answer.reply, len(answer.shown)
        if self._due_for_reset:
            played -= len(self._due_for_reset.intersection(answer.shown))
            self._due_for_reset.difference_update(answer.shown)
        if answer.results:
            self._totals.add_step(played, answer.latency_s)
        if reply.is_ordinary():
            return
        for entry in itertools.chain(*reply.logs.values()):
            if entry["levelno"] >= logging.WARNING:  # the client chooses the levels
                self._logs.deliver(entry)
        if self._config.autoreset is Autoreset.NEXT_STEP:
            self._due_for_reset.update(reply.episodes)
        declared = None if host.game is None else host.game.family
        own = FAMILIES.get(declared) if isinstance(declared, str) else declared
        self._totals.add_news(reply, own, self._config.family in (None, own), self._tags)
        for cause in {f.cause for f in reply.failures.values() if f.kind is FailureKind.FAULT}:
            logger.warning("%s has a fault: %s", self.peer, cause)


def _bounded(config: StepperConfig) -> StepperConfig:
    """No client may make the server spin, or hold up its stopping."""
    deadlines: dict[str, Any] = {
        name: max(value, _SHORTEST_PERIOD_S)
        for name in ("start_timeout_s", "reset_timeout_s", "step_timeout_s")
        if (value := getattr(config, name)) is not None
    }
    close_s = min(config.close_timeout_s, LONGEST_CLOSE_S)
    return dataclasses.replace(config, close_timeout_s=close_s, **deadlines)
