"""Steps a runner against the clock."""

from __future__ import annotations

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import psutil

from vecenv.bench.neighbours import load_of_others, lost_shares, read_usage, yardstick_us
from vecenv.bench.players import player_for
from vecenv.bench.settings import Job
from vecenv.runner.runner import Runner


def measure(runner: Runner, mode: str, job: Job, advance: Callable[[], None]) -> dict[str, Any]:
    """The figures of one mode. `advance` is called after each round."""
    player, round_s = player_for(job, runner, mode), job.seconds / job.rounds
    first_yardstick_us = yardstick_us()
    player.play(round_s / 2)
    player.latencies_s.clear()
    before, rounds, lost = runner.stats.summary(), [], []
    usage = first = read_usage()
    for _ in range(job.rounds):
        player.resume()
        rounds.append(player.play(round_s))
        earlier, usage = usage, read_usage()
        lost.append(lost_shares(usage.since(earlier)))
        advance()
    after = runner.stats.summary()
    player.finish()
    median, p99 = 1e3 * np.nanpercentile(np.hstack(player.latencies_s), [50, 99])
    rates = [each.env_steps / each.seconds for each in rounds]
    quiet_rates = np.array(rates)[:, None] / (1 - np.array(lost))
    low, high = np.median(quiet_rates, axis=0) / statistics.median(rates)
    return {
        "env_steps_per_s": spread(rates),
        "agent_steps_per_s": spread([each.agent_steps / each.seconds for each in rounds]),
        "latency_ms": {"median": float(median), "p99": float(p99)},
        "memory_mb": memory_bytes() / 1e6,
        **{key: after[key] - before[key] for key in ("episodes", "faults")},
        "quiet_speedup": {"low": float(low), "high": float(high)},
        "load_of_others": load_of_others(usage.since(first), psutil.cpu_count() or 1),
        "yardstick_us": min(first_yardstick_us, yardstick_us()),
        "rounds": [
            {"env_steps": each.env_steps, "seconds": each.seconds, "most_lost": most}
            for each, (_, most) in zip(rounds, lost, strict=True)
        ],
    }


def time_a_reset(runner: Runner, workers: int) -> float:
    """The seconds for one env. All are reset, since some engines cannot reset fewer."""
    began = time.perf_counter()
    runner.reset()
    return (time.perf_counter() - began) / math.ceil(runner.num_envs / max(workers, 1))


def memory_bytes() -> int:
    """The memory of this process and its descendants. On Linux, a shared page counts once."""
    us, total = psutil.Process(), 0
    for process in (us, *us.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            try:
                total += process.memory_full_info().pss
            except (AttributeError, psutil.AccessDenied):
                total += process.memory_info().rss
    return total


def spread(values: Sequence[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "low": min(values), "high": max(values)}
