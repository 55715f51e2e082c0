"""Judges a measured setting against its saved figures.

A neighbour leaves only a range for the rate that a run would have had on a quiet machine. So a
setting is slower only if it is so wherever in their ranges the two runs lie, and ok likewise.
Between the two, CPU time may still show a slowdown. It cannot rule one out, since a wait has none.
"""

from __future__ import annotations

from vecenv.bench.advice import rate
from vecenv.bench.settings import Result, Setting
from vecenv.hosts.local.waiter import WAKE_UP_S

OK, INCONCLUSIVE, SLOWER, MORE_WORK, NOT_MEASURED = (
    "ok",
    "inconclusive",
    "slower",
    "more CPU time",
    "not measured",
)
# A neighbour also slows the time that we do get, since it shares caches and physical cores. Beside
# busy processes, unchanged code has been seen to need up to half as much CPU time again.
_SHARING = 1.5
# From this speedup on, workers may have given up waiting awake, and so pay for being woken.
DISTURBED = 1.1
# At this load, every physical core with two threads may have a neighbour.
_FULL_LOAD = 0.5
# The yardstick itself varies by less than this.
_SLOWER_CPU = 1.05
# It takes more to doubt a good result, or else few would be ok.
_FASTER_CPU = 1.25


def judge(saved: Result, now: Result | None, tolerance_percent: float, cpus: int) -> Result:
    least_share = 1 - tolerance_percent / 100
    verdict = NOT_MEASURED if now is None else _verdict(saved, now, least_share, cpus)
    return {
        **Setting.of(saved)._asdict(),
        "saved": rate(saved),
        "now": None if now is None else rate(now),
        "saved_cpu_us": _cpu_us(saved),
        "now_cpu_us": None if now is None else _cpu_us(now),
        "verdict": verdict,
        "passed": verdict in (OK, INCONCLUSIVE),
    }


def _verdict(saved: Result, now: Result, least_share: float, cpus: int) -> str:
    (saved_low, saved_high), (low, high) = _quiet_range(saved), _quiet_range(now)
    if low >= least_share * saved_high * _slowness(now, saved, _FASTER_CPU):
        return _verdict_on_stalls(saved, now, least_share)
    # What wake-ups cost depends on where the kernel puts us, and is most of a cheap game's time.
    waking_us = 1e6 * WAKE_UP_S * now["workers"] / now["envs"]
    sharing = 1 + (_SHARING - 1) * min(now.get("load_of_others", 0) / _FULL_LOAD, 1)
    is_disturbed = high > DISTURBED * rate(now)
    # What no record shows, as a neighbour outside our virtual machine, seldom hits every round.
    fastest = high * now["env_steps_per_s"]["high"] / rate(now)
    least_us = (1e6 / fastest - waking_us * is_disturbed) / sharing
    if least_share * least_us > 1e6 / saved_low * _slowness(saved, now):
        return SLOWER
    if not is_disturbed and _verdict_on_stalls(saved, now, least_share) == SLOWER:
        return SLOWER
    if (after := now.get("cpu_time")) is None:
        return INCONCLUSIVE
    least_us = (after["env_step_us"]["low"] - waking_us) / _SHARING
    if (before := saved.get("cpu_time")) is not None:
        saved_us = before["env_step_us"]["median"] * _slowness(before, after)
    else:  # the most that it can have used
        saved_us = 1e6 * cpus / saved_low
    return MORE_WORK if least_share * least_us > saved_us else INCONCLUSIVE


def _verdict_on_stalls(saved: Result, now: Result, least_share: float) -> str:
    """The median passes over rare long pauses. One of those may be chance, and two are not."""
    rounds = [(r["env_steps"], r["seconds"] * (1 - r["most_lost"])) for r in now.get("rounds", ())]
    before = [(r["env_steps"], r["seconds"]) for r in saved.get("rounds", ())]
    # An older file's slowest round is the least that its mean can have been.
    least = least_share * (_mean(before) if before else saved["env_steps_per_s"].get("low") or 0)
    if len(rounds) < 2 or _mean(rounds) >= least:
        return OK
    rounds.remove(min(rounds, key=lambda each: each[0] / each[1]))
    return SLOWER if _SHARING * _mean(rounds) * _slowness(saved, now) < least else INCONCLUSIVE


def _mean(rounds: list[tuple[float, float]]) -> float:
    return sum(steps for steps, _ in rounds) / sum(seconds for _, seconds in rounds)


def _quiet_range(result: Result) -> tuple[float, float]:
    """A result of version 1 or 2 is taken to be from a quiet machine."""
    shares = result.get("quiet_speedup") or {"low": 1.0, "high": 1.0}
    return rate(result) * shares["low"], rate(result) * shares["high"]


def _slowness(saved: Result, now: Result, clearly: float = _SLOWER_CPU) -> float:
    """By what factor the CPU itself has become slower, if it clearly has."""
    before, after = saved.get("yardstick_us"), now.get("yardstick_us")
    return float(after / before) if before and after and after > clearly * before else 1.0


def _cpu_us(result: Result) -> float | None:
    return result["cpu_time"]["env_step_us"]["median"] if result.get("cpu_time") else None
