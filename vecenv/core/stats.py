"""Episode records, fault records and their totals."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from vecenv.core.errors import ConfigError
from vecenv.core.family import Family, Outcome
from vecenv.core.tally import EpisodeRecord, Recorder, Tally

_OUTCOMES = {outcome.value: outcome for outcome in Outcome}


@dataclass(frozen=True)
class Episode:
    """A finished episode.

    Attributes:
        returns: Each agent's summed rewards, in roster order.
        outcome: `None` where it is unknown.
        figures: The family's figures that the game reported.
    """

    env: int
    length: int
    returns: tuple[float, ...]
    outcome: Outcome | None
    figures: Mapping[str, float]
    _players: ClassVar[int] = 0  # no field, so that `astuple` and `asdict` give the five above


@dataclass(frozen=True)
class Fault:
    """One env's dead worker, dead game process or missed deadline.

    Attributes:
        time: When it was noticed, as `time.time()`.
        cause: One line.
        detail: The stack, traceback or end of the log, as far as known.
    """

    env: int
    time: float
    cause: str
    detail: str


def as_episode(record: EpisodeRecord) -> Episode:
    env, length, returns, outcome, figures, players = record
    episode = Episode(env, length, returns, _OUTCOMES.get(outcome), figures)
    if 0 < players < len(returns):
        object.__setattr__(episode, "_players", players)
    return episode


def as_record(each: Episode) -> EpisodeRecord:
    outcome = each.outcome and each.outcome.value
    return each.env, each.length, each.returns, outcome, dict(each.figures), each._players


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
    """A runner's statistics. Memory use does not grow with the number of episodes.

    Every summary is a plain dict. `steps` counts env steps, in unfinished episodes too; a family's
    figures are totals; `battles_game` counts the episodes whose outcome is known; and a mean over
    nothing is NaN.

    Attributes:
        faults: The most recent faults, oldest first.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.faults: collections.deque[Fault] = recorder.faults
        self._recorder = recorder

    @functools.cached_property
    def episodes(self) -> collections.deque[Episode]:
        """The most recent episodes, oldest first."""
        recent = self._recorder.recent
        self._recorder.on_episode = self._keep  # whoever holds the deque sees the later ones too
        return collections.deque(map(as_episode, recent), recent.maxlen)

    def _keep(self, record: EpisodeRecord) -> None:
        self.episodes.append(as_episode(record))

    def summary(self, env_id: int | None = None) -> dict[str, Any]:
        """Totals since the runner was made, over all envs or for one."""
        recorder = self._recorder
        if env_id is None:
            return _summary(recorder.overall(), recorder.family)
        if env_id not in range(len(recorder.tallies)):
            raise ConfigError(f"no env {env_id!r}; ids run from 0 to {len(recorder.tallies) - 1}")
        return _summary(recorder.tallies[env_id], recorder.family)

    def per_env(self) -> list[dict[str, Any]]:
        """The summary of each env."""
        return [self.summary(env_id) for env_id in range(len(self._recorder.tallies))]

    def recent(self) -> dict[str, Any]:
        """The summary of `episodes`, the recent window. `faults` is still the run's total."""
        faults = sum([tally.faults for tally in self._recorder.tallies])
        return summarise(self.episodes, self._recorder.family, faults)
