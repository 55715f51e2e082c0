"""What a runner has counted and its log does not have yet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from vecenv.episode_log.spans import Mark, mark
from vecenv.runner.engine import Counts
from vecenv.runner.runner import Runner, engine_of
from vecenv.table.episodes import Episode, Episodes
from vecenv.table.stats import Fault


class Past(NamedTuple):
    """A runner's totals, and the latest episodes and faults among them."""

    totals: Counts
    episodes: Episodes
    faults: Sequence[Fault]
    mark: Mark


class Backlog:
    """Watches a runner, whose own statistics keep only the latest faults.

    Attributes:
        faults: Those since `past`, until the log takes them.
        episodes: Likewise, those that no batch has shown.
        past: The statistics when the watch began, or when a state was last loaded.
    """

    def __init__(self, envs: Runner) -> None:
        self._envs = envs
        self._begin()

    def __call__(self, news: Fault | Episode | None) -> None:
        self.follow_load()
        if isinstance(news, Fault):
            self.faults.append(news)
        elif news is not None:
            self.episodes.append(news)

    def follow_load(self) -> None:
        """A load gives the runner other notes, and is noticed before anything more is counted."""
        if engine_of(self._envs).notes is not self._notes:
            self._begin()

    def _begin(self) -> None:
        envs = self._envs
        self._notes = engine_of(envs).notes
        self.faults: list[Fault] = []
        self.episodes: list[Episode] = []
        self.past = Past(
            engine_of(envs).totals(),
            engine_of(envs).recorder.recent(),
            list(envs.stats.faults),
            mark(engine_of(envs).recorder),
        )
