"""Gives each env the programs that its game launches by itself, and says when one has let it down.

A program belongs to the game that was being called when it appeared. Its end means nothing by
itself, since games end and replace their programs, and run tools. It may explain an exception.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import shlex
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from vecenv.errors import Phase
from vecenv.supervisor.births import Birth, births
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.supervisor.interrupts import process_id
from vecenv.supervisor.lookout import Lookout
from vecenv.supervisor.warden import Warden
from vecenv.worker.program_ends import is_done_with, losses, silent_losses

if TYPE_CHECKING:
    from vecenv.supervisor.program import Kind, Program

# No process can be launched in less time than the first, nor spoken to in less than the second.
LAUNCH_S, EXCHANGE_S = 70e-6, 200e-6
# Looks that nothing has called for are spaced to take this share of the time.
_LOOK_SHARE = 0.002
_LEAST_PAUSE_S = 0.01
_KILL_WAIT_S = 1.0
# For the tools that a standby's reset has started, or has told to end, to do so.
_SETTLE_S = 0.03


@dataclasses.dataclass
class _Owner:
    """What is known of one row, which outlasts its games.

    Attributes:
        leftovers: What its closed games have left running. That may serve all games, as a virtual
            display does, so it lasts until a later game launches its like.
        kinds: All that its present game has launched.
        missed: The fates of lost programs that this game has not launched, and may be using.
        habits: Executables that its games seem to end or suspend by themselves, as standbys.
    """

    programs: list[Program] = dataclasses.field(default_factory=list)
    leftovers: list[Program] = dataclasses.field(default_factory=list)
    kinds: set[Kind] = dataclasses.field(default_factory=set)
    missed: dict[Kind, str] = dataclasses.field(default_factory=dict)
    habits: set[str] = dataclasses.field(default_factory=set)
    shown: list[ProcessInfo] = dataclasses.field(default_factory=list)


class LaunchedPrograms:
    """Those of one stepper's `rows`. `in_call` gives the row whose game is being called, if any.

    Attributes:
        likely: The rows whose next reset may well launch a program.
        alerts: The rows of which even the quickest call must be reported to `returned`.
        next_look: From when on `before_command` has something to do.
        has_news: Whether `after_command` has.
        lookout: Looks on during calls, in case a program hangs or dies in the one that launches it.
    """

    def __init__(
        self,
        rows: range,
        is_worker: bool,
        may_be_standby: bool,
        in_call: Callable[[], int | None],
        on_change: Callable[[], None],
    ) -> None:
        self.likely: set[int] = set()
        self.alerts: set[int] = set()
        self.next_look, self.has_news = math.inf, False
        self.lookout = Lookout(self._look_on)
        self.owners: dict[int, _Owner] = {}  # only rows that have ever had any
        self._rows, self._may_be_standby = rows, may_be_standby
        self._in_call, self._on_change = in_call, on_change
        self._births, self._fork_servers = births(is_worker), set[int]()
        self._warden = None if is_worker else Warden()
        self._pid = process_id() if sys.platform != "win32" else 0  # a fork's copy does nothing
        self._lock = threading.RLock()
        self._expected: int | None = None
        self._has_changed = False
        self._next_poll, self._look_s = 0.0, 50e-6
        self.skip = self._births.skip

    # Around commands and calls.

    def before_command(self) -> None:
        if process_id() != self._pid:
            return
        if not self.lookout.is_up:
            self.lookout.start()
        self.has_news = self.has_news or not self.owners
        if (began := time.monotonic()) >= self._next_poll:
            for row, owner in list(self.owners.items()):
                if any(not each.is_outlived and each.has_ended() for each in owner.programs):
                    self.alerts.add(row)
            pause_s = max((time.monotonic() - began) / _LOOK_SHARE, _LEAST_PAUSE_S)
            self._next_poll = began + min(pause_s, 1.0)
        self.next_look = min(self._next_poll, began + 0.5) if self.owners else 0.0

    def after_command(self, has_stepped: bool) -> None:
        """A game without programs is watched until it has played a step."""
        if self._expected is not None:  # the call was interrupted
            self._end_call(self._expected)
        self._publish()
        self.has_news = False
        if not self.owners:
            self.lookout.stop()
            self.next_look = math.inf if has_stepped else 0.0

    def expect(self, row: int, phase: Phase) -> None:
        """The coming call builds a game, or is a `likely` reset."""
        if process_id() != self._pid:
            return
        if phase is Phase.START:
            self.likely.add(row)
        self._births.expect(phase)
        self._expected, self.lookout.is_keen, self.has_news = row, True, True
        if not self.lookout.is_up:
            self.lookout.start()

    def _look_on(self) -> None:
        with self._lock:
            row = self._in_call()
            if row is not None and self._births.has_more(at_once=self.lookout.is_keen):
                found = self._births.so_far(self._fork_servers)
                if self._in_call() == row:
                    self._adopt(row, found)
            self._publish()

    def returned(self, row: int, phase: int, took_s: float) -> None:
        """A call into the row's game has ended well."""
        is_due = self._expected is not None or row in self.alerts
        if not (is_due or self._births.may_have_any(took_s * _LOOK_SHARE > self._look_s)):
            self._births.end()
            return
        began = time.thread_time()
        if (owner := self._end_call(row)) is None:
            if phase == Phase.RESET:
                self.likely.discard(row)
            return
        if self._may_be_standby and owner.programs and phase in (Phase.START, Phase.RESET):
            owner.habits.update(each.kind[0] for each in owner.programs if each.is_suspended())
            time.sleep(_SETTLE_S)
            for program in [each for each in owner.programs if each.is_new]:
                program.read_command()
        with self._lock:
            has_launched = any(program.is_new for program in owner.programs)
            self._take_stock(owner, phase)
            self._show(row)
        if phase == Phase.RESET:
            (self.likely.add if has_launched else self.likely.discard)(row)
        if not has_launched:
            self._look_s = time.thread_time() - began

    def _take_stock(self, owner: _Owner, phase: int) -> None:
        ended = {program for program in owner.programs if program.has_ended()}
        launched = {each.kind for each in owner.programs if each.is_new and each not in ended}
        done = {program for program in ended if is_done_with(program, phase, launched)}
        owner.programs = [program for program in owner.programs if program not in done]
        for program in owner.programs:
            program.is_new = False
            if program in ended:
                program.is_outlived |= phase != Phase.CALL
            elif phase == Phase.STEP:
                program.has_served = True
            elif phase != Phase.CALL:
                program.is_paused |= program.is_suspended()
        owner.kinds |= launched
        for kind in list(owner.missed) if phase == Phase.STEP else launched:
            owner.missed.pop(kind, None)
        self._end_leftovers(owner, lambda program: program.kind in launched)

    def _end_call(self, row: int) -> _Owner | None:
        if process_id() != self._pid:
            return None
        with self._lock:
            self._expected, self.lookout.is_keen = None, False
            if self._births.may_have_any(True) or row in self.owners:
                self._adopt(row, self._births.so_far(self._fork_servers))
            self._births.end()
        return self.owners.get(row)

    def _adopt(self, row: int, found: list[Birth]) -> None:
        """Give the row these, and whatever its programs have launched in turn."""
        if not found and row not in self.owners:
            return
        owner = self.owners.get(row) or _Owner()
        known = {program.pid for program in owner.programs + owner.leftovers}
        programs = [*owner.programs, *_programs(found, known)]
        for program in programs:  # which grows
            if program.is_new:
                program.read_command()
            if program.is_fork_server:
                self._fork_servers.add(program.pid)
                programs += _programs(self._births.so_far([program.pid]), known)
            elif not (program.is_helper or program.has_ended()):
                below = [Birth(pid, True) for pid in self._births.children(program.pid)]
                programs += _programs(below, known, are_descendants=True)
        owner.programs = [program for program in programs if not program.is_helper]
        if owner.programs and row not in self.owners:
            self.owners[row], self.next_look = owner, 0.0
        if row in self.owners:
            self._show(row)

    # When something has gone wrong.

    def failure(self, row: int, phase: Phase, error: Exception, wait_s: float) -> str | None:
        """A report on the programs whose loss explains `error`, if any does within `wait_s`."""
        if (owner := self._end_call(row)) is None:
            return None
        until = time.monotonic() + wait_s
        while not (lost := losses(owner.programs, phase, error)) and time.monotonic() < until:
            if all(program.has_ended() for program in owner.programs):
                break
            time.sleep(0.005)
        with self._lock:
            self._note_missed(row, {p.kind: fate for p, fate in lost.items() if not p.is_new})
            for program in owner.programs:
                program.is_new = False
            self._show(row)
        return _report(lost)

    def silent_failure(self, row: int) -> str | None:
        """The same for a game that has not raised."""
        if (owner := self.owners.get(row)) is None or process_id() != self._pid:
            return None
        return _report(silent_losses(owner.programs, owner.habits))

    def has_just_lost(self, row: int) -> bool:
        """Whether a program that it has played with has been killed or has crashed."""
        programs = self.owners[row].programs if row in self.owners else []
        return any(each.has_served and each.has_ended() and each.code() for each in programs)

    def _note_missed(self, loser: int, fates: dict[Kind, str]) -> None:
        for row in self._rows if fates and self._warden is None else ():
            owner = self.owners.setdefault(row, _Owner())
            kinds = fates.keys() if row == loser else fates.keys() - owner.kinds
            owner.missed.update({kind: fates[kind] for kind in kinds})
            if kinds:
                self.alerts.add(row)

    def missed_by(self, row: int) -> str | None:
        """The fate of a lost program that the row's game has not launched, and may have used."""
        return next(iter(self.owners[row].missed.values()), None) if row in self.owners else None

    # When games are closed.

    def excuse(self, row: int) -> None:
        """The row's game is about to be closed, which a suspended program would hold up."""
        owner = self._end_call(row) if self._expected == row else self.owners.get(row)
        if owner is not None and process_id() == self._pid:
            with self._lock:
                owner.leftovers, owner.programs = owner.leftovers + owner.programs, []
                owner.kinds.clear()
            for program in owner.leftovers:
                program.resume()

    def release(self, row: int) -> None:
        """The row's game has been closed."""
        if row in self.owners and process_id() == self._pid:
            with self._lock:
                self._end_leftovers(self.owners[row], lambda program: False)
                self._show(row)

    def close(self) -> list[ProcessInfo]:
        """After the last game has been closed. Gives what was left running, and has been killed.

        In a trainer's process, that is only what no code holds on to. The rest may serve the
        trainer or another runner, and the warden ends it with the trainer.
        """
        if process_id() != self._pid:
            return []
        self.lookout.stop()
        self._births.close()
        left = self.describe()
        if left:
            from vecenv.supervisor.program import forgotten_pids

            doomed = forgotten_pids() if self._warden else {info.pid for info in left}
            for row, owner in self.owners.items():
                self._end_leftovers(owner, lambda program: program.pid in doomed)
                self._show(row)
        self._publish()
        spared = self.describe()
        if self._warden is not None:
            self._warden.dismiss(at_once=not spared)
        return [info for info in left if info not in spared]

    def _end_leftovers(self, owner: _Owner, is_doomed: Callable[[Program], bool]) -> None:
        doomed, until = list(filter(is_doomed, owner.leftovers)), time.monotonic() + _KILL_WAIT_S
        for program in doomed:
            program.kill()
        while not all(program.has_ended() for program in doomed) and time.monotonic() < until:
            time.sleep(0.002)
        for program in [program for program in owner.leftovers if program.has_ended()]:
            program.reap()
            owner.leftovers.remove(program)

    # What others are told.

    def _show(self, row: int) -> None:
        owner = self.owners[row]
        shown = [
            ProcessInfo("game", program.pid, "running", env_ids=(row,), command=program.command)
            for program in owner.programs + owner.leftovers
            if not program.has_ended()
        ]
        if shown != owner.shown:
            owner.shown, self._has_changed, self.has_news = shown, True, True
        is_untried = any(not (each.has_served or each.is_outlived) for each in owner.programs)
        (self.alerts.add if is_untried or owner.missed else self.alerts.discard)(row)

    def _publish(self) -> None:
        """Not at every change, which would cost each env as much as there are envs."""
        if not self._has_changed or process_id() != self._pid:
            return
        with self._lock:
            self._has_changed = False
            self._on_change()
            if self._warden is not None:
                with contextlib.suppress(OSError):  # no process can be had, or it was killed
                    self._warden.look_after([info.pid for info in self.describe() if info.pid])

    def describe(self) -> list[ProcessInfo]:
        return [info for owner in list(self.owners.values()) for info in owner.shown]


def _programs(
    found: list[Birth], known: set[int], are_descendants: bool = False
) -> Iterator[Program]:
    for pid, by_caller in [birth for birth in found if birth.pid not in known]:
        import psutil

        from vecenv.supervisor.program import Program

        known.add(pid)
        with contextlib.suppress(psutil.Error):
            yield Program(pid, by_caller, are_descendants)


def _report(lost: dict[Program, str]) -> str | None:
    commands = [f"command: {shlex.join(program.command)}" for program in lost]
    return "\n".join(["; ".join(lost.values()), *commands]) if lost else None
