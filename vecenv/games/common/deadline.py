"""The time limit of a networked game's client."""

from __future__ import annotations

import time
from collections.abc import Callable

# Sockets overflow on a much longer timeout, and gRPC takes it for one that has passed.
_LONGEST_WAIT_S = 2e6


class Deadline:
    """A time limit for something that takes several calls, or the same call many times."""

    def __init__(self, limit_s: float, option: str) -> None:
        self._text = f"{limit_s:g} s ({option})"
        self._until = time.monotonic() + limit_s
        self._pause_s = 0.001

    def __str__(self) -> str:
        return self._text

    def left_s(self) -> float:
        return min(max(0.0, self._until - time.monotonic()), _LONGEST_WAIT_S)

    def pause(self, wait: Callable[[float], object] = time.sleep) -> bool:
        """Wait before another try, a little longer each time. False once the time is up."""
        wait(min(self._pause_s, self.left_s()))
        self._pause_s = min(self._pause_s * 1.5, 0.1)
        return self.left_s() > 0
