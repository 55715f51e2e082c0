"""Waits for a bell, first by yielding the core and then asleep, for as long as yielding pays.

Waking a sleeping process can take longer than a whole step of a cheap game, above all in a virtual
machine. But on a busy machine a yield gives the core away for a whole time slice, whereas a sleeper
that is woken goes first. So a waiter keeps an account. Each ring that it catches awake earns the
cost of a wake-up, less any delay in noticing it, and each wait in vain costs its length. In debt,
the waiter only sleeps.
"""

from __future__ import annotations

from time import perf_counter
from typing import Any

YIELD_S = 0.0005
WAKE_UP_S = 0.00003
MOST_CREDIT_S, MOST_DEBT_S = 0.01, 0.001
# Debt is forgiven at this share of the time that passes, so a busy machine is tried twice a second.
FORGIVEN_SHARE = 0.002


class Waiter:
    """One thread's waits on one bell.

    Args:
        may_yield: False where the processes outnumber the cores in any case.
    """

    def __init__(self, bell: Any, may_yield: bool) -> None:
        self.bell = bell
        self._may_yield = may_yield
        self._credit_s = MOST_DEBT_S
        self._expects_ring = False
        self._last_wait_ended = perf_counter()

    def wait(self, seen: int, timeout_s: float) -> bool:
        """True if the bell's count has moved on from `seen`."""
        began = perf_counter()
        rung = False
        if self._may_yield and self._expects_ring and self._credit_s >= 0:
            rung = self.bell.yield_until_ring(seen, min(timeout_s, YIELD_S))
            spent_s = perf_counter() - began
            gain_s = WAKE_UP_S - min(self.bell.since_ring_s(), spent_s) if rung else -spent_s
            self._credit_s = max(min(self._credit_s + gain_s, MOST_CREDIT_S), -MOST_DEBT_S)
        if not rung:
            rung = self.bell.sleep_until_ring(seen, timeout_s - (perf_counter() - began))
        ended = perf_counter()
        if self._credit_s < 0:
            self._credit_s += (ended - self._last_wait_ended) * FORGIVEN_SHARE
        # A trainer that computes between steps, or a slow game, never makes anyone yield.
        self._expects_ring = rung and ended - began < 2 * YIELD_S
        self._last_wait_ended = ended
        return rung
