"""Gathers the figures of logs' runs by env step, for curves and tables."""

from __future__ import annotations

import array
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from vecenv.episode_log.history import Run
from vecenv.episode_log.reader import stream
from vecenv.episode_log.records import Record, flat, is_number
from vecenv.errors import ConfigError

logger = logging.getLogger("vecenv")

_WINS = {"win": 1, "loss": 0, "draw": 0}
_FINEST = 4096  # however many episodes a run has, they are kept in about so many spans

_Value = tuple[str, Any, Any]  # a figure's name, its mean, and of how many values


class Track(NamedTuple):
    """One figure of one run.

    Attributes:
        points: An (N, 3) array of env steps, values and the values' weights.
        is_recorded: It is from the user's own records, and not from episodes.
        reached: The step of its last record, or else of the run's last episode.
        ends_unknown: That record has NaN or infinity for it.
        widest_span: In steps, among the log's totals by span.
    """

    log: str
    points: np.ndarray
    is_recorded: bool
    reached: int
    ends_unknown: bool
    widest_span: int


class Series(NamedTuple):
    """One figure of the runs that are taken together, since they have the same `labels`."""

    game: str
    figure: str
    labels: tuple[Any, ...]
    tracks: list[Track]


class _Request(NamedTuple):
    """The arguments of `series_of`."""

    figures: Sequence[str]
    usual: Callable[[str], Any]
    by: Sequence[str]
    points: int


class _Figures:
    """One run's. `points` are by figure and then by tag, or `None` for a figure nobody wants."""

    def __init__(self, run: Run, request: _Request) -> None:
        self.run, self.game = run, run.header.get("game") or "unnamed game"
        seed, groups = run.header.get("seed"), run.header.get("groups") or {}
        self.settings = ({"seed": seed} if is_number(seed) else {}) | run.settings
        self.points: dict[str, dict[str | None, array.array[float]] | None] = {}
        # A lone group's figures are the game's again.
        self._groups = groups if len(groups) > 1 or request.figures else {}
        self._wanted = request.figures.__contains__ if request.figures else request.usual
        self._by, self._spans = request.by, max(_FINEST, 8 * request.points)
        self._recorded: dict[str, tuple[int, bool]] = {}  # the last step, and if it had no number
        self._played = self._reached = self._widest_span = 0

    def add(self, record: Record) -> None:
        steps, kind = record.get("steps"), record["type"]
        tag = record.get("tag") if kind != "record" and "tag" in self._by else None
        values: Iterable[_Value]
        if kind == "episode":
            self._played += record["length"]
            steps = self._played if steps is None else steps  # the first release wrote no count
            self._reached, values = max(self._reached, steps), _of_episode(record, self._groups)
        elif kind == "span":
            self._reached = max(self._reached, record["steps"])
            self._widest_span = max(self._widest_span, width := record["steps"] - record["begins"])
            steps, values = record["steps"] - width / 2, _of_span(record, self._groups)
        elif kind == "record":
            values = [(*named, 1) for named in flat(record["values"], f"{record['name']}.")]
            for name, value, _ in values:
                now = record["steps"], not is_number(value)
                self._recorded[name] = max(self._recorded.get(name, now), now)
        else:
            return
        for name, value, weight in values:
            if name not in self.points and is_number(value) and weight:
                self.points[name] = {} if kind == "record" or self._wanted(name) else None
            if (by_tag := self.points.get(name)) is not None and is_number(value) and weight:
                points = by_tag.get(tag) or by_tag.setdefault(tag, array.array("d"))
                points.extend((steps or 0, value, weight))
                if len(points) > 12 * self._spans and kind != "record":
                    fewer = span_means(rows := _rows(points), _edges(rows[:, 0], self._spans))[1]
                    by_tag[tag] = array.array("d", fewer.tobytes())

    def labels(self, tag: str | None) -> tuple[Any, ...]:
        own = {"tag": tag, "run": self.run.header["run"], "log": self.run.path}
        found = [own[each] if each in own else self.settings.get(each) for each in self._by]
        return tuple(str(value) if isinstance(value, list) else value for value in found)

    def tracks(self, figure: str) -> Iterator[tuple[tuple[Any, ...], Track]]:
        last = self._recorded.get(figure)
        ending = (*last, 0) if last else (self._reached, False, self._widest_span)
        for tag, points in (self.points.get(figure) or {}).items():
            yield self.labels(tag), Track(self.run.path, _rows(points), last is not None, *ending)


def series_of(
    logs: Sequence[str],
    figures: Sequence[str],
    usual: Callable[[str], Any],
    by: Sequence[str],
    points: int,
) -> list[Series]:
    """In order of game, figure and labels.

    Args:
        figures: Those to gather. If it is empty, `usual` chooses among the logs' figures.
        by: What tells series apart: "tag", "run", "log", or the name of a setting.
        points: Into how many spans the caller will cut the env steps.
    """
    request = _Request(figures, usual, by, points)
    by_run: dict[Run, _Figures] = {}
    for run, record in stream(logs):
        (by_run.get(run) or by_run.setdefault(run, _Figures(run, request))).add(record)
    if not (runs := [run for run in by_run.values() if run.points]):
        raise ConfigError("the logs have no finished episode and no record to draw")
    known = list(dict.fromkeys(name for run in runs for name in run.points))
    figures = figures or [name for name in known if usual(name)] or known[:1]
    _check_among(figures, known, "the logs have no figure")
    settings = dict.fromkeys(name for run in runs for name in run.settings)
    _check_among(by, ["tag", "run", "log", *settings], "runs cannot be told apart by")
    found: list[Series] = []
    for game in dict.fromkeys(run.game for run in runs):
        own = [run for run in runs if run.game == game]
        _mention_missing_ranks(own)
        _mention_unlike_settings(own)
        for figure in dict.fromkeys(figures):
            found += _grouped(own, figure)
    return found


def inner_edges(tracks: Sequence[Track], spans: int) -> np.ndarray:
    """Those of equal spans of the tracks' steps, and no more spans than a log itself has.

    Otherwise a log's short last span would have one to itself, and its few episodes be the result.
    """
    steps = np.concatenate([track.points[:, 0] for track in tracks])
    if widest := max(track.widest_span for track in tracks):
        spans = min(spans, int(np.ptp(steps) // widest) + 1)
    return _edges(steps, spans)


def _edges(steps: np.ndarray, spans: int) -> np.ndarray:
    return np.linspace(steps.min(), steps.max(), spans + 1)[1:-1]


def span_means(points: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The spans that have points, and for each one point that stands for them."""
    spans, which = np.unique(np.searchsorted(edges, points[:, 0]), return_inverse=True)
    weights = np.bincount(which, points[:, 2])
    means = [np.bincount(which, column * points[:, 2]) / weights for column in points.T[:2]]
    return spans, np.stack([*means, weights], 1)


def _rows(points: array.array[float]) -> np.ndarray:
    return np.array(points).reshape(-1, 3)


def _of_episode(record: Record, groups: Record) -> Iterator[_Value]:
    returns, mean = record["returns"], record.get("mean_return")
    is_known = bool(returns) and None not in returns
    if "mean_return" not in record and is_known:
        mean = sum(returns) / len(returns)
    yield "return", mean, 1
    yield "total_return", sum(returns) if is_known else None, 1
    absent = record.get("absent") or ()
    for name, agents in groups.items() if is_known else ():
        if earned := [returns[at] for at in agents if at < len(returns) and at not in absent]:
            yield f"return.{name}", sum(earned) / len(earned), 1
            yield f"total_return.{name}", sum(earned), 1
    yield "win_rate", _WINS.get(record.get("outcome") or ""), 1
    yield "length", record["length"], 1
    for name, value in (record.get("figures") or {}).items():
        yield _figure_name(name), value, 1


def _of_span(record: Record, groups: Record) -> Iterator[_Value]:
    count, by_group, outcomes = record["episodes"], record["by_group"], record["outcomes"]
    total = sum((own["total_return"] or 0) * own["episodes"] for own in by_group.values())
    yield "return", record.get("mean_return"), count
    yield "total_return", total / max(count, 1), count
    for name, own in by_group.items() if groups else ():
        yield f"return.{name}", own["mean_return"], own["episodes"]
        yield f"total_return.{name}", own["total_return"], own["episodes"]
    battles = sum(outcomes.values())
    yield "win_rate", outcomes.get("win", 0) / max(battles, 1), battles
    yield "length", record.get("mean_length"), count
    for name, reported in record["reported"].items():
        if is_number(summed := record["figures"].get(name)):
            yield _figure_name(name), summed / max(reported, 1), reported


def _figure_name(name: str) -> str:
    """A game's figure must not be mixed into one of ours."""
    return f"figure_{name}" if name in ("return", "total_return", "win_rate", "length") else name


def _check_among(names: Iterable[str], known: Sequence[str], objection: str) -> None:
    for name in names:
        if name not in known:
            raise ConfigError(f"{objection} {name!r}; choose from {', '.join(known)}")


def _mention_missing_ranks(runs: Sequence[_Figures]) -> None:
    for run in (each.run for each in runs):
        if run.logged_ranks < (ranks := run.header.get("ranks") or 0):
            logger.warning(
                "%s: a run has logs of only %d of its %d ranks, and the others' steps are left out",
                *(run.path, run.logged_ranks, ranks),
            )


def _mention_unlike_settings(runs: Sequence[_Figures]) -> None:
    """A mean over different experiments looks just like one over seeds."""
    firsts: dict[tuple[Any, ...], Record] = {}
    unlike: set[str] = set()
    for run in runs:
        first = firsts.setdefault(run.labels(None), run.settings)
        names = first.keys() | run.settings.keys()
        unlike |= {name for name in names if first.get(name) != run.settings.get(name)}
    if shown := sorted(name for name in unlike if "seed" not in name):
        logger.warning(
            "one mean of %s joins runs that differ in %s; --by %s parts them",
            runs[0].game,
            ", ".join(shown),
            shown[0],
        )


def _grouped(runs: Sequence[_Figures], figure: str) -> list[Series]:
    found: dict[tuple[Any, ...], list[Track]] = {}
    for run in runs:
        for labels, track in run.tracks(figure):
            found.setdefault(labels, []).append(track)
    in_order = sorted(found, key=lambda labels: list(map(_order, labels)))
    return [Series(runs[0].game, figure, labels, found[labels]) for labels in in_order]


def _order(label: Any) -> tuple[bool, Any]:
    return (False, label) if is_number(label) else (True, str(label or ""))
