"""The supervisor: the states of a match, and what moves it between them."""

from __future__ import annotations

import enum
import logging
import numbers
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from vecenv.arguments import finite, optional, require_int
from vecenv.errors import ConfigError, GameFault, NotSteppingError, RestartLimitError
from vecenv.supervisor.command import Command, awaited_port, port_names
from vecenv.supervisor.env_context import ProcessInfo, current_context, poller_for
from vecenv.supervisor.logs import DEFAULT_MAX_LOG_BYTES
from vecenv.supervisor.match import LostPort, Match, Settings, TooSoon
from vecenv.supervisor.restart_budget import RestartBudget
from vecenv.supervisor.stalls import Stall
from vecenv.supervisor.tree import require_posix
from vecenv.supervisor.usage import measure
from vecenv.supervisor.waiting import BackgroundCall, Countdown

_log = logging.getLogger("vecenv.supervisor")
_PORT_TRIES = 5
# By the programs of a match, where a guess has proved wrong. A game that is built again has learnt.
_boldest_guesses: dict[tuple[str, ...], Stall] = {}


class State(str, enum.Enum):
    """Where a `Supervisor` is in its life. Each member equals its name in lower case.

    Attributes:
        STOPPED: It has not been started yet, or was stopped on purpose.
        STARTING: It is waiting for its turn to start, or for a command to become ready.
        RUNNING: Every command is running and ready.
        STOPPING: It is ending its processes.
        FAILED: A process ended or a launch failed, and the other processes were killed.
        BACKOFF: It is pausing before the next try.
        FATAL: It has used up `max_restarts` and given up.
    """

    STOPPED = "stopped"
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    FAILED = "failed"
    BACKOFF = "backoff"
    FATAL = "fatal"


class Supervisor:
    """Starts, watches and stops a game's programs. `with` calls `start` and `stop`.

    Its commands form a *match*: they start together, and if one ends, all are ended.

    A supervisor that is built in a game's code under a runner belongs to that env. A failure then
    raises `GameFault`, and the runner restarts the game within its own `max_restarts`. A supervisor
    that is built anywhere else retries by itself.

    Args:
        commands: One `Command` or several. They start in order, each once the earlier ones are
            ready, or sit idle and share a port with a later one, as a host that awaits its guest.
        port_range: The lowest and highest port to use. Every launch picks its ports afresh.
        check_listener: If a process outside the match turns out to listen on a chosen port, launch
            again on other ports.
        start_timeout_s: How long each command has to become ready. `None` waits for ever.
        max_restarts: How many failures in a row are retried, outside a runner.
        stable_after_s: Once a match has run this long, its earlier failures no longer count.
        max_concurrent_starts: How many commands with the same `start_key` may be starting at once,
            counted over all workers and jobs on this machine.
        start_key: The name under which starts are counted. By default it is the program's path.
        queue_timeout_s: How long a command may wait for its turn to start.
        log_dir: The folder in which to keep each process's present and previous log. Without one,
            no log is kept after its process has ended.
        max_log_bytes: A log that reaches this size loses its older half.
        ask_to_quit: A function that asks a running match to end. `stop` calls it with the ports by
            name, on another thread, before it sends any signal.
        stop_timeout_s: How long `stop` waits after asking, and again after SIGTERM.

    Raises:
        ConfigError: An argument cannot be used, or the system is Windows.
    """

    def __init__(
        self,
        commands: Command | Sequence[Command],
        *,
        port_range: tuple[int, int] | range | None = None,
        check_listener: bool = True,
        start_timeout_s: float | None = 120.0,
        max_restarts: int = 3,
        stable_after_s: float = 60.0,
        max_concurrent_starts: int | None = None,
        start_key: str | os.PathLike[str] | None = None,
        queue_timeout_s: float | None = 3600.0,
        log_dir: str | os.PathLike[str] | None = None,
        max_log_bytes: int = DEFAULT_MAX_LOG_BYTES,
        ask_to_quit: Callable[[Mapping[str, int]], object] | None = None,
        stop_timeout_s: float = 2.0,
    ) -> None:
        require_posix()
        match = _checked_commands(commands)
        require_int("max_restarts", max_restarts, 0)
        require_int("max_log_bytes", max_log_bytes)
        optional(require_int, "max_concurrent_starts", max_concurrent_starts)
        optional(finite, "start_timeout_s", start_timeout_s, 0.001)
        optional(finite, "queue_timeout_s", queue_timeout_s, 0)
        finite("stable_after_s", stable_after_s, 0)
        finite("stop_timeout_s", stop_timeout_s, 0)
        if ask_to_quit is not None and not callable(ask_to_quit):
            raise ConfigError(f"ask_to_quit must be a function of the ports, not {ask_to_quit!r}")
        self._context = current_context()
        self._settings = Settings(
            commands=match,
            port_range=_checked_range(port_range, len(port_names(*match))),
            check_listener=check_listener,
            start_timeout_s=start_timeout_s,
            max_concurrent_starts=max_concurrent_starts,
            start_key=None if start_key is None else os.fspath(start_key),
            queue_timeout_s=queue_timeout_s,
            log_dir=None if log_dir is None else os.path.realpath(log_dir),
            max_log_bytes=max_log_bytes,
            env_id=None if self._context is None else self._context.env_id,
        )
        self._budget = RestartBudget(max_restarts)
        self._stable_after_s = stable_after_s
        self._ask_to_quit = ask_to_quit
        self._stop_timeout_s = stop_timeout_s
        self._lock = threading.RLock()
        self._cancel = threading.Event()
        self._owner = os.getpid()
        self._state = State.STOPPED
        self._failure: str | None = None
        self._match: Match | None = None
        self._poll_keepers: Callable[[int], object] | None = None
        self._running_since = 0.0
        self._restarts = 0
        if self._context is not None:
            self._context.register(self)

    def __enter__(self) -> Supervisor:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def state(self) -> State:
        """The present `State`. Reading it notices an ended process, but restarts nothing."""
        self.failure()
        return self._state

    @property
    def restarts(self) -> int:
        """How often the match has been launched again, after a failure or by `restart`."""
        return self._restarts

    @property
    def ports(self) -> dict[str, int]:
        """The latest launch's ports, by placeholder name. Read them again after a restart.

        Before the first `start`, this raises `NotSteppingError`.
        """
        if self._match is None:
            raise NotSteppingError("the game has no ports until it is started; call start() first")
        return dict(self._match.ports)

    @property
    def port(self) -> int:
        """The port for `{port}`, or else for the first placeholder.

        This raises `NotSteppingError` before the first `start`, and `ConfigError` if no command has
        a placeholder.
        """
        ports = self.ports
        if not ports:
            raise ConfigError("the command has no port; put {port} in its argv or env")
        return ports.get("port") or next(iter(ports.values()))

    @property
    def pids(self) -> tuple[int, ...]:
        """The process id of each command that is running."""
        return tuple(info.pid for info in self.describe() if info.pid is not None)

    def tail(self) -> str:
        """The last lines that the latest launch printed, even after it has ended."""
        members = [] if self._match is None else self._match.members
        if len(members) == 1:
            return members[0].tree.tail()
        return "\n".join(f"[{m.command.name}]\n{m.tree.tail()}" for m in members)

    def describe(self) -> list[ProcessInfo]:
        """A record for each command, without CPU and memory figures. Never waits."""
        match, env_id = self._match, self._settings.env_id
        members = [] if match is None else list(match.members)
        ports = {} if match is None else dict(match.ports)
        infos = []
        for index, command in enumerate(self._settings.commands):
            tree = members[index].tree if index < len(members) else None
            live = tree is not None and tree.fileno() >= 0
            infos.append(
                ProcessInfo(
                    kind="game",
                    pid=tree.known_pid if tree and live else None,
                    state=self._state.value,
                    restarts=self._restarts,
                    env_ids=() if env_id is None else (env_id,),
                    command=members[index].argv if tree else tuple(map(str, command.argv)),
                    ports=tuple(ports[name] for name in port_names(command) if name in ports),
                    log_path=tree.log_path if tree and (live or self._settings.log_dir) else None,
                )
            )
        return infos

    def processes(self) -> list[ProcessInfo]:
        """A record for each command, with the CPU time and memory of its tree."""
        self.failure()
        return [measure(info) for info in self.describe()]

    def start(self) -> Supervisor:
        """Launch the match unless it is running, wait until it is ready, and return `self`.

        Raises:
            GameFault: The launch failed, under a runner.
            RestartLimitError: Every try failed, outside a runner.
            MissingPackageError: The program is missing. This is not retried.
            ConfigError: The command cannot be run as it was given. This is not retried either.
        """
        with self._lock:
            if self.state is not State.RUNNING:
                self._owner = os.getpid()
                self._cancel.clear()
                self._budget.refill()
                self._bring_up()
        return self

    def restart(self) -> None:
        """Call `stop` and then `start`. This is no failure, so `max_restarts` does not count it."""
        with self._lock:
            self.stop()
            self._restarts += 1
            self.start()

    def failure(self, wait_s: float = 0.0) -> str | None:
        """Return a report on why the match is down although it should run, or else `None`.

        This restarts nothing. A dying process closes its sockets a moment before its end is
        reported, so pass a `wait_s` of about 0.2 after a connection has broken.
        """
        poll = self._poll_keepers
        if poll is None:
            return self._failure
        try:
            if not wait_s and not poll(0):
                return None
        except RuntimeError:  # another thread is in the same poll object
            pass
        until = time.monotonic() + wait_s
        while (match := self._match) and self._poll_keepers is poll and os.getpid() == self._owner:
            if report := match.death():
                with self._lock:
                    if self._poll_keepers is poll:  # or else it was stopped on purpose meanwhile
                        self._fail(report)
            elif (left_s := until - time.monotonic()) > 0:
                match.wait_for_news(left_s)
            else:
                break
        return self._failure

    def check(self, wait_s: float = 0.0) -> bool:
        """Return `False` if the match has not failed, and otherwise deal with the failure.

        Outside a runner, it restarts the match and returns `True`, to say that clients must connect
        again. `wait_s` is as for `failure`.

        Raises:
            GameFault: The match has failed, under a runner.
            RestartLimitError: The match has failed too often in a row, outside a runner.
        """
        if self.failure(wait_s) is None:
            return False
        with self._lock:
            if self._failure is not None:
                self._back_off(self._failure)
                self._bring_up()
        return True

    def fail(self, reason: str) -> None:
        """Declare the match hung or broken, kill it, and go on as `check` does after a crash.

        `reason` goes into the report.

        Raises:
            NotSteppingError: The match has not been started, or has been stopped.
        """
        with self._lock:
            if self.failure() is None:
                if self._match is None or self._state is not State.RUNNING:
                    raise NotSteppingError(f"{reason}, but the game is not running; call start()")
                self._fail(self._match.report(reason, self._match.members))
            self.check()

    def stop(self) -> None:
        """End every process and its descendants, within a bounded time. It is safe to repeat.

        It tries `ask_to_quit`, then SIGTERM, and then SIGKILL. From another thread, it makes a
        `start` that is under way raise `GameFault`.
        """
        if os.getpid() != self._owner:  # a forked copy must not ask the owner's game to quit
            return
        self._cancel.set()
        with self._lock:
            match, was_running = self._match, self._state is State.RUNNING
            try:
                if match is not None and not match.ended:
                    self._enter(State.STOPPING)
                    self._end_politely(match, ask=was_running and match.death() is None)
            finally:
                if match is not None:
                    match.kill()
                self._enter(State.STOPPED)

    def _end_politely(self, match: Match, *, ask: bool) -> None:
        trees = [member.tree for member in match.members]
        ask_to_quit = self._ask_to_quit
        if ask and ask_to_quit is not None:
            until = time.monotonic() + self._stop_timeout_s
            request = BackgroundCall(lambda: ask_to_quit(dict(match.ports)))
            request.finished(self._stop_timeout_s)
            # A game that obeys often breaks the connection that asked it, so wait all the same.
            for tree in trees:
                tree.wait(until - time.monotonic())
            if request.error is not None and any(tree.poll() is None for tree in trees):
                _log.warning("ask_to_quit raised %r; ending the game by signal", request.error)
        until = time.monotonic() + self._stop_timeout_s
        for tree in trees:
            tree.terminate(self._stop_timeout_s)
        for tree in trees:
            tree.stop(max(0.0, until - time.monotonic()))

    def _enter(self, state: State, failure: str | None = None) -> None:
        """The only place where the state changes."""
        changed = state is not self._state
        self._state, self._failure, self._poll_keepers = state, failure, None
        descriptors = []
        if state is State.RUNNING:
            assert self._match is not None
            descriptors = [member.tree.fileno() for member in self._match.members]
            self._poll_keepers = poller_for(descriptors)
            self._running_since = time.monotonic()
        if self._context is not None:
            self._context.watch(self, descriptors if failure is None else None)
        if changed:
            self._changed()

    def _changed(self) -> None:
        if self._context is not None:
            self._context.changed()

    def _fail(self, report: str) -> None:
        ran_s = time.monotonic() - self._running_since
        if self._state is State.RUNNING and ran_s >= self._stable_after_s:
            self._budget.refill()
        if self._match is not None:
            self._match.kill()
        self._enter(State.FAILED, report)

    def _bring_up(self) -> None:
        while True:
            try:
                self._launch()
                return
            except GameFault as fault:
                if self._cancel.is_set():
                    self.stop()
                    raise
                report = str(fault)
            except BaseException:
                if self._match is not None:
                    self._match.kill()
                self._enter(State.STOPPED)
                raise
            self._fail(report)
            self._back_off(report)

    def _launch(self) -> None:
        left_s = None if self._context is None else self._context.time_left_s()
        if left_s is not None:
            # Failing first gives a report with the log, where the runner would kill the worker.
            left_s = max(0.0, left_s - min(max(left_s / 10, 0.5), left_s / 2, 5.0))
        overall = Countdown(left_s)
        words = tuple(str(word) for command in self._settings.commands for word in command.argv)
        tries_left, earlier = _PORT_TRIES, ""
        while True:
            boldest = _boldest_guesses.get(words, max(Stall))
            match = Match(self._settings, overall, self._cancel, self._changed, boldest)
            self._match = match
            self._enter(State.STARTING)
            if self._context is not None:
                self._context.register(self)  # the env forgets those that are stopped
            try:
                match.launch()
            except LostPort as lost:
                tries_left -= 1
                if not tries_left:
                    raise
                _log.info("%s; trying other ports", str(lost).partition("\n")[0])
                match.kill()
            except TooSoon as early:
                cause = str(early).partition("\n")[0]
                _log.warning("%s; starting the match again, strictly in order", cause)
                _boldest_guesses[words], earlier = Stall(early.stall - 1), str(early)
                match.kill()
            except GameFault as fault:
                if not earlier:
                    raise
                raise GameFault(f"{fault}\nin a launch that did not wait: {earlier}") from None
            else:
                self._enter(State.RUNNING)
                return

    def _back_off(self, report: str) -> None:
        """Return when it is time to try again, or raise if that is not for us to do."""
        if self._context is not None:
            raise GameFault(report)
        pause_s = self._budget.spend()
        if pause_s is None:
            self._enter(State.FATAL, report)
            limit = self._budget.max_restarts
            raise RestartLimitError(f"gave up after {limit} restarts (max_restarts): {report}")
        _log.warning("%s; restarting in %.1f s", report.partition("\n")[0], pause_s)
        self._enter(State.BACKOFF, report)
        if self._cancel.wait(pause_s):
            raise GameFault(f"the game was stopped before it could be restarted: {report}")
        self._restarts += 1


def _checked_commands(commands: Command | Sequence[Command]) -> tuple[Command, ...]:
    match = tuple(commands) if isinstance(commands, Sequence) else (commands,)
    if not match or not all(isinstance(command, Command) for command in match):
        raise ConfigError(f"Supervisor takes a Command([...]) or a list of them, not {commands!r}")
    for index in range(len(match)):
        awaited_port(match, index)
    return match


def _checked_range(port_range: tuple[int, int] | range | None, needed: int) -> range | None:
    if port_range is None:
        return None
    ports = range(0)
    if isinstance(port_range, range):
        ports = port_range
    elif isinstance(port_range, Sequence) and len(port_range) == 2:
        low, high = port_range
        if isinstance(low, numbers.Integral) and isinstance(high, numbers.Integral):
            ports = range(low, high + 1)
    if not ports or not 1 <= ports[0] <= ports[-1] <= 65535:
        raise ConfigError(
            f"port_range must be (lowest, highest), within 1 to 65535, not {port_range!r}"
        )
    if len(ports) < needed:
        raise ConfigError(
            f"the match needs {needed} ports but port_range has {len(ports)}; widen it"
        )
    return ports
