"""Writes a runner's episodes and faults, and the user's own figures, as they come."""

from __future__ import annotations

import contextlib
import itertools
import json
import logging
import numbers
import operator
import os
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vecenv.arguments import optional, require_int
from vecenv.episode_log import place as places
from vecenv.episode_log import ranks, spans
from vecenv.episode_log.backlog import Backlog, Past
from vecenv.episode_log.episodes import Finished, Played, episode_lines, finished_in
from vecenv.episode_log.file import LogFile
from vecenv.episode_log.place import Place
from vecenv.episode_log.records import Record, checked_values, to_json, to_line
from vecenv.errors import ConfigError
from vecenv.runner.runner import Runner, engine_of
from vecenv.supervisor.interrupts import Hold
from vecenv.table.episodes import as_columns
from vecenv.table.stats import Fault

logger = logging.getLogger("vecenv")


class EpisodeLog:
    """Logs a runner's episodes and faults to a JSON Lines file. `with` closes it.

    A checkpoint of the runner remembers how far the log had got. If the runner has loaded a
    checkpoint, or loads one later, and the file holds that run, the log goes on from there.

    When the file cannot be written, as on a full disk, a call raises `OSError`. The file stays
    readable, and the next call writes what this one could not.

    Args:
        envs: The runner to log.
        path: The file, which is made if need be. What it holds already is never changed. Each rank
            but the first writes beside it, as to `episodes.rank1.jsonl` for `episodes.jsonl`.
        settings: Anything to keep with the run, such as hyperparameters.
        span_steps: In place of every episode, logs their totals once in so many env steps of this
            runner. That keeps the log of a fast game small, and costs nothing for each episode.

    Raises:
        ConfigError: The file cannot be written, is damaged or no episode log, or is in use by
            another run.
    """

    _place: Place

    def __init__(
        self,
        envs: Runner,
        path: str | os.PathLike[str],
        *,
        settings: Mapping[str, Any] | None = None,
        span_steps: int | None = None,
    ) -> None:
        self._envs, self._settings = envs, settings or {}
        self._recorder = engine_of(envs).recorder
        self._span_steps: int | None = optional(require_int, "span_steps", span_steps)
        to_json({"settings": self._settings})  # so that bad settings leave no file behind
        self._file = LogFile(ranks.path_of(Path(path), engine_of(envs).settings.rank))
        # The runner's steps, and the episodes that the log has if `write` gets them at that count.
        self._taken: tuple[int, set[tuple[int, int]]] = (-1, set())
        self._backlog = Backlog(envs)
        self._recorder.watchers.append(self._backlog)
        self._unwatch = weakref.finalize(self, self._recorder.watchers.remove, self._backlog)
        try:
            # A resume takes records back, so it is not written until the run has really gone on.
            self._has_begun = not self._begin_or_resume()
            if self._has_begun:
                self._flush()
        except BaseException:
            self._release()
            raise

    def __enter__(self) -> EpisodeLog:
        return self

    def __exit__(self, exception_type: object, *exception: object) -> None:
        has_gone_on = self._has_begun and engine_of(self._envs).notes is self._notes
        if exception_type is None or has_gone_on or self._file.closed:
            self.close()
            return
        with contextlib.closing(self._file):  # the run failed straight after loading its state
            self._unwatch()
            if self._has_begun:
                self._file.flush()

    def write(self, batch: Played) -> None:
        """Log a batch's finished episodes, and any new faults. Call it after every step.

        With a `Collector`, give it every rollout instead.

        Raises:
            ConfigError: The log is closed.
        """
        is_loaded = engine_of(self._envs).notes is not self._notes
        if self._span_steps:
            finished, is_due = None, self._span_is_over(int(self._recorder.by_env.steps.sum()))
        else:
            is_due = bool(finished := finished_in(batch, self._envs.spec.family))
        has_news = is_due or self._backlog.faults or self._backlog.episodes
        if self._file.is_up_to_date and not (has_news or is_loaded):
            return
        with Hold():  # Ctrl-C must not part the file from the place
            steps = self._add_news(finished, is_write=True)
            if self._span_is_over(steps):
                self._end_span(spans.mark(self._recorder))
            try:
                self._flush()
            except OSError:
                self._taken = steps, set(finished.identities() if finished else ())
                raise

    def record(self, name: str, values: Mapping[str, Any]) -> None:
        """Log figures of your own, such as losses or `evaluate`'s result, at the present step.

        Args:
            name: What to call the record, such as "eval".
            values: Numbers by name. Tensors, arrays, lists and dicts of numbers will do too.

        Raises:
            ConfigError: The name is empty, a value is not made of numbers, or the log is closed.
        """
        values = checked_values(name, values)
        with Hold():
            steps = self._add_news()
            self._add([to_line(self._place.run, "record", steps=steps, name=name, values=values)])
            self._flush()

    def close(self) -> None:
        """Log the runner's summary and close the file.

        It is safe to repeat, and to call after the runner has closed.
        """
        if not self._file.closed:
            try:
                with Hold():
                    self._add_news()
                    summary = {
                        f"figure_{key}" if key in ("version", "type", "run", "time") else key: value
                        for key, value in self._envs.stats.summary().items()
                    }
                    summary["by_group"] = self._envs.stats.by_group()
                    if by_tag := self._envs.stats.by_tag():
                        summary["by_tag"] = by_tag
                    # The place stays before these, which a run that goes on takes back.
                    self._file.add(self._span_lines(spans.mark(self._recorder)))
                    self._file.add([to_line(self._place.run, "summary", **summary)])
                    self._flush()
            finally:
                self._release()

    def _release(self) -> None:
        self._unwatch()
        self._file.close()

    def _span_is_over(self, steps: int) -> bool:
        size = self._span_steps
        return size is not None and steps // size > self._place.span.overall["steps"] // size

    def _span_lines(self, end: spans.Mark) -> list[str]:
        run, start = self._place.run, self._place.span
        return spans.span_lines(run, self._recorder, start, end) if start else []

    def _end_span(self, end: spans.Mark) -> None:
        self._add(self._span_lines(end))
        self._place = self._place._replace(span=end)

    def _begin_or_resume(self, **fields: str) -> bool:
        """Return whether the log goes on from a checkpoint."""
        envs, part, past = self._envs, os.urandom(6).hex(), self._backlog.past
        noted = places.noted(envs) if engine_of(envs).loaded_at is not None else []
        place, later = places.find(noted, self._file.records() if noted else (), past.totals.steps)
        if place is not None:
            run, kind, owed = place.run, "resume", _unlogged(place, later, past)
            own: Record = {"part": part, "follows": place.part, "keeps": place.records}
        else:
            run, kind, owed, own = part, "run", [], _header(envs)
        self._file.add([to_line(run, kind, **own, settings=self._settings, **fields)])
        self._notes = engine_of(envs).notes
        begun = spans.noted_mark(place and place.span, self._recorder)
        self._place = Place(run, part, 0, past.totals.faults, None, begun or past.mark)
        if not self._span_steps:  # but the run may have kept spans until now
            self._end_span(past.mark)
            self._place = self._place._replace(episodes=past.totals.episodes, span=None)
        self._add([to_line(run, record["type"], **record) for record in owed])
        self._taken = past.totals.steps, _episodes_among(owed)
        return place is not None

    def _follow_load(self) -> None:
        """If a state has been loaded since the last line, go where that has the log."""
        if engine_of(self._envs).notes is self._notes:
            return
        self._backlog.follow_load()
        with contextlib.suppress(OSError):  # the state's place may lie among the waiting lines
            self._file.flush()
        place = self._place
        if place.part == place.run and not place.records:  # opened only to go on from this state
            self._begin_or_resume(instead_of=place.run)
        else:
            self._begin_or_resume()

    def _add_news(self, finished: Finished | None = None, is_write: bool = False) -> int:
        """Add the new faults and episodes, and return the runner's steps."""
        if self._file.closed:
            raise ConfigError("the episode log is closed; open another")
        self._follow_load()
        run, dealt_with = self._place.run, self._place.episodes
        totals = engine_of(self._envs).totals()
        now, faults, unseen = totals.steps, self._backlog.faults, self._backlog.episodes
        lines = [to_line(run, "fault", steps=now, **_fault_fields(fault)) for fault in faults]
        if unseen and not self._span_steps:
            columns = as_columns(unseen, self._envs.spec.family)
            lines += episode_lines(run, columns, [now] * len(unseen))
        entries = [(now, line) for line in lines]
        if finished is not None:
            steps = (now - finished.later).tolist()
            own = zip(steps, episode_lines(run, finished.episodes, steps), strict=True)
            if self._taken[0] == now:
                is_new = [each not in self._taken[1] for each in finished.identities()]
                entries += itertools.compress(own, is_new)
            else:
                entries += own
            entries.sort(key=operator.itemgetter(0))
        if is_write and not self._span_steps:
            dealt_with = totals.episodes
        elif dealt_with is not None:
            dealt_with += len(unseen)
        self._place = self._place._replace(faults=totals.faults, episodes=dealt_with)
        self._add([line for _, line in entries])
        faults.clear()
        unseen.clear()
        return now

    def _add(self, lines: Sequence[str]) -> None:
        if lines:
            self._file.add(lines)
            self._place = self._place._replace(records=self._place.records + len(lines))

    def _flush(self) -> None:
        self._has_begun = True
        places.note(self._envs, self._place)
        self._file.flush()


def _header(envs: Runner) -> Record:
    engine = engine_of(envs)
    return {
        "steps": engine.totals().steps,
        "game": envs.spec.name,
        "num_envs": envs.num_envs,
        "agents": [str(agent) for agent in envs.agents],
        "groups": engine.recorder.by_env.groups,
        "seed": engine.order.seed if isinstance(engine.order.seed, numbers.Integral) else None,
        "seeds": envs.seeds,
        "rank": engine.settings.rank,
        "ranks": engine.settings.ranks,
        "launch": ranks.launch(),
    }


def _unlogged(place: Place, later: Sequence[Record], past: Past) -> list[Record]:
    """The records of what a checkpoint had counted and its log had not yet been given.

    They are in the file if the run lived to write them. Otherwise the checkpoint has the latest.
    """
    faults = max(past.totals.faults - place.faults, 0)
    episodes = 0 if place.episodes is None else max(past.totals.episodes - place.episodes, 0)
    latest_faults = past.faults[-faults:] if faults else []
    found = [each for each in later if each["type"] == "fault"][: faults - len(latest_faults)]
    steps = past.totals.steps
    found += [{"type": "fault", "steps": steps, **_fault_fields(each)} for each in latest_faults]
    written = [each for each in later if each["type"] == "episode"][:episodes]
    known = _episodes_among(written)
    kept = episode_lines(place.run, past.episodes, [steps] * len(past.episodes.envs))
    latest = map(json.loads, kept[-episodes:] if episodes else [])
    written += [each for each in latest if (each["env"], each["index"]) not in known]
    found += written[:episodes]
    if lacking := faults + episodes - len(found):
        logger.warning(
            "the log lacks %d episodes or faults that run %s never gave it before it stopped",
            lacking,
            place.run,
        )
    return sorted(found, key=lambda record: record.get("steps") or 0)


def _episodes_among(records: Sequence[Record]) -> set[tuple[int, int]]:
    return {(each["env"], each.get("index", 0)) for each in records if each["type"] == "episode"}


def _fault_fields(fault: Fault) -> Record:
    return {"time": fault.time, "env": fault.env, "cause": fault.cause, "trace": fault.trace}
