"""Picks the settings to recommend from those that were measured."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from vecenv.bench.settings import FIRST_READY, LOCK_STEP, MODES, OVERLAP, Job, Result, Setting
from vecenv.spec.groups import Autoreset

# However steady the rounds are, a simpler setting will do if it reaches this share of the rate.
_AS_GOOD = 0.95


def rate(result: Mapping[str, Any]) -> float:
    return float(result["env_steps_per_s"]["median"])


def noise(rates: Mapping[str, float]) -> float:
    return (rates["high"] - rates["low"]) / 2


def recommendations(results: Sequence[Result]) -> list[Result]:
    """The setting to use. If that is in another mode, the best lock-step one comes before it."""
    best = _worth_its_cost(results)
    lock_step = [result for result in results if result["mode"] == LOCK_STEP]
    if lock_step and best["mode"] != LOCK_STEP:
        return [_worth_its_cost(lock_step), best]
    return [best]


def _worth_its_cost(results: Sequence[Result]) -> Result:
    """From the simplest setting up, a more complex one wins only if it is clearly faster."""
    best, *others = sorted(
        results, key=lambda r: (MODES.index(r["mode"]), r["standby"], r["envs"], r["workers"])
    )
    for other in others:
        both = noise(other["env_steps_per_s"]) + noise(best["env_steps_per_s"])
        if _is_faster(other, best) and rate(other) - rate(best) > both:
            best = other
    return best


def _is_faster(result: Result, other: Result) -> bool:
    return _AS_GOOD * rate(result) > rate(other)


def passed_over(results: Sequence[Result]) -> Result | None:
    """The fastest setting, if only the noise has kept it from being recommended."""
    fastest = max(results, key=rate)
    return fastest if _is_faster(fastest, recommendations(results)[-1]) else None


def largest_tried(
    chosen: Setting, measured: Sequence[Setting], skipped: Sequence[Setting]
) -> list[str]:
    """The sizes of which more might be faster. One that the user has fixed is left out."""

    def values(size: str, settings: Sequence[Setting]) -> set[int]:
        if size == "envs":
            alike = [each for each in settings if each.standby == chosen.standby]
        else:
            alike = [each for each in settings if each.envs == chosen.envs]
        if size == "workers":
            alike = [each for each in alike if not each.standby]
        return {getattr(each, size) for each in alike}

    can_grow = {
        "envs": True,
        "workers": 0 < chosen.workers < chosen.envs,
        "standby": chosen.standby > 0,
    }
    return [
        size
        for size in can_grow
        if can_grow[size]
        and getattr(chosen, size) == max(values(size, measured))
        and len(values(size, [*measured, *skipped])) > 1
    ]


def make_line(job: Job, setting: Setting) -> str:
    words = [repr(job.game), f"num_envs={setting.envs}"]
    words.append(f"standby={setting.standby}" if setting.standby else f"workers={setting.workers}")
    if job.game_kwargs:
        words.append(f"game_kwargs={dict(job.game_kwargs)!r}")
    if job.max_episode_steps:
        words.append(f"max_episode_steps={job.max_episode_steps}")
    if job.autoreset is not Autoreset.SAME_STEP:
        words.append(f"autoreset={job.autoreset.value!r}")
    return f"vecenv.make({', '.join(words)})"


def collector_line(device: str, mode: str) -> str:
    way = {OVERLAP: ", overlap=True", FIRST_READY: ", first_ready=True"}.get(mode, "")
    return f"Collector(envs, policy, device={device!r}{way})"
