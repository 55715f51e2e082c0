"""Writes a runner's episodes and faults, and the user's own figures, as they come."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from vecenv.core.errors import ConfigError
from vecenv.core.interrupts import Hold
from vecenv.core.stats import Episode, Fault, as_record
from vecenv.core.tally import mean_return
from vecenv.episode_log import place as places
from vecenv.episode_log.file import lock, open_to_append, records_in
from vecenv.episode_log.place import Place
from vecenv.episode_log.records import Record, checked_values, to_json, version_of
from vecenv.runner import control
from vecenv.runner.runner import Runner


class _Played(Protocol):
    """A `Batch` or a `Rollout`."""

    @property
    def episodes(self) -> Sequence[Episode]: ...

    @property
    def faulted(self) -> np.ndarray: ...


class EpisodeLog:
    """Logs a runner's episodes and faults to a JSON Lines file. `with` closes it.

    A checkpoint of the runner remembers how far the log had got. If the runner has loaded a
    checkpoint, or loads one later, and the file holds that run, the log goes on from there. So give
    each batch to `write` before you save the checkpoint that follows it.

    Args:
        envs: The runner to log.
        path: The file, which is made if need be. What it holds already is never changed.
        settings: Anything to keep with the run, such as hyperparameters.

    Raises:
        ConfigError: The file cannot be written, is not an episode log, or is in use by another run.
    """

    def __init__(
        self,
        envs: Runner,
        path: str | os.PathLike[str],
        *,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self._envs, self._settings = envs, settings or {}
        to_json(self._settings)  # so that bad settings leave no file behind
        self._file = open_to_append(Path(path))
        try:
            self._begin_or_resume()
        except BaseException:
            self._release()
            raise

    def __enter__(self) -> EpisodeLog:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def write(self, batch: _Played) -> None:
        """Log a batch's finished episodes, and any new faults. Call it after every step.

        With a `Collector`, give it every rollout instead.

        Raises:
            ConfigError: The log is closed.
        """
        self._log(batch)

    def record(self, name: str, values: Mapping[str, Any]) -> None:
        """Log figures of your own, such as losses or `evaluate`'s result, at the present step.

        Args:
            name: What to call the record, such as "eval".
            values: Numbers by name. Tensors, arrays, lists and dicts of numbers will do too.

        Raises:
            ConfigError: The name is empty, a value is not made of numbers, or the log is closed.
        """
        values = checked_values(name, values)
        self._log(None)
        place, steps = self._place, control.totals(self._envs).steps
        line = _line(place.run, "record", steps=steps, name=name, values=values)
        self._append([line], place._replace(records=place.records + 1))

    def close(self) -> None:
        """Log the runner's summary and close the file.

        It is safe to repeat, and to call after the runner has closed.
        """
        if not self._file.closed:
            try:
                self._log(None)
                summary = self._envs.stats.summary()
                if by_tag := self._envs.stats.by_tag():
                    summary["by_tag"] = by_tag
                # The place stays before the summary, which a run that goes on takes back.
                self._append([_line(self._place.run, "summary", **summary)], self._place)
            finally:
                self._release()

    def _release(self) -> None:
        with self._file:
            lock(self._file, hold=False)  # a forked worker may have the descriptor too

    def _begin_or_resume(self, **fields: str) -> None:
        envs, part = self._envs, os.urandom(6).hex()
        noted = places.noted(envs) if control.was_loaded(envs) else []
        if noted and (place := places.find(noted, records_in(self._file))):
            run, kind, faults = place.run, "resume", place.faults
            own: Record = {"part": part, "follows": place.part, "keeps": place.records}
        else:
            totals = control.totals(envs)
            run, kind, faults = part, "run", totals.faults
            own = {
                "steps": totals.steps,
                "game": envs.spec.name,
                "num_envs": envs.num_envs,
                "agents": [str(agent) for agent in envs.agents],
                "seeds": envs.seeds,
            }
        line = _line(run, kind, **own, settings=self._settings, **fields)
        self._append([line], Place(run, part, 0, faults))

    def _follow_load(self) -> None:
        """If a state has been loaded since the last line, go where that has the log."""
        if control.notes(self._envs) is self._notes:
            return
        run, part, records, _ = self._place
        if part == run and not records:  # the log was opened only to go on from this state
            self._begin_or_resume(instead_of=run)
        else:
            self._begin_or_resume()

    def _log(self, played: _Played | None) -> None:
        if self._file.closed:
            raise ConfigError("the episode log is closed; open another")
        self._follow_load()
        (run, part, records, logged), totals = self._place, control.totals(self._envs)
        fresh = totals.faults - logged
        faults = list(self._envs.stats.faults)[-fresh:] if fresh > 0 else []
        entries = [("fault", totals.steps, _fault_fields(fault)) for fault in faults]
        if played is not None and (episodes := played.episodes):
            for episode, later in zip(episodes, _steps_after_episodes(played), strict=True):
                entries.append(("episode", totals.steps - later, _episode_fields(episode)))
            entries.sort(key=lambda entry: entry[1])
        lines = [_line(run, kind, steps=steps, **fields) for kind, steps, fields in entries]
        if lines:
            self._append(lines, Place(run, part, records + len(lines), totals.faults))

    def _append(self, lines: Sequence[str], place: Place) -> None:
        data = "".join(lines).encode()
        with Hold():  # Ctrl-C must not part the file from the place
            while data:
                data = data[self._file.write(data) :]
            self._place, self._notes = place, control.notes(self._envs)
            places.note(self._envs, place)


def _steps_after_episodes(played: _Played) -> list[int]:
    """For each episode, the env steps that a rollout took after the step that ended it."""
    if played.episodes[0].step is None:
        return [0] * len(played.episodes)
    so_far = (~played.faulted).sum(axis=1).cumsum()  # statistics count no faulted step
    return [int(so_far[-1] - so_far[episode.step]) for episode in played.episodes]


def _fault_fields(fault: Fault) -> Record:
    return {"time": fault.time, "env": fault.env, "cause": fault.cause, "trace": fault.trace}


def _episode_fields(episode: Episode) -> Record:
    return {
        "env": episode.env,
        "length": episode.length,
        "returns": episode.returns,
        "mean_return": mean_return(as_record(episode)),
        "outcome": episode.outcome and episode.outcome.value,
        "figures": episode.figures,
        "index": episode.index,
        "seed": episode.seed,
        "tag": episode.tag,
    }


def _line(run: str, kind: str, /, **fields: Any) -> str:
    own = {"version": version_of(kind), "type": kind, "run": run}
    # `own` comes first to open the line, and last so that no figure of the same name replaces it.
    return to_json({**own, "time": round(time.time(), 3), **fields, **own}) + "\n"
