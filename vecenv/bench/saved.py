"""The stored result: how it is built, written, read back and compared."""

from __future__ import annotations

import datetime
import json
import reprlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vecenv import __version__
from vecenv.bench.advice import largest_tried, make_line, rate, recommendations
from vecenv.bench.machine import describe_machine
from vecenv.bench.settings import Job, Result, Setting
from vecenv.bench.timing import MODES
from vecenv.compiled import DESCRIPTION
from vecenv.errors import ConfigError
from vecenv.store.draft import Draft

Report = dict[str, Any]

FORMAT, VERSION = "vecenv-bench", 2
_REMEDY = "make one with `vecenv bench GAME --save FILE`"


def build(job: Job, results: Sequence[Result], skipped: Sequence[Result]) -> Report:
    tried = list(map(Setting.of, results)), list(map(Setting.of, skipped))
    recommended = [
        {
            **each._asdict(),
            "make": make_line(job, each),
            "largest_tried": largest_tried(each, *tried),
        }
        for each in map(Setting.of, recommendations(results))
    ]
    return {
        "format": FORMAT,
        "version": VERSION,
        **_subject(job),
        "vecenv": __version__,
        "core": DESCRIPTION,
        "machine": describe_machine(),
        "measured": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        "seconds": job.seconds,
        "rounds": job.rounds,
        "results": sorted(results, key=lambda result: Setting.of(result).sizes),
        "skipped": list(skipped),
        "recommended": recommended,
    }


def _subject(job: Job) -> dict[str, Any]:
    return {
        "game": job.game,
        "game_kwargs": dict(job.game_kwargs),
        "max_episode_steps": job.max_episode_steps,
        "policy": job.policy_path,
    }


def write(report: Report, path: Path) -> None:
    with Draft(path) as draft:
        draft.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")


def read(path: Path, job: Job) -> Report:
    """A saved result for the same game and policy, in the present version.

    It is checked as far as a comparison relies on it.
    """
    try:
        # From bytes, so that the BOM or UTF-16 of a Windows shell's redirection is understood.
        report = json.loads(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}; {_REMEDY}") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not JSON ({error}); {_REMEDY}") from error
    if not isinstance(report, dict) or report.get("format") != FORMAT:
        raise ConfigError(f"{path} is not a result of vecenv bench; {_REMEDY}")
    version: Any = report.get("version")
    if not _is_count(version, 1):
        raise ConfigError(f"{path} has version {_shown(version)}, not an int from 1 up; {_REMEDY}")
    if version > VERSION:
        raise ConfigError(
            f"{path} has version {_shown(version)}, and this vecenv reads up to version {VERSION}; "
            f"upgrade vecenv, or {_REMEDY}"
        )
    if version == 1:
        _migrate_from_1(report)
    for key, ours in _subject(job).items():
        if (theirs := report.get(key)) != ours:
            raise ConfigError(
                f"{path} was measured with {key}={_shown(theirs)}, not {ours!r}; "
                "give the same GAME, --set, --max-episode-steps and --policy"
            )
    results = report.get("results")
    if not isinstance(results, list) or not results:
        raise ConfigError(f"{path} has no list of results; {_REMEDY}")
    seen = set()
    for index, result in enumerate(results):
        if flaw := _flaw(result) or (Setting.of(result) in seen and "repeats an earlier setting"):
            raise ConfigError(f"{path}: results[{index}] {flaw}; {_REMEDY}")
        seen.add(Setting.of(result))
    return report


def _migrate_from_1(report: Report) -> None:
    """Version 1 had no standbys and no policy. Damage is left for the checks that follow."""

    def rows(holder: Any, key: str) -> list[Result]:
        found = holder.get(key) if isinstance(holder, dict) else None
        return [row for row in found if isinstance(row, dict)] if isinstance(found, list) else []

    report.update(version=2, policy=None)
    for key in ("results", "skipped", "recommended"):
        for row in rows(report, key):
            row["standby"] = 0
    for row in rows(report.get("comparison"), "settings"):
        row["standby"] = 0
    for row in rows(report, "recommended"):
        row["largest_tried"] = []


def _shown(value: Any) -> str:
    """A `repr` that is short, however long or deep the value."""
    short = reprlib.Repr()
    short.maxstring, short.maxdict = 200, 20
    return short.repr(value)


def _is_count(value: Any, least: int) -> bool:
    return type(value) is int and value >= least


def _flaw(result: Any) -> str | None:
    if not isinstance(result, dict):
        return "is not an object"
    for key, least in (("envs", 1), ("workers", 0), ("standby", 0)):
        if not _is_count(result.get(key), least):
            return f"has {key}={_shown(result.get(key))}, not an int from {least} up"
    if result["workers"] > result["envs"]:
        return "has more workers than envs"
    if result.get("mode") not in MODES:
        return f"has mode={_shown(result.get('mode'))}, not {' or '.join(MODES)}"
    rates = result.get("env_steps_per_s")
    median: Any = rates.get("median") if isinstance(rates, dict) else None
    if type(median) not in (int, float) or not 0 < median <= sys.float_info.max:
        return f"has env_steps_per_s.median={_shown(median)}, not a number above 0"
    return None


def compare(
    report: Report, saved: Report, settings: Sequence[Setting], tolerance_percent: float
) -> dict[str, Any]:
    """Judge those of `settings` that were saved. One that could not be measured now fails."""
    now = {Setting.of(result): rate(result) for result in report["results"]}
    rows = [
        _judge(result, now.get(Setting.of(result)), tolerance_percent)
        for result in saved["results"]
        if Setting.of(result) in settings
    ]
    return {
        "tolerance_percent": tolerance_percent,
        "same_machine": saved.get("machine") == report["machine"],
        "settings": rows,
        "passed": all(row["passed"] for row in rows),
    }


def _judge(saved: Mapping[str, Any], now: float | None, tolerance_percent: float) -> Result:
    passed = now is not None and now >= rate(saved) * (1 - tolerance_percent / 100)
    return {**Setting.of(saved)._asdict(), "saved": rate(saved), "now": now, "passed": passed}
