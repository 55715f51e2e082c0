"""What a server has done since it started, by game. `vecenv status` and the metrics read it."""

from __future__ import annotations

import bisect
import math
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from vecenv.errors import FailureKind
from vecenv.hosts.remote.protocol import HostReply
from vecenv.spec.family import Family
from vecenv.table.episodes import Episodes
from vecenv.table.stats import Fault, Recorder, Stats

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
            self._recorder.by_env.steps[0] += played
            self._latencies[bisect.bisect_left(LATENCY_BOUNDS_S, latency_s)] += 1
            self._latency_sum_s += latency_s

    def add_news(
        self,
        answer: HostReply,
        family: Family | None,
        judged_by_it: bool,
        tags: Mapping[int, str | None],
    ) -> None:
        """`family` is the game's own. A client's other family would make up names without end."""
        with self._lock:
            recorder = self._recorder
            if family is not None and recorder.by_env.family is None:
                recorder.choose_game(family, {})
            if (episodes := answer.episodes) is not None:
                given = list(map(tags.get, episodes.envs.tolist()))
                used = {tag: self._use_tag(tag) for tag in dict.fromkeys(given)}
                own = list(map(used.get, given))
                if not judged_by_it or family != recorder.by_env.family:
                    episodes = _unjudged(episodes, len(recorder.by_env.names))
                recorder.add_episodes(
                    episodes._replace(envs=np.zeros_like(episodes.envs), tags=own)
                )
            for env, failure in answer.reply.failures.items():
                if failure.kind is FailureKind.FAULT:
                    self._use_tag(tags.get(env))
                    recorder.add_fault(Fault(0, 0.0, "", ""))

    def _use_tag(self, tag: str | None) -> str | None:
        """Tags past the limit count only towards the game's totals."""
        tag = tag if tag is not None and self._recorder.has_room_for(tag) else None
        self._recorder.set_tag(tag, [0])
        return tag

    def report(self) -> dict[str, Any]:
        with self._lock:
            stats = Stats(self._recorder)
            summary, by_tag = stats.summary(), stats.by_tag()
            latency = {
                "bounds_s": list(LATENCY_BOUNDS_S),
                "counts": list(self._latencies),
                "sum_s": self._latency_sum_s,
            }
        by_tag = {tag: _finite(each) for tag, each in by_tag.items()}
        return {"stats": _finite(summary), "by_tag": by_tag, "step_latency": latency}


def _unjudged(episodes: Episodes, figures: int) -> Episodes:
    lengths, absent, outcomes, returns, _, _ = episodes.record
    unknown = np.zeros((len(lengths), figures)), np.zeros((len(lengths), figures), bool)
    return episodes._replace(record=[lengths, absent, np.zeros_like(outcomes), returns, *unknown])


def _finite(summary: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value if math.isfinite(value) else None for key, value in summary.items()}
