"""Finished episodes as columns. An `Episode` object is built only for a caller who asks."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass
from typing import Any, NamedTuple

import numpy as np

from vecenv.spec.family import Family, Outcome
from vecenv.table.layout import figure_names, record_columns, zeroed

# A record's `outcome` is a place in this.
OUTCOMES = (None, *Outcome)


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
    # These are no fields, but `replace` keeps them: the places of the agents who took no part, and
    # how many episodes its env had finished in this runner, by which the journal finds its tape.
    _absent: InitVar[tuple[int, ...]] = ()
    _serial: InitVar[int] = 0

    def __post_init__(self, _absent: tuple[int, ...], _serial: int) -> None:
        vars(self).update(_absent=_absent, _serial=_serial)


def absent_from(episode: Episode) -> tuple[int, ...]:
    known = vars(episode)
    absent: tuple[int, ...] | None = known.get("_absent")
    return likely_absent(episode.returns, known.get("_players", 0)) if absent is None else absent


def likely_absent(returns: Sequence[float], players: int) -> tuple[int, ...]:
    """For an older file, which says only how many played: the last of those who earned nothing."""
    unpaid = [agent for agent, earned in enumerate(returns) if not earned]
    return tuple(unpaid[players - len(returns) :]) if 0 < players < len(returns) else ()


def mean_return(returns: Sequence[float], absent: Sequence[int]) -> float:
    """Over the agents who played."""
    return sum(returns) / max(len(returns) - len(absent), 1)


class Episodes(NamedTuple):
    """Some episodes, with a row for each in every column.

    Attributes:
        record: The layout's columns of that name, whose figures are called `names`.
        seeds, tags: Lists, since a seed may have any size.
    """

    names: Sequence[str]
    record: list[np.ndarray]
    envs: np.ndarray
    indices: np.ndarray
    serials: np.ndarray
    seeds: list[int | None]
    tags: list[str | None]

    @property
    def lengths(self) -> np.ndarray:
        return self.record[0]

    @property
    def absent(self) -> np.ndarray:
        return self.record[1]

    @property
    def outcomes(self) -> np.ndarray:
        return self.record[2]

    @property
    def returns(self) -> np.ndarray:
        return self.record[3]

    def record_lists(self) -> list[list[Any]]:
        """The record's columns as lists, in which those who were absent are a tuple of places."""
        absent: list[tuple[int, ...]] = [()] * len(self.envs)
        for row in np.flatnonzero(self.absent.any(axis=1)).tolist():
            absent[row] = tuple(self.absent[row].nonzero()[0].tolist())
        return [self.lengths.tolist(), absent, *map(np.ndarray.tolist, self.record[2:])]

    def take(self, rows: np.ndarray) -> Episodes:
        listed = rows.tolist()
        return Episodes(
            self.names,
            [column[rows] for column in self.record],
            self.envs[rows],
            self.indices[rows],
            self.serials[rows],
            [self.seeds[row] for row in listed],
            [self.tags[row] for row in listed],
        )

    def as_objects(self, steps: Sequence[int] | None = None) -> list[Episode]:
        lengths, absent, outcomes, returns, figures, reported = self.record_lists()
        return list(
            map(
                Episode,
                self.envs.tolist(),
                lengths,
                map(tuple, returns),
                map(OUTCOMES.__getitem__, outcomes),
                map(self._named, figures, reported),
                self.indices.tolist(),
                self.seeds,
                self.tags,
                itertools.repeat(None) if steps is None else steps,
                absent,
                self.serials.tolist(),
            )
        )

    def _named(self, figures: list[float], reported: list[bool]) -> dict[str, float]:
        return dict(itertools.compress(zip(self.names, figures, strict=True), reported))


def concatenated(parts: Sequence[Episodes]) -> Episodes:
    names, records, envs, indices, serials, seeds, tags = zip(*parts, strict=True)
    return Episodes(
        names[0],
        list(map(np.concatenate, zip(*records, strict=True))),
        np.concatenate(envs),
        np.concatenate(indices),
        np.concatenate(serials),
        [seed for own in seeds for seed in own],
        [tag for own in tags for tag in own],
    )


def as_columns(episodes: Sequence[Episode], family: Family | None) -> Episodes:
    """The reverse of `Episodes.as_objects`."""
    names, agents = figure_names(family), len(episodes[0].returns) if episodes else 0
    record = zeroed(record_columns(agents, family), len(episodes))
    values: list[Any] = [
        [each.length for each in episodes],
        False,
        [OUTCOMES.index(each.outcome) for each in episodes],
        [each.returns for each in episodes],
        [[each.figures.get(name, 0.0) for name in names] for each in episodes],
        [[name in each.figures for name in names] for each in episodes],
    ]
    for column, own in zip(record, values, strict=True) if episodes else ():
        column[:] = own
    for row, absent in enumerate(map(absent_from, episodes)):
        if absent:
            record[1][row, absent] = True
    return Episodes(
        names,
        record,
        np.array([each.env for each in episodes], np.int64),
        np.array([each.index for each in episodes], np.int64),
        np.zeros(len(episodes), np.int64),
        [each.seed for each in episodes],
        [each.tag for each in episodes],
    )
