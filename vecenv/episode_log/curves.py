"""Turns logs into learning curves: the mean and the spread over runs, by env step."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from vecenv.episode_log.reader import read_log
from vecenv.episode_log.records import Record
from vecenv.errors import ConfigError

logger = logging.getLogger("vecenv")

MOST_CURVES = 20
_USUAL = ("return", "win_rate")
_WINS = {"win": 1, "loss": 0, "draw": 0}

_Point = tuple[int, float]  # env steps, and a value


class Curve(NamedTuple):
    """One line and its band.

    Attributes:
        spread: The standard deviation over runs, and 0 where there is only one.
        has_all: Whether every run reaches that point.
    """

    label: str
    runs: int
    steps: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    has_all: np.ndarray


class Panel(NamedTuple):
    game: str
    figure: str
    curves: list[Curve]


@dataclass(eq=False)
class _Run:
    """One run of a log. `points` are by figure, and then by tag."""

    log: str
    id: str
    game: str = "unnamed game"
    settings: Record = field(default_factory=dict)
    points: dict[str, dict[str | None, list[_Point]]] = field(default_factory=dict)
    played: int = 0

    def add(self, record: Record) -> None:
        steps, tag = record.get("steps"), None
        if record["type"] == "episode":
            self.played, tag = self.played + record["length"], record.get("tag")
        steps = self.played if steps is None else steps  # the first release wrote no count
        for name, value in _figures(record):
            if isinstance(value, (int, float)) and abs(value) <= sys.float_info.max:
                self.points.setdefault(name, {}).setdefault(tag, []).append((steps, value))

    def label(self, by: str, tag: str | None) -> str:
        own = {"tag": tag or "no tag", "run": self.id, "log": self.log}
        return own[by] if by in own else f"{by}={self.settings.get(by)}"


def panels_of(
    logs: Sequence[str],
    figures: Sequence[str] = (),
    by: Sequence[str] = (),
    points: int = 50,
) -> list[Panel]:
    """One for each figure of each game that has it.

    Args:
        figures: By default the return and the win rate.
        by: What gets a curve of its own: "tag", "run", "log", or the name of a setting.
        points: Into how many equal spans the env steps are cut.
    """
    runs = [run for log in dict.fromkeys(logs) for run in _runs(log) if run.points]
    if not runs:
        raise ConfigError("the logs have no finished episode and no record to draw")
    known = list(dict.fromkeys(name for run in runs for name in run.points))
    figures = figures or [name for name in _USUAL if name in known] or known[:1]
    _check_among(figures, known, "the logs have no figure")
    settings = dict.fromkeys(name for run in runs for name in run.settings)
    _check_among(by, ["tag", "run", "log", *settings], "runs cannot be told apart by")
    panels = []
    for game in dict.fromkeys(run.game for run in runs):
        own = [run for run in runs if run.game == game]
        _mention_unlike_settings(own, by)
        for figure in dict.fromkeys(figures):
            if groups := _grouped(own, figure, by):
                panels.append(Panel(game, figure, _curves(groups, points)))
    return panels


def _runs(log: str) -> list[_Run]:
    runs: list[_Run] = []
    by_id: dict[str, _Run] = {}
    for record in read_log(log):
        if record["type"] not in ("run", "episode", "record"):
            continue
        if record["type"] == "run" or record["run"] not in by_id:
            runs.append(_Run(log, record["run"]))
            by_id[record["run"]] = runs[-1]
        run = by_id[record["run"]]
        if record["type"] == "run":
            run.game = record.get("game") or run.game
            if isinstance(settings := record.get("settings"), dict):  # a namespace is kept as text
                run.settings = dict(_flat(settings))
        else:
            run.add(record)
    return runs


def _figures(record: Record) -> Iterator[tuple[str, Any]]:
    if record["type"] == "record":
        yield from _flat(record["values"], f"{record['name']}.")
        return
    returns, mean = record["returns"], record.get("mean_return")
    if "mean_return" not in record and returns and None not in returns:
        mean = sum(returns) / len(returns)
    own = {"return": mean, "win_rate": _WINS.get(record.get("outcome") or "")}
    yield from {**(record.get("figures") or {}), **own, "length": record["length"]}.items()


def _flat(values: Record, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _check_among(names: Iterable[str], known: Sequence[str], objection: str) -> None:
    for name in names:
        if name not in known:
            raise ConfigError(f"{objection} {name!r}; choose from {', '.join(known)}")


def _mention_unlike_settings(runs: Sequence[_Run], by: Sequence[str]) -> None:
    """A mean over different experiments looks just like one over seeds."""
    firsts: dict[tuple[str, ...], Record] = {}
    unlike: set[str] = set()
    for run in runs:
        first = firsts.setdefault(tuple(run.label(each, None) for each in by), run.settings)
        names = first.keys() | run.settings.keys()
        unlike |= {name for name in names if first.get(name) != run.settings.get(name)}
    if shown := sorted(name for name in unlike if "seed" not in name):
        logger.warning(
            "one curve of %s joins runs that differ in %s; --by %s parts them",
            runs[0].game,
            ", ".join(shown),
            shown[0],
        )


def _grouped(runs: Sequence[_Run], figure: str, by: Sequence[str]) -> dict[str, list[np.ndarray]]:
    """For each label, the points of each run, as (N, 2)."""
    groups: dict[str, dict[_Run, list[_Point]]] = {}
    for run in runs:
        for tag, points in run.points.get(figure, {}).items():
            label = ", ".join(run.label(each, tag) for each in by)
            groups.setdefault(label, {}).setdefault(run, []).extend(points)
    largest = sorted(groups, key=lambda label: -sum(map(len, groups[label].values())))
    if len(largest) > MOST_CURVES:
        logger.warning(
            "of %d curves of %s, only the %d with most data are drawn",
            len(largest),
            figure,
            MOST_CURVES,
        )
    return {
        label: [np.array(points, float) for points in groups[label].values()]
        for label in sorted(largest[:MOST_CURVES])
    }


def _curves(groups: dict[str, list[np.ndarray]], points: int) -> list[Curve]:
    steps = np.concatenate([run[:, 0] for runs in groups.values() for run in runs])
    inner_edges = np.linspace(steps.min(), steps.max(), points + 1)[1:-1]
    return [_curve(label, runs, inner_edges) for label, runs in groups.items()]


def _curve(label: str, runs: Sequence[np.ndarray], inner_edges: np.ndarray) -> Curve:
    """Each run has the same weight, however many episodes it played in a span."""
    spans, steps, _ = _span_means(np.concatenate(runs), inner_edges)
    table = np.empty((len(runs), len(spans)))
    for row, run in zip(table, runs, strict=True):
        own_spans, _, values = _span_means(run, inner_edges)
        row[:] = np.interp(spans, own_spans, values, left=np.nan, right=np.nan)
    mean, present = np.nanmean(table, axis=0), np.isfinite(table).sum(axis=0)
    variance = np.nansum((table - mean) ** 2, axis=0) / np.maximum(present - 1, 1)
    return Curve(label, len(runs), steps, mean, np.sqrt(variance), present == len(runs))


def _span_means(points: np.ndarray, inner_edges: np.ndarray) -> tuple[np.ndarray, ...]:
    """The spans that have points, and the mean step and the mean value in each."""
    spans, which = np.unique(np.searchsorted(inner_edges, points[:, 0]), return_inverse=True)
    return spans, *(np.bincount(which, column) / np.bincount(which) for column in points.T)
