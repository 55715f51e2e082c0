"""Episode records, fault records and their totals."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import InitVar, dataclass
from typing import Any

from vecenv.errors import ConfigError
from vecenv.spec.family import Family, Outcome
from vecenv.table.tally import EpisodeRecord, Recorder, Tally

_OUTCOMES = {outcome.value: outcome for outcome in Outcome}


@dataclass(frozen=True)
class Episode:
    """The record of a finished episode. One that a fault or a reset cuts short has no record.

    Attributes:
        env: The env that played it.
        length: Its number of steps.
        returns: Each agent's summed rewards, in roster order.
        outcome: Its `Outcome`, or `None` if that is unknown.
        figures: The family's figures that the game reported, by name.
        index: Its number in its env, from 0 when the env was last given a seed. Episodes that were
            cut short have used up numbers too.
        seed: The seed that it was reset with, or `None` if the game went on with its random stream.
        tag: The tag that its env had when it ended, or `None`.
        step: In a rollout, the step at which it ended; otherwise `None`.
    """

    env: int
    length: int
    returns: tuple[float, ...]
    outcome: Outcome | None
    figures: Mapping[str, float]
    index: int = 0
    seed: int | None = None
    tag: str | None = None
    step: int | None = None
    # How many agents played, for `mean_return`. It is no field, but `replace` keeps it.
    _players: InitVar[int] = 0

    def __post_init__(self, _players: int) -> None:
        vars(self)["_players"] = _players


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


def as_episode(record: EpisodeRecord) -> Episode:
    env, length, returns, outcome, figures, players, index, seed, tag = record
    own_figures, known = dict(figures), _OUTCOMES.get(outcome)
    return Episode(env, length, returns, known, own_figures, index, seed, tag, None, players)


def as_record(each: Episode) -> EpisodeRecord:
    outcome = each.outcome and each.outcome.value
    rest = dict(each.figures), vars(each).get("_players", 0), each.index, each.seed, each.tag
    return each.env, each.length, each.returns, outcome, *rest


def _summary(tally: Tally, family: Family | None) -> dict[str, Any]:
    summary = {
        "episodes": tally.episodes,
        "steps": tally.steps,
        "mean_return": _mean(tally.mean_returns, tally.episodes),
        "mean_length": _mean(tally.length, tally.episodes),
        "faults": tally.faults,
    }
    if family is None:
        return summary
    if family.outcome is not None or family.duel:
        won, lost, drawn = (tally.outcomes.get(outcome.value, 0) for outcome in Outcome)
        played = won + lost + drawn
        summary.update(battles_game=played, battles_won=won, win_rate=_mean(won, played))
        if family.duel:
            summary.update(p1_wins=won, p2_wins=lost)
        if family.draws:
            summary["draws"] = drawn
    for key in family.figures:
        total = tally.figures.get(key, 0.0)
        summary[key] = int(total) if total.is_integer() else total
    return summary


def _mean(total: float, count: int) -> float:
    return total / count if count else math.nan


def summarise(
    episodes: Iterable[Episode], family: Family | None, faults: int = 0
) -> dict[str, Any]:
    """The summary of just these episodes."""
    tally = Tally()
    for each in episodes:
        tally.add_episode(as_record(each))
    tally.steps, tally.faults = tally.length, faults
    return _summary(tally, family)


class Stats:
    """A runner's statistics, which are its `stats`. Their memory does not grow with the run.

    Every summary is a new plain dict. It has `episodes` (those that finished), `steps` (env-steps,
    in unfinished episodes too), `mean_return`, `mean_length` and `faults`. A mean over no episodes
    is NaN.

    A family adds the totals of its figures. If it has outcomes, it adds `battles_game` (the
    episodes whose outcome is known), `battles_won` and `win_rate`, and where they apply `draws`,
    `p1_wins` and `p2_wins`. With a journal, `resumed` counts the faults after which the episode
    went on, and those are not among `faults`.

    Attributes:
        faults: A deque with a `Fault` for each of the latest faults, oldest first.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.faults: collections.deque[Fault] = recorder.faults
        self._recorder = recorder

    @functools.cached_property
    def episodes(self) -> collections.deque[Episode]:
        """A deque of the last `stats_window` episodes, oldest first, which the runner adds to."""
        recent = self._recorder.recent
        self._recorder.on_episode = self._keep  # whoever holds the deque sees the later ones too
        return collections.deque(map(as_episode, recent), recent.maxlen)

    def _keep(self, record: EpisodeRecord) -> None:
        self.episodes.append(as_episode(record))

    def _forget_episodes(self) -> None:
        """Bring `episodes` up to date after the recorder's episodes have been replaced."""
        if self._recorder.on_episode is not None:
            self.episodes.clear()
            self.episodes.extend(map(as_episode, self._recorder.recent))

    def summary(self, env_id: int | None = None) -> dict[str, Any]:
        """Return the summary of the whole run, over all envs or for one.

        Raises:
            ConfigError: There is no env with that id.
        """
        recorder = self._recorder
        if env_id is not None and env_id not in range(len(recorder.tallies)):
            raise ConfigError(f"no env {env_id!r}; ids run from 0 to {len(recorder.tallies) - 1}")
        tally = recorder.overall() if env_id is None else recorder.tallies[env_id]
        return _summary(tally, recorder.family) | self._resumed(tally)

    def _resumed(self, tally: Tally) -> dict[str, int]:
        return {"resumed": tally.resumed} if self._recorder.counts_resumed else {}

    def per_env(self) -> list[dict[str, Any]]:
        """Return a list with the summary of each env."""
        return [self.summary(env_id) for env_id in range(len(self._recorder.tallies))]

    def by_tag(self) -> dict[str, dict[str, Any]]:
        """Return a summary for each tag that has been set. Its `steps` are of finished episodes."""
        family, tallies = self._recorder.family, self._recorder.by_tag
        return {tag: _summary(each, family) | self._resumed(each) for tag, each in tallies.items()}

    def recent(self) -> dict[str, Any]:
        """Return the summary of just the episodes in `episodes`.

        Its `faults` and `resumed` are still those of the whole run.
        """
        total = self._recorder.overall()
        return summarise(self.episodes, self._recorder.family, total.faults) | self._resumed(total)
