"""Gives each env the programs that its game launches by itself, and says when one has let it down.

A program belongs to the game that was being called when it appeared. Its end means nothing by
itself, since games end and replace their programs, and run tools. It explains an exception.
"""

from __future__ import annotations

import contextlib
import math
import shlex
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TYPE_CHECKING

from vecenv.errors import Phase
from vecenv.supervisor.births import Birth, births
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.supervisor.interrupts import process_id
from vecenv.supervisor.warden import Warden
from vecenv.worker.program_ends import is_done_with, losses

if TYPE_CHECKING:
    from vecenv.supervisor.program import Program

# No process can be launched in less time than the first, nor spoken to in less than the second.
LAUNCH_S, EXCHANGE_S = 70e-6, 200e-6
# Looks that nothing has called for are spaced to take this share of the time.
_LOOK_SHARE = 0.002
_LEAST_PAUSE_S = 0.01
_KILL_WAIT_S = 1.0


class LaunchedPrograms:
    """Those of one stepper's games.

    Attributes:
        likely: The rows whose next reset may well launch a program, and is watched meanwhile.
        is_alert: A program has ended, so even the quickest call must be reported to `returned`.
        next_look: From when on `before_command` has something to do.
        watcher: The thread that watches calls, until `stop_watching`.
    """

    def __init__(self, is_worker: bool, on_change: Callable[[], None]) -> None:
        self.likely: set[int] = set()
        self.is_alert, self.next_look = False, math.inf
        self.watcher: threading.Thread | None = None
        self.by_row: dict[int, list[Program]] = {}
        # What a closed game has left running may serve all games, as a virtual display does.
        self._leftovers: dict[int, list[Program]] = {}
        self._kinds: dict[int, set[tuple[str, ...]]] = {}  # all that each present game has launched
        self._missing: dict[tuple[str, ...], str] = {}  # lost, and not launched again by any
        self._fork_servers: set[int] = set()
        self._births, self._on_change = births(is_worker), on_change
        self._warden = None if is_worker or sys.platform == "win32" else Warden()
        self._owner, self._lock = process_id(), threading.RLock()
        self._watched: int | None = None
        self._stopping = threading.Event()
        self._search_s, self._calls = 50e-6, 0
        self._shown: list[ProcessInfo] = []
        self.skip = self._births.skip

    def before_command(self) -> None:
        began = time.monotonic()
        for program in [program for own in self.by_row.values() for program in own]:
            program.is_spent = program.is_spent or program.has_ended()
            self.is_alert |= program.is_spent
        now = time.monotonic()
        pause_s = max((now - began) / _LOOK_SHARE, _LEAST_PAUSE_S)
        self.next_look = now + min(pause_s, 1.0) if self.by_row else math.inf

    def watch(self, row: int, phase: Phase) -> None:
        """Look on while a call lasts, in case a program that it launches hangs or dies in it."""
        if sys.platform == "win32" or process_id() != self._owner:
            return
        if phase is Phase.START:
            self.likely.add(row)
            self._kinds[row] = set()
        self._births.expect(phase)
        self._watched = row
        if self.watcher is None:
            self._stopping.clear()
            watcher = threading.Thread(target=self._look_on, name="vecenv-programs", daemon=True)
            with contextlib.suppress(RuntimeError):  # there can be no more threads
                watcher.start()
                self.watcher = watcher

    def _look_on(self) -> None:
        began = time.monotonic()
        while True:
            pause_s = max((time.monotonic() - began) / 20, self._search_s * 10, _LEAST_PAUSE_S)
            if self._stopping.wait(min(pause_s, 0.25)):
                return
            with self._lock:
                if self._watched is not None:
                    self._search(self._watched)
                    self.publish()

    def stop_watching(self) -> None:
        watcher, self.watcher = self.watcher, None
        self._stopping.set()
        if watcher is not None:
            watcher.join()
        if self._watched is not None:  # the call was interrupted
            self._end_call(self._watched)

    def returned(self, row: int, phase: int, took_s: float) -> None:
        """A call into the row's game has ended well."""
        is_watched = self._watched is not None
        is_thorough = is_watched or took_s * _LOOK_SHARE > self._search_s
        if not self._births.may_have_any(is_thorough):
            self._births.end()
            if not (is_watched or self.is_alert):
                return
        new = self._end_call(row)
        if phase == Phase.RESET:
            (self.likely.add if new else self.likely.discard)(row)
        with self._lock:
            own = self.by_row.get(row, [])
            kinds = {program.kind for program in new if not program.has_ended()}
            self._keep(row, [each for each in own if not is_done_with(each, phase, kinds)])
            for program in own:
                program.is_paused |= program.is_new and program.is_suspended()
                program.is_new = False
            for kind in kinds:
                self._missing.pop(kind, None)
            self._end_leftovers(row, kinds)
            self.publish()

    def _end_call(self, row: int) -> list[Program]:
        """Give the programs that the call has launched."""
        with self._lock if process_id() == self._owner else contextlib.nullcontext():
            self._watched = None
            if self._births.may_have_any(True) and process_id() == self._owner:
                self._search(row)
            self._births.end()
            self._calls += 1
            return [program for program in self.by_row.get(row, ()) if program.is_new]

    def _search(self, row: int) -> None:
        began = time.thread_time()
        found, own = self._births.so_far(self._fork_servers), list(self.by_row.get(row, ()))
        self._search_s = time.thread_time() - began
        known = {program.pid for program in self._all() if found or own}
        own += self._adopt(found, known)
        for program in own:  # which grows
            if program.is_new:
                program.read_command()
            if program.is_fork_server:
                self._fork_servers.add(program.pid)
            if program.is_fork_server or not (program.is_helper or program.has_ended()):
                below = self._births.children(program.pid)
                own += self._adopt([Birth(pid, True) for pid in below], known)
        self._keep(row, [program for program in own if not program.is_helper])

    def _adopt(self, found: list[Birth], known: set[int]) -> Iterator[Program]:
        for birth in [birth for birth in found if birth.pid not in known]:
            import psutil

            from vecenv.supervisor.program import Program

            known.add(birth.pid)
            with contextlib.suppress(psutil.Error):
                yield Program(*birth, self._calls)

    def _keep(self, row: int, programs: list[Program]) -> None:
        if programs:
            self.by_row[row], self.next_look = programs, 0.0
            self._kinds.setdefault(row, set()).update(program.kind for program in programs)
        else:
            self.by_row.pop(row, None)
        self.is_alert = any(each.is_spent for own in self.by_row.values() for each in own)

    def _all(self) -> list[Program]:
        return [each for own in [*self.by_row.values(), *self._leftovers.values()] for each in own]

    def failure(self, row: int, phase: Phase, error: Exception | None, wait_s: float) -> str | None:
        """A report on the programs whose loss explains `error`, or else on any that crashed."""
        self._end_call(row)
        own, until = self.by_row.get(row, []), time.monotonic() + wait_s
        while not (lost := losses(own, phase, error)) and time.monotonic() < until:
            if all(program.has_ended() for program in own):
                break
            time.sleep(0.005)
        for program in own:
            program.is_new = False
        self.publish()
        if not lost:
            return None
        self._missing.update({program.kind: fate for program, fate in lost.items()})
        commands = [f"command: {shlex.join(program.command)}" for program in lost]
        return "\n".join(["; ".join(lost.values()), *commands])

    def missed_by(self, row: int) -> str | None:
        """The fate of a lost program that the row's game has never launched, and may have used."""
        kinds = self._kinds.get(row, set())
        return next((fate for kind, fate in self._missing.items() if kind not in kinds), None)

    def excuse(self, row: int) -> None:
        """The row's game is about to be closed, which a suspended program would hold up."""
        if self._watched == row:
            self._end_call(row)
        with self._lock if process_id() == self._owner else contextlib.nullcontext():
            if own := self._leftovers.pop(row, []) + self.by_row.get(row, []):
                self._leftovers[row] = own
                self._keep(row, [])
            for program in own:
                program.resume()

    def release(self, row: int) -> None:
        """The row's game has been closed."""
        if process_id() == self._owner:
            with self._lock:
                self._end_leftovers(row, ())
                self.publish()

    def close(self, rows: Iterable[int]) -> None:
        """The last games, those of `rows`, have been closed."""
        if process_id() != self._owner:
            return
        self.stop_watching()
        kinds = {program.kind for program in self._all()}
        if self._warden is not None:  # what only some have launched may serve later runners too
            kinds = kinds.intersection(*[self._kinds.get(row, ()) for row in rows])
        for row in list(self._leftovers):
            self._end_leftovers(row, kinds)
        self.publish()
        if self._warden is not None and not self._shown:
            self._warden.dismiss()

    def _end_leftovers(self, row: int, kinds: Collection[tuple[str, ...]]) -> None:
        own, until = self._leftovers.pop(row, []), time.monotonic() + _KILL_WAIT_S
        doomed = [program for program in own if program.kind in kinds]
        for program in doomed:
            program.kill()
        while not all(program.has_ended() for program in doomed) and time.monotonic() < until:
            time.sleep(0.002)
        for program in own:
            if program.has_ended():
                program.reap()
            else:
                self._leftovers.setdefault(row, []).append(program)

    def publish(self) -> None:
        if process_id() != self._owner:
            return
        with self._lock:
            shown = [
                ProcessInfo("game", program.pid, "running", env_ids=(row,), command=program.command)
                for row, own in [*self.by_row.items(), *self._leftovers.items()]
                for program in own
                if not program.has_ended()
            ]
            if shown != self._shown:
                self._shown = shown
                self._on_change()
                if self._warden is not None:
                    with contextlib.suppress(OSError):  # no process can be had, or it was killed
                        self._warden.look_after([info.pid for info in shown if info.pid])

    def describe(self) -> list[ProcessInfo]:
        return self._shown
