"""Learning curves: the mean over runs by env step, and a band around it."""

from __future__ import annotations

import itertools
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vecenv.episode_log.over_runs import bootstrap, mean_of
from vecenv.episode_log.series import Series, inner_edges, series_of, span_means

logger = logging.getLogger("vecenv")

MOST_CURVES = 20
_USUALLY_DRAWN = re.compile(r"return(\..*)?|win_rate", re.DOTALL)


class Curve(NamedTuple):
    """One line and its band. `has_all` says whether every run reaches each point."""

    label: str
    runs: int
    steps: np.ndarray
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    has_all: np.ndarray


class Panel(NamedTuple):
    game: str
    figure: str
    curves: list[Curve]


def panels_of(
    logs: Sequence[str],
    figures: Sequence[str] = (),
    by: Sequence[str] = (),
    points: int = 50,
    band: str = "deviation",
) -> list[Panel]:
    """One for each figure of each game that has it: by default the returns and the win rate.

    Args:
        by: What gets a curve of its own: "tag", "run", "log", or the name of a setting.
        points: Into how many equal spans the env steps are cut.
        band: The runs' standard "deviation" to either side, or the mean's bootstrap "interval".
    """
    panels, found = [], series_of(logs, figures, _USUALLY_DRAWN.fullmatch, by, points)
    for (game, figure), same in itertools.groupby(found, lambda each: (each.game, each.figure)):
        drawn = _largest(list(same))
        edges = inner_edges([track for each in drawn for track in each.tracks], points)
        panels.append(Panel(game, figure, [_curve(each, by, edges, band) for each in drawn]))
    return panels


def _largest(series: list[Series]) -> list[Series]:
    if len(series) > MOST_CURVES:
        logger.warning(
            "of %d curves of %s, only the %d with most data are drawn",
            len(series),
            series[0].figure,
            MOST_CURVES,
        )
    sizes = np.array([sum(track.points[:, 2].sum() for track in each.tracks) for each in series])
    return [series[at] for at in sorted(np.argsort(-sizes, kind="stable")[:MOST_CURVES])]


def _curve(series: Series, by: Sequence[str], edges: np.ndarray, band: str) -> Curve:
    """Each run has the same weight, however many episodes it played in a span."""
    runs = [track.points for track in series.tracks]
    spans, pooled = span_means(np.concatenate(runs), edges)
    table = np.empty((len(runs), len(spans)))
    for row, run in zip(table, runs, strict=True):
        own_spans, means = span_means(run, edges)
        row[:] = np.interp(spans, own_spans, means[:, 1], left=np.nan, right=np.nan)
    mean, present = np.nanmean(table, axis=0), np.isfinite(table).sum(axis=0)
    if band == "interval":
        low, high = np.transpose([bootstrap(each[np.isfinite(each)], mean_of) for each in table.T])
    else:
        spread = np.sqrt(np.nansum((table - mean) ** 2, axis=0) / np.maximum(present - 1, 1))
        low, high = mean - spread, mean + spread
    label = ", ".join(
        (label or "no tag") if name in ("tag", "run", "log") else f"{name}={label}"
        for name, label in zip(by, series.labels, strict=True)
    )
    return Curve(label, len(table), pooled[:, 0], mean, low, high, present == len(table))
