"""Watches the process in which a game is examined: its memory, and what it has started."""

from __future__ import annotations

import contextlib
import gc
import itertools
import math
import os
import statistics
import time

import psutil

_MB = 2**20
_LEAST_SAMPLES = 5
_LEAST_GROWTH = 2 * _MB
_LEAST_GROWTH_WITHIN_EPISODES = 32 * _MB
_JUMP = 16 * _MB
_ALARMING_GROWTH = 200 * _MB
_LISTING_INTERVAL_S = 0.2
_EXIT_WAIT_S = 2.0
_HELPERS = (".resource_tracker import", ".forkserver import", "supervisor/warden.py")


def _may_be_a_leak(process: psutil.Process) -> bool:
    """Whether it is running, and is none of Python's helpers or vecenv's."""
    try:
        command = " ".join(process.cmdline())
        return process.status() != psutil.STATUS_ZOMBIE and not any(
            helper in command for helper in _HELPERS
        )
    except psutil.Error:
        return False


class ChildProcesses:
    """The processes that have appeared since this was made. `caller` is the pid of `check`."""

    def __init__(self, caller: int) -> None:
        # A worker's parent is its keeper, which adopts the processes that detach themselves.
        self._root = psutil.Process(
            os.getpid() if caller in (os.getpid(), os.getppid()) else os.getppid()
        )
        self._known = {psutil.Process(), *self._root.children(recursive=True)}

    def running(self) -> list[psutil.Process]:
        fresh = set(self._root.children(recursive=True)) - self._known
        return sorted(filter(_may_be_a_leak, fresh), key=lambda process: process.pid)

    def survivors(self) -> list[str]:
        """The commands of those that do not end in a moment. Each is given only once."""
        deadline = time.monotonic() + _EXIT_WAIT_S
        while (left := self.running()) and time.monotonic() < deadline:
            time.sleep(0.05)
        self._known.update(left)
        commands = []
        for process in left:
            with contextlib.suppress(psutil.Error):
                commands.append(" ".join(" ".join(process.cmdline()).split())[:100])
        return commands


class MemoryWatch:
    """Samples the memory of this process and its children, about every `interval` steps."""

    def __init__(self, children: ChildProcesses, interval: int) -> None:
        self._children = children
        self._interval = interval
        self._process = psutil.Process()
        self._others: list[psutil.Process] = []
        self._listed_at = -math.inf
        # Samples after a reset are the better ones: a game may gather things during an episode.
        self._samples: dict[bool, list[tuple[int, int]]] = {True: [], False: []}
        self._last: dict[bool, tuple[int, int, float]] = {}

    def sample(self, step: int, after_reset: bool) -> None:
        own = self._process.memory_info().rss
        if last := self._last.get(after_reset):
            due = step - last[0] >= self._interval or time.monotonic() - last[2] > 1
            if not due and own - last[1] < _JUMP:
                return
        gc.collect()
        total = own = self._process.memory_info().rss
        if time.monotonic() > self._listed_at + _LISTING_INTERVAL_S:  # it reads all of /proc
            self._others, self._listed_at = self._children.running(), time.monotonic()
        for process in self._others:
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
        self._samples[after_reset].append((step, total))
        self._last[after_reset] = step, own, time.monotonic()

    @property
    def can_judge(self) -> bool:
        return max(map(len, self._samples.values())) >= _LEAST_SAMPLES

    @property
    def _judges_by_episode(self) -> bool:
        return len(self._samples[True]) >= _LEAST_SAMPLES

    @property
    def is_alarming(self) -> bool:
        """Whether to stop playing, before the check itself exhausts the machine."""
        grown = max((s[-1][1] - s[0][1] for s in self._samples.values() if s), default=0)
        limit = _ALARMING_GROWTH * (1 if self._judges_by_episode else 3)
        return grown > limit and self.growth() is not None

    def growth(self) -> str | None:
        """A description, if memory rose all along rather than once."""
        samples = self._samples[self._judges_by_episode]
        if len(samples) < _LEAST_SAMPLES:
            return None
        samples = samples[len(samples) // 5 :]  # caches fill at first
        cuts = [len(samples) * part // 4 for part in range(5)]
        levels = [
            statistics.median(size for _, size in samples[start:stop])
            for start, stop in itertools.pairwise(cuts)
        ]
        least = _LEAST_GROWTH if self._judges_by_episode else _LEAST_GROWTH_WITHIN_EPISODES
        if any(after - before < least / 4 for before, after in itertools.pairwise(levels)):
            return None
        (first, low), (last, high) = samples[0], samples[-1]
        grown_mb = (high - low) / _MB
        return (
            f"Memory grew steadily, by {grown_mb:,.0f} MB in {last - first:,} steps. At that rate "
            f"a million steps take {grown_mb / (last - first) * 1e6 / 1024:,.1f} GB."
        )
