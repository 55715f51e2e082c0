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
from vecenv.supervisor.command import Command, Listening, Prints, awaited_port, fill, port_names
from vecenv.supervisor.ports import PortOwner, accepts, can_bind, default_ports, lease, listener_on
from vecenv.supervisor.tree import ProcessTree, describe_exit, wait_readable
from vecenv.supervisor.waiting import BackgroundCall, Countdown

# A probe that raises one of these has a bug, which waiting longer would not cure.
_PROBE_BUGS = (AttributeError, ConfigError, ImportError, NameError, TypeError)
_TRANSIENT_ERRNOS = (errno.EAGAIN, errno.ENOMEM, errno.ENFILE, errno.ETXTBSY)


class LostPort(GameFault):
    """Something that does not heed our leases took a port before the game could."""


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


class Match:
    """Used for one `launch`, and ended with `kill` whether or not that succeeded."""

    def __init__(
        self,
        settings: Settings,
        overall: Countdown,
        cancel: threading.Event,
        changed: Callable[[], None],
    ) -> None:
        self.ports: dict[str, int] = {}
        self.members: list[Member] = []
        self.ended = False
        self._settings = settings
        self._overall = overall
        self._cancel = cancel
        self._changed = changed
        self._claims: list[Claim] = []
        self._unready_marks: list[str] = []

    def launch(self) -> None:
        """Start the commands in order, each once the one before it is ready."""
        remove_stale_claims()
        for name in port_names(*self._settings.commands):
            self.ports[name], claim = lease(self._settings.port_range or default_ports())
            self._claims.append(claim)
        for index, command in enumerate(self._settings.commands):
            with self._start_slot(command):
                member = self._spawn(command)
                self._await_ready(member, awaited_port(self._settings.commands, index))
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

    def _spawn(self, command: Command) -> Member:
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
        member = Member(command, argv, tree)
        self.members.append(member)
        self._changed()
        return member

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

    def _await_ready(self, member: Member, port_name: str | None) -> None:
        deadline = Countdown(self._settings.start_timeout_s)
        probe = _Probe(member.command.ready, self.ports) if callable(member.command.ready) else None
        running = False
        pause_s = 0.005
        while True:
            if not running and member.tree.known_pid is not None:
                running = member.tree.launch_errno is None
                self._changed()
            self._check_alive()
            if running:
                lacking = self._lacking(member, port_name, probe)
                if lacking is None:
                    self._check_alive()
                    return
            else:
                lacking = "it had not begun to run"
            if limit := self._expired(deadline, "start_timeout_s"):
                cause = f"{member.command.name} was not ready within {limit}: {lacking}"
                raise GameFault(self.report(cause, [member]))
            self.wait_for_news(pause_s)
            pause_s = min(pause_s * 1.25, 0.1)

    def _expired(self, own: Countdown, option: str) -> str | None:
        if own.expired():
            return f"{own.limit_s:g} s ({option})"
        if self._overall.expired():
            return f"{self._overall.limit_s:.1f} s (what was left of the runner's deadline)"
        return None

    def _lacking(self, member: Member, port_name: str | None, probe: _Probe | None) -> str | None:
        """What is still to happen before the command is ready; `None` if nothing is."""
        ready = member.command.ready
        if isinstance(ready, Prints) and not member.tree.saw_text:
            return f"it had not printed {fill(ready.text, self.ports)!r}"
        if probe is not None and not probe.passed():
            self._listeners(member)  # it may be failing because it talks to a stranger
            return probe.lacking
        listeners = self._listeners(member)
        if isinstance(ready, Listening) and port_name is not None:
            port = self.ports[port_name]
            if self._settings.check_listener:
                up = listeners[port] is PortOwner.OURS and (not ready.connect or accepts(port))
            elif ready.connect:
                up = accepts(port)
            else:
                up = listener_on(port, set) is not PortOwner.NOBODY
            if not up:
                return f"it was not listening on port {port}"
        return None

    def _listeners(self, member: Member) -> dict[int, PortOwner]:
        if not self._settings.check_listener:
            return {}
        listeners = {port: listener_on(port, self._pids) for port in self.ports.values()}
        for port, listener in listeners.items():
            if listener is PortOwner.STRANGER:
                cause = (
                    f"{member.command.name} lost port {port} to a process that it did not start "
                    "(pass check_listener=False if a container runtime listens for it)"
                )
                raise LostPort(self.report(cause, [member]))
        return listeners

    def _pids(self) -> set[int]:
        return {pid for member in self.members for pid in member.tree.members()}

    def _check_alive(self) -> None:
        if self._cancel.is_set():
            raise GameFault("the game was stopped while it was starting")
        report = self.death(
            " before it was ready" if len(self.members) == 1 else " during start-up"
        )
        if report is None:
            return
        for member in self.members:
            _explain_launch_error(member)
            member.tree.kill()
        # Now that none of ours can hold a port, whoever does is the likely cause.
        taken = any(not can_bind(port, reuse=True) for port in self.ports.values())
        if taken or (self.ports and "address already in use" in report.lower()):
            raise LostPort(report)
        raise GameFault(report)


class _Probe:
    """The user's readiness check, asked one call at a time and never waited on for long."""

    def __init__(self, function: Callable[[dict[str, int]], object], ports: dict[str, int]) -> None:
        self.lacking = "its probe had not returned"
        self._ask = lambda: bool(function(dict(ports)))
        self._call: BackgroundCall | None = None

    def passed(self) -> bool:
        call = self._call = self._call or BackgroundCall(self._ask)
        if not call.finished(0.05):
            return False
        self._call = None
        if isinstance(call.error, _PROBE_BUGS):
            raise call.error
        if call.error is None:
            self.lacking = "its probe kept saying no"
        else:
            text = " ".join(str(call.error).split())
            self.lacking = f"its probe raised {type(call.error).__name__}: {text}"
        return bool(call.result)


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
