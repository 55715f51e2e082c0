"""What a server has done since it started, by game. `vecenv status` and the metrics read it."""

from __future__ import annotations

import bisect
import math
import threading
from typing import Any

from vecenv.core.failures import FailureKind
from vecenv.core.family import Family
from vecenv.core.reply import Reply
from vecenv.core.stats import Fault, Stats
from vecenv.core.tally import Recorder

LATENCY_BOUNDS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0)


class GameTotals:
    """One game's totals over all clients."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recorder = Recorder(1, window=1)
        self._latencies = [0] * (len(LATENCY_BOUNDS_S) + 1)
        self._latency_sum_s = 0.0

    def add_step(self, played: int, latency_s: float) -> None:
        with self._lock:
            self._recorder.add_steps(0, played)
            self._latencies[bisect.bisect_left(LATENCY_BOUNDS_S, latency_s)] += 1
            self._latency_sum_s += latency_s

    def add_news(self, reply: Reply, family: Family | None, judged_by_it: bool) -> None:
        """`family` is the game's own. A client's other family would make up names without end."""
        with self._lock:
            if family is not None:
                self._recorder.family = family
            for _, length, returns, outcome, figures, players in reply.episodes.values():
                if not judged_by_it:
                    outcome, figures = None, {}
                self._recorder.add_episode((0, length, returns, outcome, figures, players))
            for failure in reply.failures.values():
                if failure.kind is FailureKind.FAULT:
                    self._recorder.add_fault(Fault(0, 0.0, "", ""))

    def report(self) -> dict[str, Any]:
        with self._lock:
            summary = Stats(self._recorder).summary()
            latency = {
                "bounds_s": list(LATENCY_BOUNDS_S),
                "counts": list(self._latencies),
                "sum_s": self._latency_sum_s,
            }
        finite = {key: value if math.isfinite(value) else None for key, value in summary.items()}
        return {"stats": finite, "step_latency": latency}
