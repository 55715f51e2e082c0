"""Draws a result: throughput and latency against the number of envs, and where the time goes."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vecenv.bench.advice import rate
from vecenv.bench.saved import Report
from vecenv.bench.settings import FIRST_READY, LOCK_STEP, OVERLAP, Result
from vecenv.bench.shares import PARTS
from vecenv.bench.tables import shares_by_label, subject
from vecenv.errors import ConfigError, pip_install, require
from vecenv.store.draft import Draft

_REMEDY = f"run: {pip_install('matplotlib')}"
_KINDS = (".png", ".svg", ".pdf")
_LINES = {LOCK_STEP: "o-", OVERLAP: "^:", FIRST_READY: "s--"}
_PART_COLOURS = ("#3a8f5c", "#a3d1a0", "#0b6fb8", "#e2a33b", "#d5d8db")


def check(path: Path) -> None:
    """Fail now, rather than after the sweep."""
    if path.suffix.lower() not in _KINDS:
        raise ConfigError(f"cannot plot to {path}; its name must end in {', '.join(_KINDS)}")
    # Importing it now would add to the memory that is measured.
    if importlib.util.find_spec("matplotlib") is None:
        require("matplotlib", _REMEDY)


def draw(report: Report, path: Path) -> None:
    figure = require("matplotlib.figure", _REMEDY).Figure((12, 6.5), layout="constrained")
    above, below = figure.subfigures(2, height_ratios=(5, 2))
    speed, latency = above.subplots(1, 2)
    _draw_sweep(speed, latency, report["results"])
    _draw_shares(below.subplots(), report["results"])
    figure.suptitle(subject(report), parse_math=False)
    with Draft(path) as draft:
        figure.savefig(draft, dpi=100)


def _draw_sweep(speed: Any, latency: Any, results: Sequence[Result]) -> None:
    lines: dict[tuple[str, str], list[Result]] = {}
    for result in results:
        size = "standby" if result["standby"] else "workers"
        lines.setdefault((f"{size}={result[size]}", result["mode"]), []).append(result)
    kinds = list(dict.fromkeys(kind for kind, _ in lines))
    for (kind, mode), line in lines.items():
        envs, colour = [result["envs"] for result in line], f"C{kinds.index(kind)}"
        style = {"color": colour, "fmt": _LINES[mode], "capsize": 3}
        spread = [[abs(r["env_steps_per_s"][e] - rate(r)) for r in line] for e in ("low", "high")]
        label = f"{kind}, {mode}"
        speed.errorbar(envs, list(map(rate, line)), spread, label=label, **style)
        times = [result["latency_ms"] for result in line]
        tails = [[0] * len(line), [max(0, each["p99"] - each["median"]) for each in times]]
        latency.errorbar(envs, [each["median"] for each in times], tails, **style)
    ticks = sorted({result["envs"] for result in results})
    for panel in (speed, latency):
        panel.set(xscale="log", xlabel="envs")
        panel.set_xticks(ticks, map(str, ticks))
        panel.set_xticks([], minor=True)
        panel.grid(alpha=0.3)
    speed.set(title="Env-steps per second: median and range", ylim=(0, None))
    latency.set(title="Step latency in ms: median, up to the 99th percentile", yscale="log")
    latency.yaxis.get_major_locator().set_params(subs=(1, 2, 5))
    latency.yaxis.set_major_formatter("{x:g}")
    latency.yaxis.set_minor_formatter("")
    speed.legend(fontsize=9)


def _draw_shares(panel: Any, results: Sequence[Result]) -> None:
    bars = shares_by_label(results)
    for index, (part, colour) in enumerate(zip(PARTS, _PART_COLOURS, strict=True)):
        left = [100 * sum(shares[each] for each in PARTS[:index]) for shares in bars.values()]
        widths = [100 * shares[part] for shares in bars.values()]
        panel.barh(list(bars), widths, left=left, color=colour, label=part)
    panel.set(title="Where the time goes, in percent", xlim=(0, 100))
    panel.invert_yaxis()
    panel.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=9)
