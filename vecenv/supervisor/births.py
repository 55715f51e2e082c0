"""Finds the processes that have been launched since the last look, by whatever code or library."""

from __future__ import annotations

import collections
import contextlib
import os
import threading
import weakref
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from vecenv.errors import Phase
from vecenv.supervisor.keeper import portable

# Asking about more pids than this, one by one, costs more than listing the children.
_FEW_PIDS = 16
# Without Linux's lists a search walks all processes, so it is given up where it finds nothing.
_MOST_VAIN_SEARCHES = 8


class Birth(NamedTuple):
    """`by_caller` says that the thread which calls the games is its parent."""

    pid: int
    by_caller: bool


class Births(Protocol):
    """Tells what has been launched in one call into a game, which `end` ends."""

    def skip(self) -> None:
        """Other code than a game's has been running."""

    def expect(self, phase: Phase) -> None:
        """The coming call is of a kind that often launches programs."""

    def may_have_any(self, is_thorough: bool) -> bool:
        """A quick answer. Unless it `is_thorough`, it may overlook all but children."""

    def has_more(self, at_once: bool) -> bool:
        """For a thread that asks again and again. Unless `at_once`, only a long call counts."""

    def so_far(self, fork_servers: Iterable[int]) -> list[Birth]:
        """Any thread may ask. The servers' children count as this process's."""

    def end(self) -> None: ...

    def children(self, pid: int) -> list[int]: ...

    def close(self) -> None: ...


def births(is_worker: bool) -> Births:
    with contextlib.suppress(OSError):
        if not portable() and os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
            return _ByPid(is_worker)
    return _ByListing()


def _threads(pid: int) -> list[int]:
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []


def _children_of_thread(pid: int, thread: int) -> list[int]:
    try:
        with open(f"/proc/{pid}/task/{thread}/children", "rb", 0) as file:
            return list(map(int, file.readall().split()))
    except OSError:
        return []


def _is_child(pid: int) -> bool:
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


class _ByPid:
    """Linux hands out pids in order, so one small read says whether anything has been launched.

    In a trainer's process, only the calling thread and those that games have started count. In a
    worker all do, and so does its keeper, which adopts what a launcher script leaves behind.
    """

    def __init__(self, is_worker: bool) -> None:
        self._is_worker = is_worker
        self._file = os.open("/proc/sys/kernel/ns_last_pid", os.O_RDONLY)
        self._close = weakref.finalize(self, os.close, self._file)
        self._close.atexit = False  # a runner may be closed later than that
        self._before = self._latest = os.pread(self._file, 16, 0)
        self._caller = threading.get_native_id()
        self._games_threads: set[int] = set()
        self._asked_in, self._answered = b"", [b"", b""]

    def skip(self) -> None:
        self._before = self._latest = os.pread(self._file, 16, 0)
        self._caller = threading.get_native_id()

    def expect(self, phase: Phase) -> None:
        pass

    def may_have_any(self, is_thorough: bool) -> bool:
        self._latest = os.pread(self._file, 16, 0)
        if self._latest == self._before:
            return False
        pids = range(int(self._before) + 1, int(self._latest) + 1)
        return is_thorough or not 0 < len(pids) <= _FEW_PIDS or any(map(_is_child, pids))

    def has_more(self, at_once: bool) -> bool:
        before, latest = self._before, os.pread(self._file, 16, 0)
        is_long, self._asked_in = before == self._asked_in, before
        if not (at_once or is_long) or latest in (before, self._answered[0]):
            return False
        self._answered = [
            self._answered[1],
            latest,
        ]  # twice, as a fork is listed after it has a pid
        return True

    def so_far(self, fork_servers: Iterable[int]) -> list[Birth]:
        first, last, own = int(self._before), int(os.pread(self._file, 16, 0)), os.getpid()

        def is_new(pid: int) -> bool:
            return first < pid <= last if first <= last else not last < pid <= first

        threads = _threads(own)
        if not self._is_worker:
            known = {self._caller, *self._games_threads}
            threads = [thread for thread in threads if thread in known or is_new(thread)]
            self._games_threads = set(threads) - {self._caller}
        found = [
            Birth(pid, thread == self._caller)
            for thread in threads
            for pid in _children_of_thread(own, thread)
        ]
        for parent in [*fork_servers, *[os.getppid()] * self._is_worker]:
            found += [Birth(pid, False) for pid in self.children(parent) if pid != own]
        return [birth for birth in found if is_new(birth.pid)]

    def end(self) -> None:
        self._before = self._latest

    def children(self, pid: int) -> list[int]:
        return [child for thread in _threads(pid) for child in _children_of_thread(pid, thread)]

    def close(self) -> None:
        self._close()


class _ByListing:
    """Compares lists of this process's children, around the calls in which a launch is likely."""

    def __init__(self) -> None:
        self._before: set[int] | None = None
        self._phase = Phase.IDLE
        self._vain: collections.Counter[Phase] = collections.Counter()

    def skip(self) -> None:
        pass

    def expect(self, phase: Phase) -> None:
        if self._vain[phase] < _MOST_VAIN_SEARCHES:
            self._vain[phase] += 1
            self._phase, self._before = phase, set(self.children(os.getpid()))

    def may_have_any(self, is_thorough: bool) -> bool:
        return self._before is not None

    def has_more(self, at_once: bool) -> bool:
        return self._before is not None

    def so_far(self, fork_servers: Iterable[int]) -> list[Birth]:
        if (before := self._before) is None:
            return []
        found = [Birth(pid, True) for pid in self.children(os.getpid()) if pid not in before]
        if found:
            self._vain[self._phase] = 0
        return found

    def end(self) -> None:
        self._before = None

    def children(self, pid: int) -> list[int]:
        import psutil

        try:
            return [child.pid for child in psutil.Process(pid).children()]
        except psutil.Error:
            return []

    def close(self) -> None:
        pass
