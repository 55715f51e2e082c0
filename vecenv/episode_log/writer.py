"""Writes a runner's episodes and faults, and the user's own figures, as they come."""

from __future__ import annotations

import contextlib
import itertools
import json
import logging
import operator
import os
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from vecenv.episode_log import place as places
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
        path: The file, which is made if need be. What it holds already is never changed.
        settings: Anything to keep with the run, such as hyperparameters.

    Raises:
        ConfigError: The file cannot be written, is damaged or no episode log, or is in use by
            another run.
    """

    def __init__(
        self,
        envs: Runner,
        path: str | os.PathLike[str],
        *,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self._envs, self._settings = envs, settings or {}
        to_json({"settings": self._settings})  # so that bad settings leave no file behind
        self._file = LogFile(Path(path))
        # The runner's steps, and the episodes that the log has if `write` gets them at that count.
        self._taken: tuple[int, set[tuple[int, int]]] = (-1, set())
        self._backlog = Backlog(envs)
        engine_of(envs).recorder.watchers.append(self._backlog)
        self._unwatch = weakref.finalize(
            self, engine_of(envs).recorder.watchers.remove, self._backlog
        )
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
        finished = finished_in(batch, self._envs.spec.family)
        has_news = finished or self._backlog.faults or self._backlog.episodes
        if self._file.is_up_to_date and not (has_news or is_loaded):
            return
        with Hold():  # Ctrl-C must not part the file from the place
            steps = self._add_news(finished, is_write=True)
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
                    if by_tag := self._envs.stats.by_tag():
                        summary["by_tag"] = by_tag
                    # The place stays before the summary, which a run that goes on takes back.
                    self._file.add([to_line(self._place.run, "summary", **summary)])
                    self._flush()
            finally:
                self._release()

    def _release(self) -> None:
        self._unwatch()
        self._file.close()

    def _begin_or_resume(self, **fields: str) -> bool:
        """Return whether the log goes on from a checkpoint."""
        envs, part, past = self._envs, os.urandom(6).hex(), self._backlog.past
        noted = places.noted(envs) if engine_of(envs).loaded_at is not None else []
        place, later = places.find(noted, self._file.records() if noted else (), past.totals.steps)
        if place is not None:
            run, kind, owed = place.run, "resume", _unlogged(place, later, past)
            own: Record = {"part": part, "follows": place.part, "keeps": place.records}
        else:
            run, kind, owed = part, "run", []
            own = {
                "steps": engine_of(envs).totals().steps,
                "game": envs.spec.name,
                "num_envs": envs.num_envs,
                "agents": [str(agent) for agent in envs.agents],
                "seeds": envs.seeds,
            }
        self._file.add([to_line(run, kind, **own, settings=self._settings, **fields)])
        self._notes = engine_of(envs).notes
        self._place = Place(run, part, 0, past.totals.faults, past.totals.episodes)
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
        run, part, records, _, dealt_with = self._place
        totals = engine_of(self._envs).totals()
        now, faults, unseen = totals.steps, self._backlog.faults, self._backlog.episodes
        lines = [to_line(run, "fault", steps=now, **_fault_fields(fault)) for fault in faults]
        if unseen:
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
        if is_write:
            dealt_with = totals.episodes
        elif dealt_with is not None:
            dealt_with += len(unseen)
        self._place = Place(run, part, records, totals.faults, dealt_with)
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
