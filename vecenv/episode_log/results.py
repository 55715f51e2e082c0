"""A table of final and best results over runs, as CSV or Markdown."""

from __future__ import annotations

import csv
import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vecenv.episode_log.over_runs import bootstrap, interquartile_mean, mean_of
from vecenv.episode_log.series import Series, inner_edges, series_of, span_means
from vecenv.store.draft import Draft

logger = logging.getLogger("vecenv")

SUFFIXES = (".csv", ".md")
_USUAL = re.compile(
    r"(total_)?return(\..*)?|(.*\.)?win_rate|.*\.(mean_return|total_return)", re.DOTALL
)
_RESULTS = ("final_mean", "final_iqm", "best_mean", "best_iqm")
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@#\uff1d\uff0b\uff0d\uff20]")
_MONTHS = "january february march april may june july august september october november december"
# With digits and no other words than these, a spreadsheet may see a number, a date or a time.
_IN_NUMBERS = {"e", "am", "pm", *[name[:size] for name in _MONTHS.split() for size in (3, 4, 9)]}
_LEAST_SHARE = 0.9  # of the longest run's steps, for a run that counts as finished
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
    found = series_of(logs, figures, _USUAL.fullmatch, by, points)
    for doubt in dict.fromkeys(doubt for each in found for doubt in _doubts(each)):
        logger.warning("%s", doubt)
    rows = [_row(each, points) for each in found]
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
    for track in series.tracks:
        edges = np.unique(track.points[:, 0]) if track.is_recorded else inner_edges([track], points)
        values = span_means(track.points, edges)[1][:, 1]
        finals.append(math.nan if track.ends_unknown else values[-1])
        bests.append(values.max())
    results = [
        (math.nan,) * 3
        if np.isnan(values).any()
        else (float(estimate(values)), *bootstrap(values, estimate))
        for values in map(np.array, (finals, bests))
        for estimate in (mean_of, interquartile_mean)
    ]
    reached = min(track.reached for track in series.tracks)
    return Row((series.game, *series.labels, series.figure), len(finals), reached, results)


def _doubts(series: Series) -> Iterator[str]:
    longest = max(track.reached for track in series.tracks)
    for track in series.tracks:
        if track.ends_unknown:
            yield f"{track.log}: a run's last {series.figure} is no number, so it has no final one"
        if track.reached < _LEAST_SHARE * longest:
            yield (
                f"{track.log}: a run that stops at step {track.reached:,} is counted with one "
                f"of {longest:,} steps"
            )


def _cells(heading: Sequence[str], rows: Sequence[Row]) -> list[list[Any]]:
    results = [name + end for name in _RESULTS for end in ("", "_low", "_high")]
    lines: list[list[Any]] = [[*heading, *results]]
    for row in rows:
        numbers = ["" if math.isnan(each) else each for result in row.results for each in result]
        lines.append([*row.names, row.runs, row.steps, *numbers])
    return [list(map(_cell, line)) for line in lines]


def _cell(value: Any) -> Any:
    """A quote keeps text from becoming a formula, a number, a date or a truth value."""
    if not isinstance(value, str):
        return value
    words = set(re.findall(r"[^\W\d]+", value.lower()))
    is_number = words <= _IN_NUMBERS and any(map(str.isdigit, value))
    is_flag = value.strip().lower() in ("true", "false")
    return f"'{value}" if is_number or is_flag or _FORMULA.match(value) else value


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
    words = "" if value is None else " ".join(str(value).split())
    return _MARKUP.sub(r"\\\g<0>", words).replace("&", "&amp;").replace("<", "&lt;")
