"""Writes a runner's episodes and faults as they come."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from vecenv.core.errors import ConfigError
from vecenv.core.interrupts import Hold
from vecenv.core.stats import Episode
from vecenv.episode_log import place as places
from vecenv.episode_log.file import lock, open_to_append, records_in
from vecenv.episode_log.place import Place
from vecenv.episode_log.records import Record, to_json, version_of
from vecenv.runner import control
from vecenv.runner.runner import Runner


class _Played(Protocol):
    """A `Batch` or a `Rollout`."""

    @property
    def episodes(self) -> Sequence[Episode]: ...


class EpisodeLog:
    """Adds a run to the log at `path`. What the file holds already is never changed.

    The runner's `state_dict` keeps the log's place. If the runner has loaded such a state, or loads
    one later, and the file holds that run, the log goes on with it from that place.

    Args:
        settings: Anything to keep with the run, such as hyperparameters.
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
        self._notes = control.notes(envs)
        self._file = open_to_append(Path(path))
        try:
            if (found := self._find_place()) is None:
                self._begin()
            elif control.just_loaded(envs) is None:  # its totals no longer tell what was saved
                self._resume(found[0], None)
            else:
                self._resume_and_catch_up(*found, None, None)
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
        """
        if self._file.closed:
            raise ConfigError("the episode log is closed; open another")
        self._follow_load(batch)
        self._log(batch.episodes, control.totals(self._envs))

    def close(self) -> None:
        """Log the runner's summary. Safe to repeat, and after the runner has closed."""
        if not self._file.closed:
            try:
                self._follow_load(None)
                # Steps that were never given to `write` stay owed, in case this state is saved.
                place, faults = self._place, control.totals(self._envs).faults
                self._log([], control.Totals(place.steps, place.episodes, faults))
                # The place stays before the summary, which a run that goes on takes back.
                summary = _line(place.run, "summary", **self._envs.stats.summary())
                self._append([summary], self._place)
            finally:
                self._release()

    def _release(self) -> None:
        with self._file:
            lock(self._file, hold=False)  # a forked worker may have the descriptor too

    def _find_place(self) -> tuple[Place, list[Record]] | None:
        noted = places.noted(self._envs) if control.was_loaded(self._envs) else []
        return places.find(noted, records_in(self._file)) if noted else None

    def _follow_load(self, batch: _Played | None) -> None:
        """Go where a state has it that was loaded since the last write, and before `batch`."""
        if (notes := control.notes(self._envs)) is self._notes:
            return
        own = self._place
        if (found := self._find_place()) is None:
            self._begin()
        else:
            is_unused = own.part == own.run != found[0].run and not own.records
            self._resume_and_catch_up(*found, batch, own.run if is_unused else None)
        self._notes = notes

    def _begin(self) -> None:
        envs, run = self._envs, _new_id()
        header = _line(
            run,
            "run",
            game=envs.spec.name,
            num_envs=envs.num_envs,
            agents=[str(agent) for agent in envs.agents],
            seeds=envs.seeds,
            settings=self._settings,
        )
        self._append([header], Place(run, run, 0, *control.totals(envs)))

    def _resume(self, place: Place, instead_of: str | None) -> None:
        part = _new_id()
        line = _line(
            place.run,
            "resume",
            part=part,
            follows=place.part,
            keeps=place.records,
            instead_of=instead_of,
            settings=self._settings,
        )
        self._append([line], place._replace(part=part, records=0))

    def _resume_and_catch_up(
        self, place: Place, later: list[Record], batch: _Played | None, instead_of: str | None
    ) -> None:
        """A state that was saved between a step and its `write` does not play that step again."""
        envs, now = self._envs, control.totals(self._envs)
        newer = 0 if batch is None else len(batch.episodes)
        saved = now._replace(episodes=now.episodes - newer)
        faults = places.faults_since(envs, place, now.faults)
        late = places.written_late(later, faults, saved.episodes)
        owed = []
        # More steps than that were not meant for the log, as those of `evaluate` are not.
        if now.steps - place.steps <= envs.num_envs * (1 if batch is None else 2):
            owed = places.never_written(envs, saved.episodes - place.episodes, newer, late)
        logged_faults = place.faults + sum(record["type"] == "fault" for record in late)
        self._resume(
            place._replace(records=place.records + len(late), faults=logged_faults), instead_of
        )
        self._log(owed, saved)

    def _log(self, episodes: Sequence[Episode], totals: control.Totals) -> None:
        place = self._place
        lines = [
            _line(place.run, "fault", time=f.time, env=f.env, cause=f.cause, trace=f.trace)
            for f in places.faults_since(self._envs, place, totals.faults)
        ]
        for episode in episodes:
            lines.append(
                _line(
                    place.run,
                    "episode",
                    env=episode.env,
                    length=episode.length,
                    returns=episode.returns,
                    outcome=episode.outcome and episode.outcome.value,
                    figures=episode.figures,
                    index=episode.index,
                    seed=episode.seed,
                    total=totals.episodes,
                )
            )
        self._append(lines, Place(place.run, place.part, place.records + len(lines), *totals))

    def _append(self, lines: Sequence[str], place: Place) -> None:
        data = "".join(lines).encode()
        with Hold():  # Ctrl-C must not part the file from the place
            while data:
                data = data[self._file.write(data) :]
            self._place = place
            places.note(self._envs, place)


def _new_id() -> str:
    return os.urandom(6).hex()


def _line(run: str, kind: str, /, **fields: Any) -> str:
    own = {"version": version_of(kind), "type": kind, "run": run}
    # `own` twice: first in the line, and proof against a family's figure of the same name.
    return to_json({**own, "time": round(time.time(), 3), **fields, **own}) + "\n"
