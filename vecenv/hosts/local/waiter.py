"""Waits for a bell, first by yielding the core and then asleep, for as long as yielding pays.

Waking an idle core can take longer than a whole step of a cheap game, above all in a virtual
machine. But yielding pays only on a core that nobody else wants. Linux shares a core equally among
sessions, whether they yield or not, and each worker has a session of its own. And a stranger that
gets the core keeps it for a whole time slice, whereas a sleeper that is woken goes first.

So a waiter never yields beside a working process of its own runner, and for strangers it keeps an
account. Each ring that it catches awake earns the cost of a wake-up, and the time for which it
loses the core is taken off. In debt, it only sleeps.
"""

from __future__ import annotations

from time import perf_counter
from typing import Any

YIELD_S = 0.002
WAKE_UP_S = 0.00005
MOST_CREDIT_S, MOST_DEBT_S = 0.01, 0.001
# Debt is forgiven at this share of the time that passes, so a busy machine is tried twice a second.
FORGIVEN_SHARE = 0.002


class Waiter:
    """One thread's waits on one bell.

    Args:
        may_yield: False where there is no core for it in any case.
        other: The bell of a process that must have the core to itself, should it come here.
    """

    def __init__(self, bell: Any, may_yield: bool, other: Any = None) -> None:
        self.bell = bell
        self._other = other
        self._may_yield = may_yield
        self._credit_s = MOST_DEBT_S
        self._expects_ring = False
        self._last_wait_ended = perf_counter()

    def wait(self, seen: int, timeout_s: float, core_is_free: bool, rings: int) -> bool:
        """True if the bell's count has moved on from `seen`. It may sleep until `rings` more."""
        bell, began = self.bell, perf_counter()
        rung = False
        if core_is_free and self._may_yield and self._expects_ring and self._credit_s >= 0:
            lost_s = bell.yield_until_ring(seen, min(timeout_s, YIELD_S), self._other)
            rung = bell.count() != seen
            credit_s = self._credit_s + WAKE_UP_S * rung - lost_s
            self._credit_s = max(min(credit_s, MOST_CREDIT_S), -MOST_DEBT_S)
        if not rung:
            rung = bell.sleep_until_ring(seen, timeout_s - (perf_counter() - began), rings)
        bell.note_cpu()
        ended = perf_counter()
        if self._credit_s < 0:
            self._credit_s += (ended - self._last_wait_ended) * FORGIVEN_SHARE
        if core_is_free:  # a trainer that computes between steps, or a slow game, ends the yielding
            self._expects_ring = rung and ended - began < YIELD_S
        self._last_wait_ended = ended
        return rung
