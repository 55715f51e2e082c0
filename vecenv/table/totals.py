"""Sums over steps, episodes and faults, as columns, and the summaries that they give."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.spec.family import Family
from vecenv.table.episodes import OUTCOMES, Episodes
from vecenv.table.kernels import add_episodes
from vecenv.table.layout import figure_names

COLUMNS = ["steps", "faults", "resumed", "length", "mean_returns", "outcomes"]
COLUMNS += ["figures", "reported", "group_sums"]
# The keys of summaries that are no sums.
MEANS = {"mean_return", "total_return", "mean_length", "win_rate"}

Groups = Mapping[str, Sequence[int]]  # by name, the places of its agents in the roster
Sums = dict[str, Any]  # one row, by column, as plain data


class Totals:
    """Sums, with a row for each env or tag.

    Attributes:
        length, mean_returns: Summed over finished episodes.
        outcomes, reported: How many of those had each of `OUTCOMES`, and each figure.
        group_sums: For each group: the episodes in which any of its agents played, and the sums
            over those of its mean return and of its total return.
        members, group_ends: The groups' agents end to end, and where each group ends in that.
    """

    def __init__(self, rows: int, family: Family | None, groups: Groups) -> None:
        self.steps, self.faults, self.resumed, self.length = np.zeros((4, rows), np.int64)
        self.mean_returns = np.zeros(rows)
        self.outcomes = np.zeros((rows, len(OUTCOMES)), np.int64)
        self.choose_game(family, groups)

    def choose_game(self, family: Family | None, groups: Groups) -> None:
        """Before any episode is counted. Faults may have been."""
        self.family, self.names, self.groups = family, figure_names(family), groups
        self.figures = np.zeros((len(self.steps), len(self.names)))
        self.reported = np.zeros(self.figures.shape, np.int64)
        self.group_sums = np.zeros((len(self.steps), len(groups), 3))
        self.members = np.fromiter(itertools.chain(*groups.values()), np.int64)
        self.group_ends = np.cumsum(list(map(len, groups.values())), dtype=np.int64)

    def blank(self, rows: int = 1) -> Totals:
        return Totals(rows, self.family, self.groups)

    def overall(self) -> Totals:
        """One row, added up in order, so that the sums do not depend on numpy's version."""
        total = self.blank()
        for name in COLUMNS:
            getattr(total, name)[0] = getattr(self, name).cumsum(axis=0)[-1]
        return total

    def of(self, episodes: Episodes, faults: int) -> Totals:
        """One row for just these episodes."""
        totals = self.blank()
        add_episodes(totals, np.zeros(len(episodes.envs), np.int64), episodes)
        totals.steps[0], totals.faults[0] = totals.length[0], faults
        return totals

    def sums(self, row: int = 0) -> Sums:
        return {name: getattr(self, name)[row].tolist() for name in COLUMNS}

    def add(self, row: int, sums: Sums, times: int = 1) -> None:
        for name in COLUMNS:
            column = getattr(self, name)
            column[row] += times * np.array(sums[name], column.dtype).reshape(column.shape[1:])

    def summary(self, row: int = 0) -> dict[str, Any]:
        family, (_, won, lost, drawn) = self.family, self.outcomes[row].tolist()
        episodes = int(self.outcomes[row].sum())
        summary = {
            "episodes": episodes,
            "steps": self.steps.item(row),
            "mean_return": mean(self.mean_returns.item(row), episodes),
            "mean_length": mean(self.length.item(row), episodes),
            "faults": self.faults.item(row),
        }
        if family is None:
            return summary
        if family.outcome is not None or family.duel:
            played = won + lost + drawn
            summary.update(battles_game=played, battles_won=won, win_rate=mean(won, played))
            if family.duel:
                summary.update(p1_wins=won, p2_wins=lost)
            if family.draws:
                summary["draws"] = drawn
        for key in family.figures:
            total = self.figures.item(row, self.names.index(key))
            summary[key] = int(total) if total.is_integer() else total
        return summary

    def by_group(self, row: int = 0) -> dict[str, dict[str, Any]]:
        rows = zip(self.groups, self.group_sums[row].tolist(), strict=True)
        return {
            name: {
                "episodes": int(count),
                "mean_return": mean(means, count),
                "total_return": mean(totals, count),
            }
            for name, (count, means, totals) in rows
        }


def mean(total: float, count: float) -> float:
    return total / count if count else math.nan
