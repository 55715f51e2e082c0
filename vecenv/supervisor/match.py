"""One launch of a match: its ports, its processes, and the wait until they are ready."""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import re
import shlex
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from vecenv.errors import ConfigError, GameFault, MissingPackageError
from vecenv.supervisor.claims import Claim, remove_stale_claims, try_claim
from vecenv.supervisor.command import (
    Command,
    Prints,
    awaited_port,
    fill,
    port_names,
    shared_ports,
)
from vecenv.supervisor.listeners import Sighting, Use, look_at
from vecenv.supervisor.ports import can_bind, default_ports, lease
from vecenv.supervisor.readiness import Readiness
from vecenv.supervisor.stalls import Stall, StallWatch
from vecenv.supervisor.tree import ProcessTree, describe_exit, wait_readable
from vecenv.supervisor.waiting import Countdown

_TRANSIENT_ERRNOS = (errno.EAGAIN, errno.ENOMEM, errno.ENFILE, errno.ETXTBSY)


class LostPort(GameFault):
    """Something that does not heed our leases took a port before the game could."""


class TooSoon(Exception):
    """A command was started on the guess `stall`, and an earlier one was not waiting for it."""

    def __init__(self, report: str, stall: Stall) -> None:
        super().__init__(report)
        self.stall = stall


@dataclass(frozen=True)
class Settings:
    """The options of `Supervisor` that shape a launch, already checked."""

    commands: tuple[Command, ...]
    port_range: Sequence[int] | None
    check_listener: bool
    start_timeout_s: float | None
    max_concurrent_starts: int | None
    start_key: str | None
    queue_timeout_s: float | None
    log_dir: str | None
    max_log_bytes: int
    env_id: int | None


@dataclass(frozen=True)
class Member:
    """One launched command of a match, with the processes that it started."""

    command: Command
    argv: tuple[str, ...]
    tree: ProcessTree
    readiness: Readiness


class Match:
    """Used for one `launch`, and ended with `kill` whether or not that succeeded.

    `boldest` is the boldest guess on which it starts a command before the earlier ones are ready.
    """

    def __init__(
        self,
        settings: Settings,
        overall: Countdown,
        cancel: threading.Event,
        changed: Callable[[], None],
        boldest: Stall,
    ) -> None:
        self.ports: dict[str, int] = {}
        self.members: list[Member] = []
        self.ended = False
        self._settings = settings
        self._overall = overall
        self._cancel = cancel
        self._changed = changed
        self._boldest = boldest
        self._guess = Stall.NONE  # on which the latest command was started
        self._claims: list[Claim] = []
        self._unready_marks: list[str] = []

    def launch(self) -> None:
        """Start the commands in order, each once the earlier ones are ready or wait for it."""
        remove_stale_claims()
        for name in port_names(*self._settings.commands):
            self.ports[name], claim = lease(self._settings.port_range or default_ports())
            self._claims.append(claim)
        for index, command in enumerate(self._settings.commands):
            # One that waits gives up its turn, which the next may need.
            with self._start_slot(command):
                self._spawn(command, awaited_port(self._settings.commands, index))
                self._await_ready(self._settings.commands[index + 1 :])
        for mark in self._unready_marks:
            with contextlib.suppress(OSError):
                os.unlink(mark)

    def kill(self) -> None:
        for member in self.members:
            member.tree.kill()
        for claim in self._claims:
            claim.release()
        self.ended = True

    def wait_for_news(self, timeout_s: float) -> None:
        fds = [member.tree.fileno() for member in self.members]
        wait_readable([fd for fd in fds if fd >= 0], timeout_s)

    def death(self, when: str = "") -> str | None:
        """The report on a process that has ended, if one has."""
        ended = [(m, code) for m in self.members if (code := m.tree.poll()) is not None]
        if not ended:
            return None
        # Its partners often follow the one that crashed, with an ordinary exit.
        ended.sort(key=lambda item: (item[1] >= 0, item[1] == 0))
        cause = "; ".join(f"{m.command.name} {describe_exit(code)}" for m, code in ended)
        return self.report(cause + when, [member for member, _ in ended])

    def report(self, cause: str, members: Sequence[Member]) -> str:
        """A one-line cause, followed by what is needed to look into it."""
        ports = ", ".join(f"{name}={port}" for name, port in self.ports.items())
        lines = [cause, f"ports: {ports or 'none'}"]
        for member in members:
            lines.append(f"command: {shlex.join(member.argv)}")
            if member.command.cwd is not None:
                lines.append(f"folder: {member.command.cwd}")
            if self._settings.log_dir is not None:
                lines.append(f"log: {member.tree.log_path}")
            tail = member.tree.tail()
            lines.append("last output:" if tail else "it printed nothing")
            lines += [f"  {line}" for line in tail.splitlines()]
        return "\n".join(lines)

    @contextlib.contextmanager
    def _start_slot(self, command: Command) -> Iterator[None]:
        settings = self._settings
        if settings.max_concurrent_starts is None:
            yield
            return
        key = settings.start_key or os.path.realpath(
            os.path.join(command.cwd or "", command.argv[0])
        )
        slots = [f"start {slot} {key}" for slot in range(settings.max_concurrent_starts)]
        queue = Countdown(settings.queue_timeout_s)
        while (claim := next(filter(None, map(try_claim, slots)), None)) is None:
            self._check_alive()
            if limit := self._expired(queue, "queue_timeout_s"):
                cause = (
                    f"{command.name} got no turn to start within {limit}: other launches of "
                    f"{key} filled max_concurrent_starts={len(slots)}"
                )
                raise GameFault(
                    f"{self.report(cause, [])}\ncommand: {shlex.join(self._argv(command))}"
                )
            self.wait_for_news(0.05)
        try:
            yield
        finally:
            claim.release()

    def _argv(self, command: Command) -> tuple[str, ...]:
        return tuple(fill(str(word), self.ports) for word in command.argv)

    def _spawn(self, command: Command, port_name: str | None) -> None:
        if command.cwd is not None and not os.path.isdir(command.cwd):
            raise ConfigError(
                f"cannot run {command.name} in {command.cwd}: no such folder; fix cwd"
            )
        env = dict(os.environ)
        for key, value in (command.env or {}).items():
            if value is None:
                env.pop(key, None)
            else:
                env[key] = fill(value, self.ports)
        argv = self._argv(command)
        text = command.ready.text if isinstance(command.ready, Prints) else ""
        tree = ProcessTree.spawn(
            argv,
            cwd=command.cwd,
            env=env,
            log_path=self._log_path(command),
            max_log_bytes=self._settings.max_log_bytes,
            await_text=fill(text, self.ports),
        )
        readiness = Readiness(command, tree, self.ports, port_name, self._settings.check_listener)
        self.members.append(Member(command, argv, tree, readiness))
        self._changed()

    def _log_path(self, command: Command) -> str | None:
        """A file that no running game has. Names are used again, so restarts pile nothing up.

        The log of a launch that never became ready is overwritten, so that failed launches do not
        push out the log of the last game that ran.
        """
        folder, env_id = self._settings.log_dir, self._settings.env_id
        if folder is None:
            return None
        name = re.sub(r"[^\w.-]", "_", command.name) + ("" if env_id is None else f"-env{env_id}")
        for number in itertools.count(1):
            stem = os.path.join(folder, name if number == 1 else f"{name}-{number}")
            if claim := try_claim(f"log {os.path.realpath(stem)}"):
                self._claims.append(claim)
                break
        mark = os.path.join(folder, f".{os.path.basename(stem)}.unready")
        self._unready_marks.append(mark)
        try:
            os.makedirs(folder, exist_ok=True)
            if not os.path.exists(mark):
                with contextlib.suppress(FileNotFoundError):
                    os.replace(f"{stem}.log", f"{stem}.previous.log")
            for path in (mark, f"{stem}.log"):
                open(path, "wb").close()
        except OSError as error:
            raise ConfigError(f"cannot write a log ({error}); choose another log_dir") from error
        return f"{stem}.log"

    def _unready(self) -> list[Member]:
        return [member for member in self.members if member.readiness.lacking is not None]

    def _await_ready(self, later: Sequence[Command]) -> None:
        """Until every member is ready, or those that are not seem to wait for a `later` one."""
        deadline = Countdown(self._settings.start_timeout_s)
        limit_s = min(deadline.limit_s, self._overall.limit_s)
        watch = StallWatch(lambda: _pids(self._unready()), limit_s)
        newest, announced = self.members[-1], False
        pause_s = 0.005
        while True:
            if not announced and newest.tree.known_pid is not None:
                announced = True
                self._changed()
            self._check_alive()
            waiting, seen = self._unready(), self._look()
            for member in waiting:
                member.readiness.update(seen)
            if any(member.readiness.lacking is None for member in waiting):
                self._look()  # a probe may have been answered by a stranger
            if self._guess is Stall.CLIENT:
                self._check_client(waiting[0])
            if not (waiting := self._unready()):
                self._guess = Stall.NONE
                if not announced:
                    self._changed()
                self._check_alive()
                return
            if shared := self._shared(waiting, later):
                is_open = any(port in shared for port, _ in seen.ours | seen.strangers)
                if Stall.NONE < (stall := watch.stall(is_open=is_open)) <= self._boldest:
                    self._guess = stall
                    return
            if limit := self._expired(deadline, "start_timeout_s"):
                causes = (
                    f"{m.command.name} was not ready within {limit}: {m.readiness.lacking}"
                    for m in waiting
                )
                raise GameFault(self.report("; ".join(causes), waiting))
            self.wait_for_news(pause_s)
            pause_s = min(pause_s * 1.25, 0.1)

    def _shared(self, waiting: Sequence[Member], later: Sequence[Command]) -> set[int]:
        return {self.ports[name] for name in shared_ports([m.command for m in waiting], later)}

    def _check_client(self, client: Member) -> None:
        """Raise if the one that was taken for a client turns out to be a slow host."""
        index = self.members.index(client)
        if not (later := self.members[index + 1 :]):
            return
        shared = self._shared([client], [member.command for member in later])
        its_own = look_at(shared, client.tree.members)
        if shared and (its_own.ours or client.readiness.lacking is None):
            theirs = look_at(shared, lambda: _pids(later))
            by_a_runtime = not self._settings.check_listener and theirs.strangers - its_own.ours
            if theirs.sees_ours and not theirs.ours and not by_a_runtime:
                raise TooSoon(f"{client.command.name} was slow, and not waiting", Stall.CLIENT)

    def _expired(self, own: Countdown, option: str) -> str | None:
        if own.expired():
            return f"{own.limit_s:g} s ({option})"
        if self._overall.expired():
            return f"{self._overall.limit_s:.1f} s (what was left of the runner's deadline)"
        return None

    def _look(self) -> Sighting:
        """The sockets on the match's ports. Raises if a stranger has taken one."""
        seen = look_at(self.ports.values(), lambda: _pids(self.members))
        if not self._settings.check_listener:
            return seen
        awaited = {member.readiness.port for member in self._unready()}
        for port, use in seen.strangers:
            # Other UDP ports may be the client's own, on which the game is to answer it.
            matters = use is Use.UDP and port in awaited and (port, Use.LISTENS) not in seen.ours
            if matters or use is Use.LISTENS:
                cause = (
                    f"{self.members[-1].command.name} lost port {port} to a process that it did "
                    "not start (pass check_listener=False if a container runtime listens for it)"
                )
                raise LostPort(self.report(cause, self.members[-1:]))
        return seen

    def _check_alive(self) -> None:
        if self._cancel.is_set():
            raise GameFault("the game was stopped while it was starting")
        report = self.death(
            " before it was ready" if len(self.members) == 1 else " during start-up"
        )
        if report is None:
            return
        first_running = list(itertools.takewhile(lambda m: m.tree.poll() is None, self.members))
        is_early = any(member.readiness.lacking is not None for member in first_running)
        for member in self.members:
            _explain_launch_error(member)
            member.tree.kill()
        # Now that none of ours can hold a port, whoever does is the likely cause.
        taken = any(not can_bind(port, reuse=True) for port in self.ports.values())
        if taken or (self.ports and "address already in use" in report.lower()):
            raise LostPort(report)
        if is_early and self._guess:
            raise TooSoon(report, self._guess)
        raise GameFault(report)


def _pids(members: Sequence[Member]) -> set[int]:
    return {pid for member in members for pid in member.tree.members()}


def _explain_launch_error(member: Member) -> None:
    """Raise if the program cannot be executed, which no retry would change."""
    number, program = member.tree.launch_errno, member.argv[0]
    if number is None or number in _TRANSIENT_ERRNOS:
        return
    path = os.path.abspath(os.path.join(member.command.cwd or "", program))
    if number not in (errno.ENOENT, errno.ENOTDIR):
        raise ConfigError(
            f"cannot run {program}: {os.strerror(number)}; it must be a program for this machine "
            "or a script with a #! line, and be executable (chmod +x)"
        )
    if os.sep not in program:
        hint = f"write ./{program}" if os.path.isfile(path) else "install it, or give its full path"
        raise MissingPackageError(f"cannot find {program} on PATH; {hint}")
    if os.path.exists(path):
        raise MissingPackageError(
            f"cannot run {path}: the interpreter or loader that it names is missing; install that"
        )
    raise MissingPackageError(f"cannot find {path}; install the game, or correct the path")
