"""Bounded waits: a deadline that sits out suspensions, and a call that cannot hang its caller."""

from __future__ import annotations

import contextvars
import math
import threading
import time
from collections.abc import Callable

_LONGEST_TICK_S = 1.0


class Countdown:
    """A deadline for a loop that looks at it every `period_s`, by default several times a second.

    A long gap between two looks means that the job was suspended, and counts for little.
    """

    def __init__(self, limit_s: float | None, period_s: float | None = None) -> None:
        self.limit_s = math.inf if limit_s is None else limit_s
        usual_s = min(_LONGEST_TICK_S, max(self.limit_s / 10, 0.2))
        self._longest_gap_s = usual_s if period_s is None else 2 * period_s
        self.restart()

    def restart(self) -> None:
        self._spent_s = 0.0
        self.resume()

    def resume(self) -> None:
        """The time since the last look does not count."""
        self._last = time.monotonic()

    def expired(self) -> bool:
        now = time.monotonic()
        self._spent_s += min(now - self._last, self._longest_gap_s)
        self._last = now
        return self._spent_s >= self.limit_s


class BackgroundCall:
    """Runs a user's function on a thread that can be abandoned."""

    def __init__(self, function: Callable[[], object]) -> None:
        self.result: object = None
        self.error: BaseException | None = None
        self._thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=(self._run, function),
            name="vecenv-supervisor-callback",
            daemon=True,
        )
        self._thread.start()

    def _run(self, function: Callable[[], object]) -> None:
        try:
            self.result = function()
        except BaseException as error:
            self.error = error

    def finished(self, wait_s: float) -> bool:
        self._thread.join(wait_s)
        return not self._thread.is_alive()
