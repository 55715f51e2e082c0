# cython: auto_pickle=True
"""Counts steps, episodes and faults as they happen. `Stats` presents the counts."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from vecenv.arguments import MOST_TAGS

FAULT_HISTORY = 1000

# An episode as it travels and is kept: env, length, returns, the outcome's value or `None`, the
# figures, and how many agents played (0 for all). The scheduler adds its index, seed and tag. An
# `Episode` is built only for a caller who asks.
EpisodeRecord = tuple[Any, ...]


def mean_return(record: EpisodeRecord) -> float:
    """Over the agents who played."""
    returns = record[2]
    mean: float = sum(returns) / (record[5] or len(returns))
    return mean


class Tally:
    """The totals of one env, or of several."""

    def __init__(self) -> None:
        self.steps = self.faults = self.resumed = self.episodes = self.length = 0
        self.mean_returns = 0.0
        self.outcomes: dict[str | None, int] = {}
        self.figures: dict[str, float] = {}

    def add_episode(self, record: EpisodeRecord) -> None:
        length, outcome, figures = record[1], record[3], record[4]
        self.episodes += 1
        self.length += length
        self.mean_returns += mean_return(record)
        self.outcomes[outcome] = self.outcomes.get(outcome, 0) + 1
        if figures:
            _add_to(self.figures, figures)

    def merge(self, other: Tally) -> None:
        self.steps += other.steps
        self.faults += other.faults
        self.resumed += other.resumed
        self.episodes += other.episodes
        self.length += other.length
        self.mean_returns += other.mean_returns
        _add_to(self.outcomes, other.outcomes)
        _add_to(self.figures, other.figures)


def _add_to(totals: dict[Any, Any], more: dict[Any, Any]) -> None:
    for key, value in more.items():
        totals[key] = totals.get(key, 0) + value


class Recorder:
    """A tally per env, and the latest episodes and faults.

    Attributes:
        family: Which statistics the summaries have.
        counts_resumed: Whether they have `resumed`, which only a runner with a journal can do.
        tags: Each env's, or `None`. `by_tag` has a tally for each that an env has had.
        on_episode: `None`, or a function that gets each new record.
        watchers: Functions that get each fault, and `None` for each episode, before it is counted.
            They also get the record of each episode that no batch shows.
    """

    def __init__(self, num_envs: int, window: int) -> None:
        self.family: Any = None
        self.counts_resumed = False
        self.tallies = [Tally() for _ in range(num_envs)]
        self.tags: list[str | None] = [None] * num_envs
        self.by_tag: dict[str, Tally] = {}
        self.recent: collections.deque[EpisodeRecord] = collections.deque(maxlen=window)
        self.faults: collections.deque[Any] = collections.deque(maxlen=FAULT_HISTORY)
        self.on_episode: Any = None
        self.watchers: list[Any] = []

    def add_steps(self, env: int, count: int) -> None:
        tally = self.tallies[env]
        tally.steps += count

    def add_episode(self, record: EpisodeRecord) -> None:
        for watcher in self.watchers:
            watcher(None)
        env = record[0]
        self.tallies[env].add_episode(record)
        if record[8] is not None:
            tally = self.by_tag[record[8]]
            tally.add_episode(record)
            tally.steps = tally.length
        self.recent.append(record)
        if self.on_episode is not None:
            self.on_episode(record)

    def add_undelivered(self, record: EpisodeRecord) -> None:
        """Count an episode and its last step, which an error or an interrupt has kept from view."""
        for watcher in self.watchers:
            watcher(record)
        self.add_steps(record[0], 1)
        self.add_episode(record)

    def add_fault(self, fault: Any) -> None:
        for watcher in self.watchers:
            watcher(fault)
        env = fault.env
        for tally in self._tallies_of(env):
            tally.faults += 1
        self.faults.append(fault)

    def add_resumed(self, env: int) -> None:
        for tally in self._tallies_of(env):
            tally.resumed += 1

    def _tallies_of(self, env: int) -> list[Tally]:
        tag = self.tags[env]
        return [self.tallies[env]] if tag is None else [self.tallies[env], self.by_tag[tag]]

    def has_room_for(self, tag: str) -> bool:
        return tag in self.by_tag or len(self.by_tag) < MOST_TAGS

    def set_tag(self, tag: str | None, envs: Sequence[int]) -> None:
        for env in envs:
            self.tags[env] = tag
            if tag is not None and tag not in self.by_tag:
                self.by_tag[tag] = Tally()

    def overall(self) -> Tally:
        # Added in env order, so that the sums do not depend on which worker answered first.
        total = Tally()
        for tally in self.tallies:
            total.merge(tally)
        return total
