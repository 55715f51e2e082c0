"""Keeps the workers of a runner on different CPUs, without pinning them.

A caller and a worker per CPU are one process too many, and the kernel is as content with two
workers on one CPU as with a worker beside the caller. Only the latter is quick, since a caller in
lock-step is idle while the workers step. A lasting affinity mask would be inherited by the
processes that a game starts, so a worker that has strayed only moves back.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from time import perf_counter

# A move takes long on a busy machine, where the kernel had its reasons. So each is followed by a
# pause of this many times its duration.
_PAUSE_FACTOR = 100


def deal_cpus(workers: int) -> list[tuple[int, ...]]:
    """The CPUs that each worker should keep to. Empty if they cannot each have their own."""
    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    return [tuple(cpus[own::workers]) if workers <= len(cpus) else () for own in range(workers)]


class Home:
    """Some CPUs for the calling thread."""

    def __init__(self, cpus: Iterable[int]) -> None:
        self.cpus = frozenset(cpus)
        self._paused_until = 0.0

    def go_back(self) -> None:
        if (began := perf_counter()) < self._paused_until:
            return
        allowed = os.sched_getaffinity(0)
        with contextlib.suppress(OSError):  # the user or the game has allowed none of them
            try:
                os.sched_setaffinity(0, self.cpus & allowed)
            finally:
                os.sched_setaffinity(0, allowed)
        ended = perf_counter()
        self._paused_until = ended + _PAUSE_FACTOR * (ended - began)
