"""A table of final and best results over runs, as CSV or Markdown."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vecenv.episode_log.over_runs import bootstrap, interquartile_mean, mean_of
from vecenv.episode_log.records import is_number
from vecenv.episode_log.series import Series, inner_edges, series_of, span_means
from vecenv.store.draft import Draft

SUFFIXES = (".csv", ".md")
_USUAL = re.compile(
    r"(total_)?return(\..*)?|(.*\.)?win_rate|.*\.(mean_return|total_return)", re.DOTALL
)
_RESULTS = ("final_mean", "final_iqm", "best_mean", "best_iqm")
# What a spreadsheet would take for a formula, a number, a date or a truth value.
_NOT_TEXT = re.compile(
    r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20].*|[\t\r].*|[\s($.]*\d[\d\s.,:/%)+\-e]*|true|false",
    re.IGNORECASE | re.DOTALL,
)
_MARKUP = re.compile(r"[\\`*\[\]|~$!]|(?<![^\W_])_|_(?![^\W_])")


class Row(NamedTuple):
    """`results` has a value and the two ends of its interval for each of `_RESULTS`."""

    names: tuple[Any, ...]
    runs: int
    steps: int
    results: list[tuple[float, float, float]]


def write_table(
    logs: Sequence[str], figures: Sequence[str], by: Sequence[str], points: int, path: Path
) -> None:
    """A row for each game, figure and value of `by`. By default, the returns and win rates."""
    rows = [_row(each, points) for each in series_of(logs, figures, _USUAL.fullmatch, by, points)]
    heading = ["game", *by, "figure", "runs", "steps"]
    is_csv = path.suffix.lower() == ".csv"
    # Excel reads UTF-8 only after a byte order mark. JSON can spell half of a surrogate pair.
    encoding = "utf-8-sig" if is_csv else "utf-8"
    with Draft(path) as draft, draft.open("w", -1, encoding, "replace", newline="") as file:
        if is_csv:
            csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(_cells(heading, rows))
        else:
            file.writelines(f"| {' | '.join(line)} |\n" for line in _markdown(heading, rows))


def _row(series: Series, points: int) -> Row:
    """A run's values are those that it recorded at each step, or else its means by span."""
    finals, bests = [], []
    for run in series.runs:
        edges = np.unique(run[:, 0]) if series.is_recorded else inner_edges([run], points)
        values = span_means(run, edges)[1][:, 1]
        finals.append(values[-1])
        bests.append(values.max())
    results = [
        (float(estimate(values)), *bootstrap(values, estimate))
        for values in map(np.array, (finals, bests))
        for estimate in (mean_of, interquartile_mean)
    ]
    return Row((series.game, *series.labels, series.figure), len(finals), series.reached, results)


def _cells(heading: Sequence[str], rows: Sequence[Row]) -> list[list[Any]]:
    results = [name + end for name in _RESULTS for end in ("", "_low", "_high")]
    lines: list[list[Any]] = [[*heading, *results]]
    for row in rows:
        numbers = ["" if math.isnan(each) else each for result in row.results for each in result]
        lines.append([*row.names, row.runs, row.steps, *numbers])
    return [list(map(_cell, line)) for line in lines]


def _cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _NOT_TEXT.fullmatch(value) else value


def _markdown(heading: Sequence[str], rows: Sequence[Row]) -> list[list[str]]:
    titles = [name.replace("_", " ").replace("iqm", "IQM") for name in _RESULTS]
    lines = [[*map(_text, heading), *titles], ["---"] * (len(heading) - 2) + ["---:"] * 6]
    for row in rows:
        results = [
            _number(value) + ("" if math.isnan(low) else f" [{_number(low)}, {_number(high)}]")
            for value, low, high in row.results
        ]
        lines.append([*map(_text, row.names), str(row.runs), f"{row.steps:,}", *results])
    return lines


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def _text(value: Any) -> str:
    words = str(value) if is_number(value) else " ".join(str(value).split())
    return _MARKUP.sub(r"\\\g<0>", words).replace("&", "&amp;").replace("<", "&lt;")
