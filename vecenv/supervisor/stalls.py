"""Tells when the commands of a match that are not ready seem to wait for a later one.

From outside, a host that waits for its guest looks much like one that is slow. So this is a guess,
and a match that proves it wrong is launched again without it.
"""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable

from vecenv.supervisor.waiting import Countdown

_IDLE_S = 3.0
_IDLE_CPU_SHARE = 0.05
_BUSY_S = 60.0


class Stall(enum.IntEnum):
    """What the waiting commands seem to be, the bolder guess last."""

    NONE = 0
    HOST = 1  # one of the ports that they share with later commands is open
    CLIENT = 2  # none is, so a later command may be the one to open it


class StallWatch:
    """Watches the processes that `members` gives, which have `limit_s` to become ready."""

    def __init__(self, members: Callable[[], set[int]], limit_s: float) -> None:
        self._members = members
        self._idle = Countdown(min(_IDLE_S, limit_s / 4))
        self._open = Countdown(min(_BUSY_S, limit_s / 2))
        self._cpu_s = 0.0
        self._was_open = False

    def stall(self, *, is_open: bool) -> Stall:
        """Call this several times a second, with whether a shared port is open."""
        cpu_s = _cpu_time(self._members())
        worked = abs(cpu_s - self._cpu_s) > self._idle.limit_s * _IDLE_CPU_SHARE
        if worked or is_open != self._was_open:
            self._idle.restart()
            self._cpu_s, self._was_open = cpu_s, is_open
        if not is_open:
            self._open.restart()
            return Stall.CLIENT if self._idle.expired() else Stall.NONE
        # A host that draws its lobby is never idle.
        return Stall.HOST if self._idle.expired() or self._open.expired() else Stall.NONE


def _cpu_time(pids: set[int]) -> float:
    import psutil

    total_s = 0.0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            total_s += sum(psutil.Process(pid).cpu_times()[:4])  # with its ended children's
    return total_s
