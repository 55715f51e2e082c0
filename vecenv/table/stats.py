"""Counts a runner's steps, episodes and faults, and presents them as its `Stats`."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vecenv.arguments import MOST_TAGS, flag
from vecenv.errors import ConfigError
from vecenv.spec.family import Family
from vecenv.table.episodes import Episode, Episodes, as_columns, concatenated
from vecenv.table.kernels import add_episodes
from vecenv.table.totals import COLUMNS, Groups, Totals

FAULT_HISTORY = 1000


@dataclass(frozen=True)
class Fault:
    """The record of a fault: an env's game or worker crashed, hung or became unreachable.

    Attributes:
        env: The env that it struck.
        time: When it was noticed, as `time.time()` gives it.
        cause: What happened, in one line.
        detail: The stack, the traceback or the end of the log, as far as they are known.
        trace: The path of the episode's trace if `journal` names a folder, and otherwise `None`.
    """

    env: int
    time: float
    cause: str
    detail: str
    trace: str | None = None


class Recorder:
    """Counts by env and by tag, and keeps the latest episodes and faults.

    Attributes:
        counts_resumed: Whether summaries have `resumed`, as those of a runner with a journal do.
        tags: Each env's, or `None`. `tag_rows` has the row in `by_tag` of each that has been set.
        held: `Stats.episodes`, once someone has asked for it.
        watchers: Functions that get each fault, and `None` for episodes, before they are counted.
            They also get each `Episode` that no batch shows.
    """

    def __init__(self, num_envs: int, window: int, counts_resumed: bool = False) -> None:
        self.counts_resumed, self.window = counts_resumed, window
        self.tags: list[str | None] = [None] * num_envs
        self.tag_rows: dict[str | None, int] = {}
        self.faults: collections.deque[Fault] = collections.deque(maxlen=FAULT_HISTORY)
        self.held: collections.deque[Episode] | None = None
        self.watchers: list[Callable[[Fault | Episode | None], None]] = []
        self._recent: collections.deque[Episodes] = collections.deque()
        self._recent_count = 0
        self.by_env, self.by_tag = Totals(num_envs, None, {}), Totals(MOST_TAGS, None, {})

    def choose_game(self, family: Family | None, groups: Groups) -> None:
        self.by_env.choose_game(family, groups)
        self.by_tag.choose_game(family, groups)

    def add_episodes(self, episodes: Episodes) -> None:
        for watcher in self.watchers:
            watcher(None)
        add_episodes(self.by_env, episodes.envs, episodes)
        if self.tag_rows:
            rows = [self.tag_rows.get(tag, -1) for tag in episodes.tags]
            add_episodes(self.by_tag, np.array(rows, np.int64), episodes)
        self.keep_recent(episodes)

    def keep_recent(self, episodes: Episodes) -> None:
        recent = self._recent
        recent.append(episodes)
        self._recent_count += len(episodes.envs)
        while self._recent_count - len(recent[0].envs) >= self.window:
            self._recent_count -= len(recent.popleft().envs)
        if self.held is not None:
            self.held.extend(self._within_window(episodes).as_objects())

    def clear(self) -> None:
        """Forget all but the envs' tags. Others hold the columns and the deques, so those stay."""
        for totals, name in itertools.product((self.by_env, self.by_tag), COLUMNS):
            getattr(totals, name)[:] = 0
        self.tag_rows.clear()
        self.faults.clear()
        self._recent.clear()
        if self.held is not None:
            self.held.clear()
        self._recent_count = 0

    def recent(self) -> Episodes:
        if not self._recent:
            return as_columns([], self.by_env.family)
        return self._within_window(concatenated(self._recent))

    def _within_window(self, episodes: Episodes) -> Episodes:
        count = len(episodes.envs)
        return (
            episodes.take(np.arange(count - self.window, count))
            if count > self.window
            else episodes
        )

    def add_undelivered(self, episodes: Episodes) -> None:
        """Count episodes and their last steps, which an error or an interrupt kept from view."""
        for watcher in self.watchers:
            for episode in episodes.as_objects():
                watcher(episode)
        self.by_env.steps[episodes.envs] += 1
        self.add_episodes(episodes)

    def add_fault(self, fault: Fault) -> None:
        for watcher in self.watchers:
            watcher(fault)
        self._count("faults", fault.env)
        self.faults.append(fault)

    def add_resumed(self, env: int) -> None:
        self._count("resumed", env)

    def _count(self, column: str, env: int) -> None:
        getattr(self.by_env, column)[env] += 1
        if (tag := self.tags[env]) is not None:
            getattr(self.by_tag, column)[self.tag_rows[tag]] += 1

    def has_room_for(self, tag: str) -> bool:
        return tag in self.tag_rows or len(self.tag_rows) < MOST_TAGS

    def set_tag(self, tag: str | None, envs: Sequence[int]) -> None:
        for env in envs:
            self.tags[env] = tag
            if tag is not None:
                self.tag_rows.setdefault(tag, len(self.tag_rows))


def _merged(parts: Sequence[Recorder]) -> Recorder:
    """A copy, which no runner adds to, with each part's envs after those of the one before."""
    first, starts = parts[0].by_env, np.cumsum([0, *[len(part.tags) for part in parts]]).tolist()
    window = sum(part.window for part in parts)
    whole = Recorder(0, window, any(part.counts_resumed for part in parts))
    whole.tags = [tag for part in parts for tag in part.tags]
    tags = dict.fromkeys(tag for part in parts for tag in part.tag_rows)
    whole.tag_rows = {tag: row for row, tag in enumerate(tags)}
    whole.by_env, whole.by_tag = first.blank(starts[-1]), first.blank(len(tags))
    faults = []
    for part, start in zip(parts, starts, strict=False):
        if (part.by_env.family, part.by_env.groups) != (first.family, first.groups):
            raise ConfigError("only statistics with the same family and groups can be merged")
        for name in COLUMNS:
            getattr(whole.by_env, name)[start : start + len(part.tags)] = getattr(part.by_env, name)
        for tag, row in part.tag_rows.items():
            whole.by_tag.add(whole.tag_rows[tag], part.by_tag.sums(row))
        recent = part.recent() if part.held is None else as_columns(list(part.held), first.family)
        if len(recent.envs):
            whole.keep_recent(recent._replace(envs=recent.envs + start))
        faults += [dataclasses.replace(fault, env=fault.env + start) for fault in part.faults]
    whole.faults.extend(sorted(faults, key=lambda fault: fault.time))
    return whole


class Stats:
    """A runner's statistics, which are its `stats`. Their memory does not grow with the run.

    Every summary is a new plain dict. It has `episodes` (those that finished), `steps` (env-steps,
    in unfinished episodes too), `mean_return`, `mean_length` and `faults`. A mean over no episodes
    is NaN.

    A family adds the totals of its figures. If it has outcomes, it adds `battles_game` (the
    episodes whose outcome is known), `battles_won` and `win_rate`, and where they apply `draws`,
    `p1_wins` and `p2_wins`. With a journal, `resumed` counts the faults after which the episode
    went on, and those are not among `faults`.

    It can be pickled, to send a copy to another rank.

    Attributes:
        faults: A deque with a `Fault` for each of the latest faults, oldest first.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.faults: collections.deque[Fault] = recorder.faults
        self._recorder = recorder

    def __reduce__(self) -> tuple[Any, ...]:
        return Stats, (_merged([self._recorder]),)

    @staticmethod
    def merged(parts: Iterable[Stats]) -> Stats:
        """Return the statistics of several runners, such as a run's ranks, as those of one.

        Their envs are numbered on, in the order given. The result does not follow the runners.

        Raises:
            ConfigError: There are no parts, or they differ in their family or their groups.
        """
        listed = list(parts) if isinstance(parts, Iterable) else []
        if not listed or not all(isinstance(part, Stats) for part in listed):
            raise ConfigError(f"merged() takes a list of runners' stats, not {parts!r:.200}")
        return Stats(_merged([part._recorder for part in listed]))

    @functools.cached_property
    def episodes(self) -> collections.deque[Episode]:
        """A deque of the last `stats_window` episodes, oldest first, which the runner adds to."""
        recorder = self._recorder
        recorder.held = collections.deque(recorder.recent().as_objects(), recorder.window)
        return recorder.held

    def summary(self, env_id: int | None = None) -> dict[str, Any]:
        """Return the summary of the whole run, over all envs or for one.

        Raises:
            ConfigError: There is no env with that id.
        """
        totals = self._recorder.by_env
        if env_id is None:
            return self._summary(totals.overall(), 0)
        if env_id not in range(len(totals.steps)):
            raise ConfigError(f"no env {env_id!r}; ids run from 0 to {len(totals.steps) - 1}")
        return self._summary(totals, int(env_id))

    def _summary(self, totals: Totals, row: int) -> dict[str, Any]:
        return totals.summary(row) | self._resumed(totals.resumed.item(row))

    def _resumed(self, count: int) -> dict[str, int]:
        return {"resumed": count} if self._recorder.counts_resumed else {}

    def per_env(self) -> list[dict[str, Any]]:
        """Return a list with the summary of each env."""
        return list(map(self.summary, range(len(self._recorder.tags))))

    def by_tag(self) -> dict[str, dict[str, Any]]:
        """Return a summary for each tag that has been set. Its `steps` are of finished episodes."""
        totals = self._recorder.by_tag
        return {
            str(tag): self._summary(totals, row) | {"steps": totals.length.item(row)}
            for tag, row in self._recorder.tag_rows.items()
        }

    def by_group(self, *, recent: bool = False) -> dict[str, dict[str, Any]]:
        """Return each group's `mean_return`, and its `total_return`, the sum over its agents.

        Both are means over its `episodes`, which are those in which any of its agents played. The
        groups are the game's own, also where `pad` has made one of them. With `recent`, it covers
        the episodes that `recent()` does, and otherwise the whole run.
        """
        totals = self._recent() if flag("recent", recent) else self._recorder.by_env.overall()
        return totals.by_group()

    def recent(self) -> dict[str, Any]:
        """Return the summary of just the episodes in `episodes`.

        Its `faults` and `resumed` are still those of the whole run.
        """
        return self._recent().summary() | self._resumed(int(self._recorder.by_env.resumed.sum()))

    def _recent(self) -> Totals:
        totals = self._recorder.by_env
        episodes = as_columns(list(self.episodes), totals.family)  # which the caller may clear
        return totals.of(episodes, int(totals.faults.sum()))
