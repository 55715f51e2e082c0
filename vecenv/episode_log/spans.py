"""Totals by span of steps, which a log can keep in place of every episode.

A span is the difference between the runner's own totals at its two ends. So it costs nothing for
each episode, and a checkpoint needs to keep only the totals at which the open span began.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from vecenv.episode_log.records import to_line
from vecenv.table.episodes import OUTCOMES
from vecenv.table.stats import Recorder
from vecenv.table.totals import Sums, Totals


class Mark(NamedTuple):
    """A runner's totals at one moment."""

    overall: Sums
    by_tag: dict[str, Sums]


def mark(recorder: Recorder) -> Mark:
    by_tag = {str(tag): recorder.by_tag.sums(row) for tag, row in recorder.tag_rows.items()}
    return Mark(recorder.by_env.overall().sums(), by_tag)


def noted_mark(noted: Any, recorder: Recorder) -> Mark | None:
    """The mark that a checkpoint has kept, unless it is damaged."""
    try:
        found = Mark(*noted)
        for sums in (found.overall, *found.by_tag.values()):
            recorder.by_env.blank().add(0, sums)
    except (TypeError, ValueError, KeyError, AttributeError, OverflowError):
        return None
    return found


def span_lines(run: str, recorder: Recorder, start: Mark, end: Mark) -> list[str]:
    """A line for each tag that has finished an episode in between, and one for the others."""
    tags = [tag for tag, sums in end.by_tag.items() if sums != start.by_tag.get(tag)]
    totals = recorder.by_env.blank(len(tags) + 1)
    totals.add(0, end.overall)
    totals.add(0, start.overall, -1)
    for row, tag in enumerate(tags, 1):
        totals.add(row, end.by_tag[tag])
        if tag in start.by_tag:
            totals.add(row, start.by_tag[tag], -1)
        totals.add(0, totals.sums(row), -1)
    ends = {"begins": start.overall["steps"], "steps": end.overall["steps"]}
    return [
        to_line(run, "span", **ends, tag=tag, **_fields(totals, row))
        for row, tag in enumerate([None, *tags])
        if totals.outcomes[row].sum() > 0
    ]


def _fields(totals: Totals, row: int) -> dict[str, Any]:
    summary, outcomes = totals.summary(row), zip(OUTCOMES, totals.outcomes[row], strict=True)
    reported = {name: n for name, n in zip(totals.names, totals.reported[row], strict=True) if n}
    return {
        **{key: summary[key] for key in ("episodes", "mean_return", "mean_length")},
        "by_group": totals.by_group(row),
        "outcomes": {outcome.value: count for outcome, count in outcomes if outcome and count},
        "figures": {name: totals.figures[row, totals.names.index(name)] for name in reported},
        "reported": reported,
    }
