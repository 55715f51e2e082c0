"""The restart policy: a budget of failures in a row, with a growing pause."""

from __future__ import annotations

from dataclasses import dataclass

_FIRST_BACKOFF_S = 0.1
_LONGEST_BACKOFF_S = 10.0


def pause_after(failures: int, max_restarts: int) -> float | None:
    """The seconds to wait before the next try, or `None` to give up."""
    if failures > max_restarts:
        return None
    if failures == 1:  # a lone failure is most likely chance, so waiting gains nothing
        return 0.0
    return min(_FIRST_BACKOFF_S * 2.0 ** min(failures - 2, 30), _LONGEST_BACKOFF_S)


@dataclass
class RestartBudget:
    max_restarts: int
    failures: int = 0

    def spend(self) -> float | None:
        """Count a failure, and answer as `pause_after` does."""
        self.failures += 1
        return pause_after(self.failures, self.max_restarts)

    def refill(self) -> None:
        self.failures = 0
