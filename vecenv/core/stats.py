"""Episode records, fault records and their totals."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from vecenv.core.errors import ConfigError
from vecenv.core.family import Family, Outcome

FAULT_HISTORY = 1000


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


class _Tally:
    def __init__(self, episodes: Iterable[Episode] = ()) -> None:
        self.episodes = 0
        self.length = 0
        self.mean_returns = 0.0
        self.outcomes: collections.Counter[Outcome | None] = collections.Counter()
        self.figures: dict[str, float] = collections.defaultdict(float)
        for episode in episodes:
            self.add(episode)

    def add(self, episode: Episode) -> None:
        self.episodes += 1
        self.length += episode.length
        self.mean_returns += sum(episode.returns) / len(episode.returns)
        self.outcomes[episode.outcome] += 1
        for key, value in episode.figures.items():
            self.figures[key] += value

    def summary(self, family: Family | None, steps: int, faults: int) -> dict[str, Any]:
        summary = {
            "episodes": self.episodes,
            "steps": steps,
            "mean_return": _mean(self.mean_returns, self.episodes),
            "mean_length": _mean(self.length, self.episodes),
            "faults": faults,
        }
        if family is None:
            return summary
        if family.outcome is not None or family.duel:
            won, played = self.outcomes[Outcome.WIN], self.episodes - self.outcomes[None]
            summary.update(battles_game=played, battles_won=won, win_rate=_mean(won, played))
            if family.duel:
                summary.update(p1_wins=won, p2_wins=self.outcomes[Outcome.LOSS])
            if family.draws:
                summary["draws"] = self.outcomes[Outcome.DRAW]
        for key in family.figures:
            total = self.figures.get(key, 0.0)
            summary[key] = int(total) if total.is_integer() else total
        return summary


def _mean(total: float, count: int) -> float:
    return total / count if count else math.nan


def summarise(
    episodes: Iterable[Episode], family: Family | None, faults: int = 0
) -> dict[str, Any]:
    """The summary of just these episodes."""
    tally = _Tally(episodes)
    return tally.summary(family, tally.length, faults)


class Stats:
    """A runner's statistics. Memory use does not grow with the number of episodes.

    Every summary is a plain dict. `steps` counts env steps, in unfinished episodes too; a family's
    figures are totals; `battles_game` counts the episodes whose outcome is known; and a mean over
    nothing is NaN.

    Attributes:
        episodes: The most recent episodes, oldest first.
        faults: The most recent faults, oldest first.
    """

    def __init__(self, num_envs: int, window: int) -> None:
        self.episodes: collections.deque[Episode] = collections.deque(maxlen=window)
        self.faults: collections.deque[Fault] = collections.deque(maxlen=FAULT_HISTORY)
        self._family: Family | None = None
        self._tallies = [_Tally() for _ in range(num_envs)]
        self._steps = np.zeros(num_envs, np.int64)
        self._rounds = 0  # steps of all envs at once, which are quicker to count apart
        self._fault_counts = [0] * num_envs

    def summary(self, env_id: int | None = None) -> dict[str, Any]:
        """Totals since the runner was made, over all envs or for one."""
        if env_id is None:
            return self._overall().summary(
                self._family, int((self._steps + self._rounds).sum()), sum(self._fault_counts)
            )
        if env_id not in range(len(self._tallies)):
            raise ConfigError(f"no env {env_id!r}; ids run from 0 to {len(self._tallies) - 1}")
        return self._tallies[env_id].summary(
            self._family, int(self._steps[env_id]) + self._rounds, self._fault_counts[env_id]
        )

    def per_env(self) -> list[dict[str, Any]]:
        return [self.summary(env_id) for env_id in range(len(self._tallies))]

    def recent(self) -> dict[str, Any]:
        """The summary of `episodes`, the recent window. `faults` is still the run's total."""
        return summarise(self.episodes, self._family, sum(self._fault_counts))

    def _overall(self) -> _Tally:
        # Added in env order, so that the sums do not depend on which worker answered first.
        total = _Tally()
        for tally in self._tallies:
            total.episodes += tally.episodes
            total.length += tally.length
            total.mean_returns += tally.mean_returns
            total.outcomes.update(tally.outcomes)
            for key, value in tally.figures.items():
                total.figures[key] += value
        return total


class Recorder:
    """The runner's side of `Stats`, which callers only read."""

    def __init__(self, num_envs: int, window: int) -> None:
        self.stats = Stats(num_envs, window)

    def set_family(self, family: Family | None) -> None:
        self.stats._family = family

    def add_steps(self, envs: Any, count: int = 1) -> None:
        self.stats._steps[envs] += count

    def add_round(self) -> None:
        self.stats._rounds += 1

    def add_episode(self, episode: Episode) -> None:
        self.stats._tallies[episode.env].add(episode)
        self.stats.episodes.append(episode)

    def add_fault(self, fault: Fault) -> None:
        self.stats._fault_counts[fault.env] += 1
        self.stats.faults.append(fault)
