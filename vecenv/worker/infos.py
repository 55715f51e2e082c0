"""Reads games' infos: the family's figures into the records, and copies for the caller."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from vecenv.errors import FailureCode
from vecenv.spec.family import Outcome
from vecenv.spec.figures import is_mapping, read_figure
from vecenv.spec.game import Infos
from vecenv.table.batch_arrays import info_at, infos_at, plain_columns
from vecenv.table.episodes import OUTCOMES
from vecenv.table.field import Flat
from vecenv.table.table import Table
from vecenv.worker.commands import InfoRows
from vecenv.worker.monitor import GameMonitor
from vecenv.worker.snapshot import snapshot

_UNKNOWN, _WIN, _LOSS, _DRAW = map(OUTCOMES.index, (None, Outcome.WIN, Outcome.LOSS, Outcome.DRAW))


class InfoReader:
    """Each method takes the `infos` that games have given for `rows`, and gives failures away."""

    def __init__(self, table: Table, monitor: GameMonitor) -> None:
        self._table, self._monitor = table, monitor
        self._family: Any = table.layout.family
        self._agents, self._names = table.layout.game.agents, table.layout.figures
        self.has_sums = self._family is not None and bool(self._family.summed)
        # Those that the last step's info decides.
        family: Any = self._family
        keys = () if family is None else (*family.last, family.outcome)
        self._last_keys = [key for key in keys if key and key not in family.summed]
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
        chosen, columns = Flat.i64(rows), plain_columns(infos, self._last_keys)
        for place in range(len(rows)):
            try:
                info = info_at(infos, place) if columns is None else None
                self._judge(chosen[place], info, columns, place)
            except Exception as error:
                self._fail(chosen[place], error)

    def _judge(self, row: int, info: Any, columns: Any, at: int) -> None:
        """The figures are in `info`, or else at place `at` of `columns`."""
        table, figures = self._table, dict(self._sums[row]) if row in self._sums else {}
        for key in self._family.last if columns is None else self._last_keys:
            value = read_figure(info, key) if columns is None else columns[key][at]
            if value is not None:
                figures[key] = value
        table.outcomes.longs_at(row)[0] = self._outcome(row, info, figures)
        for place in range(len(self._names)):
            table.figures.doubles_at(row)[place] = figures.get(self._names[place], 0.0)
            table.reported.bytes_at(row)[place] = self._names[place] in figures

    def _outcome(self, row: int, info: Any, figures: dict[str, float]) -> int:
        """Its place in `OUTCOMES`."""
        family, key = self._family, self._family.outcome
        score = figures.get(key)
        if score is None and key is not None:
            if family.duel and is_mapping(info) and key not in info:
                own = info.get(self._agents[0])  # each player may be told its own result
                info = own if is_mapping(own) and key in own else info
            score = read_figure(info, key)
        if score is None and family.duel and len(self._agents) == 2:
            returns = self._table.returns.doubles_at(row)
            score = returns[0] - returns[1]
        if score is None or math.isnan(score):
            return _UNKNOWN
        return _WIN if score > 0 else _DRAW if score == 0 and family.draws else _LOSS

    def _fail(self, row: int, error: Exception) -> None:
        if isinstance(error, ValueError):
            self._monitor.refuse(row, FailureCode.OTHER, str(error))
        else:  # such as from `item` of a tensor with several numbers
            self._monitor.raised(row, error)

    def keep(self, kept: list[InfoRows], rows: np.ndarray, infos: Infos) -> None:
        """A dict of arrays stays one, until the caller asks for its rows."""
        if isinstance(infos, list):
            chosen, having, copies = Flat.i64(rows), [], []
            for place in range(len(rows)):
                info = infos[place]
                if info is not None and type(info) is not dict and not is_mapping(info):
                    fact = f"the info is a {type(info).__name__}, not a dict"
                    self._monitor.refuse(chosen[place], FailureCode.OTHER, fact)
                elif info:
                    having.append(chosen[place])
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
