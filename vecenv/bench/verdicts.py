"""Judges a measured setting against its saved figures.

A neighbour leaves only a range for the rate that a run would have had on a quiet machine. So a
setting is slower only if it is so wherever in their ranges the two runs lie, and ok likewise.
Between the two, CPU time may still show a slowdown. It cannot rule one out, since a wait has none.
"""

from __future__ import annotations

from vecenv.bench.advice import rate
from vecenv.bench.settings import Result, Setting

OK, INCONCLUSIVE, SLOWER, MORE_WORK, NOT_MEASURED = (
    "ok",
    "inconclusive",
    "slower",
    "more CPU time",
    "not measured",
)
# Sharing a core costs CPU time too, in switches and cold caches. This comes on top of a tolerance.
_SHARING_COST = 1.2
# The yardstick itself varies by less than this.
_SLOWER_CPU = 1.05


def judge(saved: Result, now: Result | None, tolerance_percent: float) -> Result:
    verdict = NOT_MEASURED if now is None else _verdict(saved, now, 1 - tolerance_percent / 100)
    return {
        **Setting.of(saved)._asdict(),
        "saved": rate(saved),
        "now": None if now is None else rate(now),
        "saved_cpu_us": _cpu_us(saved),
        "now_cpu_us": None if now is None else _cpu_us(now),
        "verdict": verdict,
        "passed": verdict in (OK, INCONCLUSIVE),
    }


def _verdict(saved: Result, now: Result, least_share: float) -> str:
    (saved_low, saved_high), (low, high) = _quiet_range(saved), _quiet_range(now)
    if low >= least_share * saved_high:
        return OK
    if high * _slowness(saved, now) < least_share * saved_low:
        return SLOWER
    if (before := saved.get("cpu_time")) and (after := now.get("cpu_time")):
        allowed_us = before["env_step_us"] / least_share * _SHARING_COST * _slowness(before, after)
        if after["env_step_us"] > allowed_us:
            return MORE_WORK
    return INCONCLUSIVE


def _quiet_range(result: Result) -> tuple[float, float]:
    """A result of version 1 or 2 is taken to be from a quiet machine."""
    shares = result.get("quiet_speedup") or {"low": 1.0, "high": 1.0}
    return rate(result) * shares["low"], rate(result) * shares["high"]


def _slowness(saved: Result, now: Result) -> float:
    """By what factor the CPU itself has become slower, if it clearly has."""
    before, after = saved.get("yardstick_us"), now.get("yardstick_us")
    return float(after / before) if before and after and after > _SLOWER_CPU * before else 1.0


def _cpu_us(result: Result) -> float | None:
    return (result.get("cpu_time") or {}).get("env_step_us")
