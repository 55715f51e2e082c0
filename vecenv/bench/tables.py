"""A result as text. No column is ever cut short, however narrow the terminal."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vecenv.bench.advice import collector_line, noise, passed_over, rate
from vecenv.bench.machine import machine_in_words
from vecenv.bench.saved import Report
from vecenv.bench.settings import FIRST_READY, Result, Setting
from vecenv.bench.shares import PARTS
from vecenv.bench.verdicts import DISTURBED, INCONCLUSIVE


def as_text(report: Report, width: float = math.inf) -> str:
    """Where the table of settings would be wider than `width`, it is split in two."""
    results = report["results"]
    parts = [
        f"{subject(report)} on {machine_in_words(report['machine'])}"
        + (f" ({report['core']})" if "core" in report else ""),
        _sweep(results, width),
        "\n".join(_remarks(report)),
        _shares(results),
        _comparison(report["comparison"]) if "comparison" in report else "",
        *[_advice(each, results, report.get("device")) for each in report["recommended"]],
    ]
    return "\n\n".join(filter(None, parts))


def subject(report: Report) -> str:
    device = report.get("device")
    policy = report["policy"] or (device and "a small network")
    text = str(report["game"]) + (f" played by {policy}" if policy else "")
    return text + (f" ({device}, rollouts of {report['rollout_steps']} steps)" if device else "")


def shares_by_label(results: Sequence[Result]) -> dict[str, dict[str, float]]:
    """Where the time goes, for the caller and the workers of each setting that has shares."""
    return {
        f"{Setting.of(result)}: {who}": shares
        for result in results
        for who, shares in (result["time_shares"] or {}).items()
    }


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _columns(lines: Sequence[Sequence[str]]) -> str:
    """The first column is aligned to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index == 0 else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    )


def _with_spread(rates: Mapping[str, float]) -> str:
    half = noise(rates) / rates["median"] if rates["median"] else 0
    return f"{_number(rates['median'])} {f'+-{half:.0%}':>5}"


def _sweep(results: Sequence[Result], width: float) -> str:
    names = ["mode", "envs", "workers"] + ["standby"] * any(each["standby"] for each in results)
    header = [*names, "env-steps/s", "agent-steps/s", "median ms", "p99 ms", "start s", "MB"]
    lines = [
        [
            *[str({**result, "workers": Setting.of(result).processes}[key]) for key in names],
            _with_spread(result["env_steps_per_s"]),
            _with_spread(result["agent_steps_per_s"]),
            *[_number(result["latency_ms"][key]) for key in ("median", "p99")],
            f"{result['start_s']:.2f}",
            f"{result['memory_mb']:,.0f}",
        ]
        for result in results
    ]
    table = _columns([header, *lines])
    if max(map(len, table.splitlines())) <= width:
        return table
    cut = len(names) + 2
    rates = _columns([line[:cut] for line in (header, *lines)])
    costs = _columns([line[: len(names)] + line[cut:] for line in (header, *lines)])
    return f"{rates}\n\n{costs}"


def _remarks(report: Report) -> Iterator[str]:
    results = report["results"]
    by_reason: dict[str, list[str]] = {}
    for skipped in report["skipped"]:
        by_reason.setdefault(skipped["reason"], []).append(f"  {Setting.of(skipped)}")
    for reason, settings in by_reason.items():
        yield "\n".join([f"Skipped ({reason}):", *settings])
    for result in results:
        if result["faults"]:
            yield f"{Setting.of(result)} had {result['faults']} faults, which cost time."
    if unended := sum(not result["episodes"] for result in results):
        yield (
            f"In {unended} of {len(results)} settings no episode ended, so resets are left out; "
            "raise --seconds to take them in."
        )
    if busy := sum(each.get("quiet_speedup", {}).get("high", 1) > DISTURBED for each in results):
        yield (
            f"In {busy} of {len(results)} settings other processes took CPU time from this run, "
            "so a quiet machine may be faster."
        )
    if (fastest := passed_over(results)) is not None:
        yield (
            f"{Setting.of(fastest)} was the fastest, but its gain is within the noise; "
            "raise --seconds to tell."
        )


def _shares(results: Sequence[Result]) -> str:
    lines = [
        [label, *[f"{shares[part]:.0%}" if shares[part] else "-" for part in PARTS]]
        for label, shares in shares_by_label(results).items()
    ]
    return _columns([["Where the time goes", *PARTS], *lines]) if lines else ""


def _comparison(comparison: Mapping[str, Any]) -> str:
    rows = comparison["settings"]
    lines = [["Against the saved env-steps/s", "saved", "now", "change", "CPU time", ""]]
    for row in rows:
        is_measured = row["now"] is not None
        lines.append(
            [
                str(Setting.of(row)),
                _number(row["saved"]),
                _number(row["now"]) if is_measured else "-",
                _change(row["saved"], row["now"]),
                _change(row["saved_cpu_us"], row["now_cpu_us"]),
                row["verdict"] if row["passed"] else row["verdict"].upper(),
            ]
        )
    unsure = sum(row["verdict"] == INCONCLUSIVE for row in rows)
    verdict = "Failed" if not comparison["passed"] else "Inconclusive" if unsure else "Passed"
    text = f"{_columns(lines)}\n{verdict}, allowing {comparison['tolerance_percent']:g}%."
    if unsure:
        text += (
            f" In {unsure} of {len(rows)} settings, a busier or slower machine in one of the runs, "
            "or uneven rounds, may have made or hidden a slowdown; measure again on a quiet one."
        )
    if not comparison["same_machine"]:
        text += " The saved result is from a different machine or Python."
    return text


def _change(saved: float | None, now: float | None) -> str:
    return "-" if saved is None or now is None else f"{now / saved - 1:+.0%}"


def _advice(advice: Mapping[str, Any], results: Sequence[Result], device: str | None) -> str:
    result = next(each for each in results if Setting.of(each) == Setting.of(advice))
    how = "send() and recv()" if advice["mode"] == FIRST_READY else "step()"
    if device is not None:
        how = collector_line(device, advice["mode"])
    lines = [
        f"{size}={advice[size]} is the largest that was tried; a larger --{size} may be faster."
        for size in advice["largest_tried"]
    ]
    lines += [f"For {_number(rate(result))} env-steps/s with {how}, use", advice["make"]]
    return "\n".join(lines)
