"""Reads games' infos: the family's figures into the records, and copies for the caller."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from vecenv.errors import FailureCode
from vecenv.spec.figures import judge, read_figure
from vecenv.spec.game import Infos
from vecenv.table.batch_arrays import info_at, infos_at
from vecenv.table.episodes import OUTCOMES
from vecenv.table.table import Table
from vecenv.worker.commands import InfoRows
from vecenv.worker.monitor import GameMonitor
from vecenv.worker.snapshot import snapshot


class InfoReader:
    """Each method takes the `infos` that games have given for `rows`, and gives failures away."""

    def __init__(self, table: Table, monitor: GameMonitor) -> None:
        self._table, self._monitor = table, monitor
        self._family: Any = table.layout.family
        self._agents, self._names = table.layout.game.agents, table.layout.figures
        self.has_sums = self._family is not None and bool(self._family.summed)
        self._sums: dict[int, dict[str, float]] = {}

    def forget_sums(self, rows: np.ndarray) -> None:
        for row in rows.tolist():
            self._sums.pop(row, None)

    def add_to_sums(self, rows: np.ndarray, infos: Infos) -> None:
        for place, row in enumerate(rows.tolist()):
            try:
                info = info_at(infos, place)
                for key in self._family.summed:
                    if (value := read_figure(info, key, self._agents)) is not None:
                        sums = self._sums.setdefault(row, {})
                        sums[key] = sums.get(key, 0.0) + value
            except Exception as error:
                self._fail(row, error)

    def judge(self, rows: np.ndarray, infos: Infos) -> None:
        """Complete the records of ended episodes with their outcomes and figures."""
        table, names = self._table, self._names
        outcomes, returns = table.outcomes.array, table.returns.array
        for place, row in enumerate(rows.tolist()):
            try:
                outcome, figures = judge(
                    self._family,
                    info_at(infos, place),
                    self._sums.get(row, {}),
                    returns[row],
                    self._agents,
                )
            except Exception as error:
                self._fail(row, error)
                continue
            outcomes[row] = OUTCOMES.index(outcome)
            if names:
                table.figures.array[row] = [figures.get(name, 0.0) for name in names]
                table.reported.array[row] = [name in figures for name in names]

    def _fail(self, row: int, error: Exception) -> None:
        if isinstance(error, ValueError):
            self._monitor.refuse(row, FailureCode.OTHER, str(error))
        else:  # such as from `item` of a tensor with several numbers
            self._monitor.raised(row, error)

    def keep(self, kept: list[InfoRows], rows: np.ndarray, infos: Infos) -> None:
        """A dict of arrays stays one, until the caller asks for its rows."""
        if isinstance(infos, list):
            having, copies = [], []
            for row, info in zip(rows.tolist(), infos, strict=True):
                if info is not None and not isinstance(info, (dict, Mapping)):  # the slow one last
                    fact = f"the info is a {type(info).__name__}, not a dict"
                    self._monitor.refuse(row, FailureCode.OTHER, fact)
                elif info:
                    having.append(row)
                    copies.append(snapshot(info, True))
            if having:
                kept.append((having, copies))
        elif infos:
            kept.append((rows.tolist(), _copy_columns(infos)))


def infos_of(chosen: np.ndarray, rows: np.ndarray, infos: Infos) -> Infos:
    """Those of some of the `rows`."""
    if infos is None or len(chosen) == len(rows):
        return infos
    own: Infos = infos_at(infos, rows.searchsorted(chosen))
    return own


def _copy_columns(infos: Any) -> Any:
    if isinstance(infos, Mapping):
        return {key: _copy_columns(column) for key, column in infos.items()}
    if infos is None or (type(infos) is np.ndarray and not infos.dtype.hasobject):
        return snapshot(infos)
    return [snapshot(info_at(infos, place), True) for place in range(len(infos))]
