"""Watches over calls into game code: marks progress, and turns what goes wrong into failures."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import logging
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

import numpy as np

from vecenv.errors import (
    ConfigError,
    Failure,
    FailureCode,
    FailureKind,
    GameFault,
    MissingPackageError,
    Phase,
)
from vecenv.settings import Settings
from vecenv.spec.game import GameSpec
from vecenv.supervisor.env_context import EnvContext, ProcessInfo, Supervised, poller_for
from vecenv.supervisor.forwarded_logs import SEED_TOPICS, notice
from vecenv.supervisor.interrupts import Gate
from vecenv.supervisor.keeper import signal_each
from vecenv.supervisor.usage import has_ended, is_stopped
from vecenv.table.rules import NO_LIMIT
from vecenv.worker.commands import NO_ROWS, Reply
from vecenv.worker.program_ends import sounds_like_a_loss
from vecenv.worker.programs import EXCHANGE_S, LAUNCH_S, LaunchedPrograms

logger = logging.getLogger("vecenv")

# A progress mark is `row * MARK_STRIDE + phase`: one integer, so that one store publishes it.
MARK_STRIDE = 8

# A client can see its socket break a moment before the process is reported dead.
_DEATH_NOTICE_S = 0.2

_START, _RESET, _STEP, _CALL = map(int, (Phase.START, Phase.RESET, Phase.STEP, Phase.CALL))


def read_mark(mark: int) -> tuple[int, Phase]:
    row, phase = divmod(mark, MARK_STRIDE)
    return row, Phase(phase)


def missed_deadline(settings: Settings, phase: Phase) -> str:
    setting = "reset" if phase is Phase.CALL else phase.name.lower()
    limit_s = settings.timeout_s(phase)
    return f"missed the {phase.name.lower()} deadline ({setting}_timeout_s={limit_s:g})"


def _code_of(error: Exception) -> FailureCode:
    if isinstance(error, ConfigError):
        return error.code
    if isinstance(error, MissingPackageError):
        return FailureCode.UNUSABLE
    if isinstance(error, AttributeError):
        return FailureCode.NO_ATTRIBUTE
    # Python has no other sign of this.
    if isinstance(error, TypeError) and re.search(r" missing \d+ required ", str(error)):
        return FailureCode.MISSING_ARGUMENT
    return FailureCode.RAISED


def _may_pass(error: BaseException) -> bool:
    """Whether a restart could cure it. vecenv's probing may have met a game's own exception."""
    if isinstance(error, ConfigError) and error.code is FailureCode.PROBE:
        return error.__cause__ is not None and _may_pass(error.__cause__)
    return not isinstance(error, (ConfigError, MissingPackageError))


def _is_stopped(processes: Supervised) -> bool:
    return all(info.state == "stopped" for info in processes.describe())


class GameMonitor:
    """One stepper's watch over its games.

    Args:
        mark: Two int64s. The first is the progress mark, which a watchdog in another process may
            read. It copies that to the second before it kills the programs of an overdue game.

    Attributes:
        reply: The one to the command under way, which takes the failures and the notices.
        supervised: The processes that each row's game has started through the supervisor.
        programs: Those that the games have launched without it.
    """

    def __init__(
        self,
        settings: Settings,
        rows: range,
        mark: memoryview,
        on_change: Callable[[], None] | None,
    ) -> None:
        self.marks, self._mark = np.asarray(mark), mark
        self.reply = Reply(NO_ROWS)
        self._notified: set[str] = set()
        self.supervised: dict[int, list[Supervised]] = {}
        self.settings = settings
        self._on_change = on_change or (lambda: None)
        self.programs = LaunchedPrograms(
            rows, not settings.in_process, settings.standby > 0, self._in_call, self._on_change
        )
        self._entered_at = 0.0
        self._registering = threading.Lock()
        self._watching = threading.Lock()
        self._watched: dict[Supervised, Sequence[int] | None] = {}
        self._news: Callable[[int], object] | None = None

    def mark(self, row: int, phase: int) -> None:
        self._mark[0] = row * MARK_STRIDE + phase

    def enter(self, row: int, phase: int) -> None:
        """As `mark`, for a call that may ask how much time it has left. `leave` follows it."""
        self._mark[0] = row * MARK_STRIDE + phase
        if phase == _START or (phase == _RESET and row in self.programs.likely):
            self.programs.expect(row, Phase(phase))
            self._entered_at = monotonic() - EXCHANGE_S  # so that it never counts as quick
        else:
            self._entered_at = monotonic()

    def leave(self, row: int, phase: int) -> None:
        """The game has returned. Raises `GameFault` if it has lost a process all the same."""
        took_s = monotonic() - self._entered_at
        if took_s >= (EXCHANGE_S if phase == _STEP else LAUNCH_S) or row in self.programs.alerts:
            self.returned(row, phase, took_s)
        if self.supervised and phase != _CALL:
            self.check_processes(row)

    def returned(self, row: int, phase: int, took_s: float) -> None:
        """The part of `leave` that a quick call can do without."""
        if self._mark[1] and self._overdue(row):
            raise GameFault("it went on without them")
        self.programs.returned(row, phase, took_s)

    def _in_call(self) -> int | None:
        row, phase = read_mark(self._mark[0])
        return None if phase in (Phase.IDLE, Phase.CLOSE) else row

    def _overdue(self, row: int) -> str | None:
        """The cause, if the row's programs have been killed for that."""
        overdue, phase = read_mark(self._mark[1])
        if overdue != row or phase is Phase.IDLE:
            return None
        return f"the game {missed_deadline(self.settings, phase)}, so its programs were killed"

    def time_limit(self, spec: GameSpec) -> int:
        """The length at which the rules cut an episode of this game."""
        own = None if spec.truncates_itself else spec.max_episode_steps
        return int(min(own or NO_LIMIT, self.settings.max_episode_steps or NO_LIMIT, NO_LIMIT))

    def raised(self, row: int, error: Exception) -> Failure:
        """Record that game code raised: a fault if its process is lost, else an error."""
        phase = read_mark(self._mark[0])[1]
        trace = "".join(traceback.format_exception(error)).rstrip()
        lost = self._explain(row, phase, error)
        if lost is not None:
            cause, _, rest = lost.partition("\n")
            detail = rest if rest and lost == str(error) else f"{rest}\n{trace}".strip()
            failure = Failure(FailureKind.FAULT, phase, f"in {phase.name.lower()}, {cause}", detail)
        else:
            restart = self.settings.on_error == "restart" and phase is not Phase.CALL
            kind = FailureKind.FAULT if restart and _may_pass(error) else FailureKind.ERROR
            headline = "".join(traceback.format_exception_only(error)).strip().partition("\n")[0]
            place = "its constructor" if phase is Phase.START else phase.name.lower()
            code, fact = _code_of(error), ""
            if isinstance(error, (ConfigError, MissingPackageError)):
                fact = str(error).partition("\n")[0]
            is_ours = code in (FailureCode.PROBE, FailureCode.CROWDED)
            cause = fact if is_ours else f"the game raised in {place}: {headline}"
            failure = Failure(kind, phase, cause, trace, code=code, fact=fact)
        if self.settings.in_process:
            failure = dataclasses.replace(failure, exception=error)
        self.reply.failures[row] = failure
        return failure

    def _explain(self, row: int, phase: Phase, error: Exception) -> str | None:
        """The loss that an exception comes of, if any, with its exit status and log."""
        lost = self._lost(row, _DEATH_NOTICE_S)
        launched = self._lost_program(row, phase, error, is_explained=lost is not None)
        if lost is None and isinstance(error, GameFault):
            cause, _, rest = (str(error) or "the game raised GameFault").partition("\n")
            causes = [cause] if not launched or launched.startswith(cause) else [cause, launched]
            lost = "\n".join(filter(None, ["; ".join(causes), rest]))
        lost = lost or launched
        if (overdue := self._overdue(row)) is not None:
            return f"{overdue}\n{lost or ''}"
        fate = None if lost or phase is Phase.CALL else self.programs.missed_by(row)
        if fate is not None and _may_pass(error) and sounds_like_a_loss(error):
            traceback.print_exception(error)
            sys.exit(f"The games of this worker seem to have shared a program, and {fate}.")
        return lost

    def _lost_program(
        self, row: int, phase: Phase, error: Exception, is_explained: bool = False
    ) -> str | None:
        is_question = phase is Phase.CALL and isinstance(error, AttributeError)
        may_wait = _may_pass(error) and not (is_explained or is_question)
        lost = self.programs.failure(row, phase, error, _DEATH_NOTICE_S * may_wait)
        return lost if _may_pass(error) else None

    def _abandon(self, row: int, error: BaseException) -> None:
        if not isinstance(error, Exception) or not self._lost_program(row, Phase.START, error):
            self.programs.excuse(row)

    def check_closely(self, row: int) -> None:
        """As `check_processes`, also for a suspended one, or a death that is yet to be reported."""
        pids = self._supervised_pids(row)
        self.check_processes(row, _DEATH_NOTICE_S * any(map(has_ended, pids)))
        if stopped := list(filter(is_stopped, pids)):
            raise GameFault(f"its process {stopped[0]} was suspended, by a signal or a debugger")
        if (lost := self.programs.silent_failure(row)) is not None:
            raise GameFault(lost)

    def _supervised_pids(self, row: int) -> list[int]:
        infos = [info for each in self.supervised.get(row, ()) for info in each.describe()]
        return [info.pid for info in infos if info.pid is not None]

    def check_processes(self, row: int, wait_s: float = 0.0) -> None:
        """Raise `GameFault` if a process of the row has died, even though its game returned."""
        if (lost := self._lost(row, wait_s)) is not None:
            raise GameFault(lost)

    def check_stepped(self, rows: Sequence[int]) -> None:
        """Record a fault for each of these rows whose process has died. Usually one system call."""
        if (news := self._news) is not None and not news(0):
            return
        for row in rows:
            if row not in self.reply.failures:
                self.enter(row, Phase.STEP)
                try:
                    self.check_processes(row)
                except GameFault as error:
                    self.raised(row, error)

    def refuse(self, row: int, code: FailureCode, fact: str, remedy: str = "") -> None:
        """Record that a game's data cannot be used."""
        if code is FailureCode.SPACE_MISMATCH and self.programs.has_just_lost(row):
            self.raised(row, GameFault(fact))
            return
        phase, cause = read_mark(self._mark[0])[1], f"{fact}. {remedy}" if remedy else fact
        self.reply.failures[row] = Failure(FailureKind.ERROR, phase, cause, code=code, fact=fact)

    def notify(self, row: int, topic: str, text: str) -> None:
        """Warn the user, once for each topic."""
        if topic not in self._notified:
            self.reply.logs.append(notice(self.settings.env_of(row), topic, text))
        if topic not in SEED_TOPICS:  # only the runner knows whether the user chose this one
            self._notified.add(topic)

    def _lost(self, row: int, wait_s: float) -> str | None:
        for processes in self.supervised.get(row, ()):
            if (reason := processes.failure(wait_s)) is not None:
                return reason
        return None

    def close(self, row: int, game: Any) -> None:
        """Close a game, if it was built, and stop the processes that it leaves running."""
        self.programs.excuse(row)
        for pid in self._supervised_pids(row):
            signal_each({pid}, signal.SIGCONT)
        try:
            if game is not None:
                with Gate():
                    game.close()
        except Exception as error:
            fact = f"the game raised in close: {error!r}"
            failure = Failure(FailureKind.ERROR, Phase.CLOSE, fact, code=FailureCode.CLOSE_RAISED)
            logger.warning(
                "env %d: %s", self.settings.env_of(row), fact, extra={"failure": failure}
            )
        finally:
            for processes in self.supervised.pop(row, ()):
                processes.stop()
            if self._overdue(row):
                self._mark[1] = 0
            self.programs.release(row)
            self._on_change()

    def close_programs(self) -> None:
        """After the last game has been closed. A worker's would go with it in any case."""
        killed = self.programs.close()
        for info in killed if self.settings.in_process else ():
            command, code = " ".join(" ".join(info.command).split())[:100], FailureCode.LEFT_RUNNING
            failure = Failure(FailureKind.ERROR, Phase.CLOSE, command, code=code)
            text = "env %d: the game's close left a program running, which has been killed: %s"
            logger.warning(
                text, self.settings.env_of(*info.env_ids), command, extra={"failure": failure}
            )

    def processes(self) -> list[ProcessInfo]:
        supervised = [
            dataclasses.replace(info, env_ids=(row,))
            for row, owned in list(self.supervised.items())
            for processes in owned
            for info in processes.describe()
        ]
        return supervised + self.programs.describe()

    def context(self) -> EnvContext:
        row = read_mark(self._mark[0])[0]
        return EnvContext(
            self.settings.env_of(row),
            functools.partial(self._register, row),
            self._watch,
            self._on_change,
            self._time_left_s,
            functools.partial(self._abandon, row),
            functools.partial(self.notify, row),
            self.settings.state,
            self.settings.first_row + row,
            self.settings.standby > 0,
            self.settings.max_episode_steps,
        )

    def _watch(self, processes: Supervised, descriptors: Sequence[int] | None) -> None:
        with self._watching:
            self._watched[processes] = descriptors
            self._watched = {key: fds for key, fds in self._watched.items() if fds != []}
            failed = None in self._watched.values()
            every = [fd for fds in self._watched.values() for fd in fds or ()]
            self._news = None if failed else poller_for(every)

    def _register(self, row: int, processes: Supervised) -> None:
        # A game that launches anew for each episode would otherwise pile them up.
        with self._registering:
            others = [other for other in self.supervised.get(row, ()) if other is not processes]
            self.supervised[row] = [*itertools.filterfalse(_is_stopped, others), processes]

    def _time_left_s(self) -> float | None:
        phase = read_mark(self._mark[0])[1]
        timeout_s = self.settings.timeout_s(phase) if phase in (Phase.START, Phase.RESET) else None
        return None if timeout_s is None else self._entered_at + timeout_s - monotonic()
