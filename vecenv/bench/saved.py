"""The stored result: how it is built, written, read back and compared."""

from __future__ import annotations

import datetime
import json
import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec

from vecenv import __version__
from vecenv.bench.advice import largest_tried, make_line, recommendations
from vecenv.bench.machine import describe_machine
from vecenv.bench.settings import MODES, OVERLAP, Job, Result, Setting
from vecenv.bench.verdicts import INCONCLUSIVE, judge
from vecenv.compiled import DESCRIPTION
from vecenv.errors import ConfigError
from vecenv.hosts.cpus import usable_cpus
from vecenv.store.checks import Count, check_format, reading
from vecenv.store.draft import Draft

Report = dict[str, Any]

FORMAT, VERSION = "vecenv-bench", 3
_REMEDY = "make one with `vecenv bench GAME --save FILE`"


_Positive = Annotated[float, msgspec.Meta(ge=1e-30, le=1e30)]


class _Rates(msgspec.Struct):
    median: _Positive
    low: _Positive | None = None


class _Round(msgspec.Struct):
    env_steps: _Positive
    seconds: _Positive


class _Range(msgspec.Struct):
    low: _Positive
    high: _Positive

    def __post_init__(self) -> None:
        if self.low > self.high:
            raise ValueError("its low is above its high")


class _CpuTime(msgspec.Struct):
    env_step_us: _Rates
    yardstick_us: _Positive


class _Result(msgspec.Struct):
    envs: Annotated[int, msgspec.Meta(ge=1)]
    workers: Count
    mode: str
    standby: Count
    env_steps_per_s: _Rates
    # Versions 1 and 2 lack these.
    quiet_speedup: _Range | None = None
    cpu_time: _CpuTime | None = None
    yardstick_us: _Positive | None = None
    rounds: list[_Round] = []

    def __post_init__(self) -> None:
        if self.workers > self.envs:
            raise ValueError("it has more workers than envs")
        if self.mode not in MODES:
            raise ValueError(f"its mode is {self.mode!r:.80}, not {' or '.join(MODES)}")


class _Compared(msgspec.Struct):
    """As much of a saved result as a comparison relies on."""

    results: Annotated[list[_Result], msgspec.Meta(min_length=1)]
    device: str | None = None

    def __post_init__(self) -> None:
        seen = set()
        for index, result in enumerate(self.results):
            if (setting := Setting.of(msgspec.structs.asdict(result))) in seen:
                raise ValueError(f"results[{index}] repeats an earlier setting")
            if result.mode == OVERLAP and self.device is None:
                raise ValueError(f"results[{index}] overlaps, but has no device")
            seen.add(setting)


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
        "machine": describe_machine(job.device),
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
        "device": job.device,
        "rollout_steps": None if job.device is None else job.rollout_steps,
    }


def write(report: Report, path: Path) -> None:
    with Draft(path) as draft:
        draft.write_text(json.dumps(report, indent=2) + "\n", encoding="utf-8")


def read(path: Path, job: Job) -> Report:
    """A saved result for the same game, policy and device, in the present version."""
    try:
        # From bytes, so that the BOM or UTF-16 of a Windows shell's redirection is understood.
        report = json.loads(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}; {_REMEDY}") from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not JSON ({error}); {_REMEDY}") from error
    if not isinstance(report, dict) or report.get("format") != FORMAT:
        raise ConfigError(f"{path} is not a result of vecenv bench; {_REMEDY}")
    try:
        _check_and_migrate(report, str(path))
    except ConfigError as error:
        raise ConfigError(f"{error}; {_REMEDY}") from None
    for key, ours in _subject(job).items():
        if (theirs := report.get(key)) != ours:
            raise ConfigError(
                f"{path} was measured with {key}={_shown(theirs)}, not {ours!r}; "
                "give the same GAME, --set, --max-episode-steps, --policy, --device and "
                "--rollout-steps"
            )
    return report


def _check_and_migrate(report: Report, what: str) -> None:
    check_format(report, FORMAT, VERSION, what)
    if report["version"] == 1:
        _migrate_from_1(report)
    report["version"] = VERSION  # all that version 3 has added may be absent
    with reading(what):
        msgspec.convert(report, _Compared)


def _migrate_from_1(report: Report) -> None:
    """Version 1 had no standbys and no policy. Damage is left for the checks that follow."""

    def rows(holder: Any, key: str) -> list[Result]:
        found = holder.get(key) if isinstance(holder, dict) else None
        return [row for row in found if isinstance(row, dict)] if isinstance(found, list) else []

    report["policy"] = None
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


def compare(
    report: Report, saved: Report, settings: Sequence[Setting], tolerance_percent: float
) -> dict[str, Any]:
    """Judge those of `settings` that were saved. One that could not be measured now fails."""
    now = {Setting.of(result): result for result in report["results"]}
    rows = [
        judge(result, now.get(Setting.of(result)), tolerance_percent, usable_cpus())
        for result in saved["results"]
        if Setting.of(result) in settings
    ]
    return {
        "tolerance_percent": tolerance_percent,
        "same_machine": saved.get("machine") == report["machine"],
        "settings": rows,
        "passed": all(row["passed"] for row in rows),
        "conclusive": all(row["verdict"] != INCONCLUSIVE for row in rows),
    }
