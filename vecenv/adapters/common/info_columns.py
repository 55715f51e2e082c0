"""Infos in Gymnasium's layout: an array per key, and a mask of who has it under `_key`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vecenv.adapters.common.agent_infos import Info, names_agents, slot_infos
from vecenv.spec.gymnasium_versions import VectorEnv

_NUMBERS = (bool, int, float, np.int64, np.float32, np.float64)


class InfoColumns:
    """Each column has a row for every slot, `env * A + agent`."""

    def __init__(self, games: int, agents: Sequence[Any]) -> None:
        self._agents, self._count = agents, games * len(agents)
        self._by_game = np.arange(self._count).reshape(games, len(agents))
        # Only for `_add_info`, whose rules differ between Gymnasium's releases.
        self._gymnasium = object.__new__(VectorEnv)
        self._gymnasium.num_envs = self._count

    def of(self, by_game: Sequence[Info]) -> dict[str, Any]:
        """The columns for a list with an info for each game."""
        if not (infos := list(filter(None, by_game))):
            return {}
        # The slots that each info is for.
        slots = self._by_game[list(itertools.compress(itertools.count(), by_game))]
        if names_agents(infos, self._agents):
            infos, slots = slot_infos(infos, self._agents), slots.reshape(-1, 1)
        columns: dict[str, Any] = {}
        for key in dict.fromkeys(itertools.chain.from_iterable(infos)):
            values = [info[key] for info in infos if key in info]
            having = slots if len(values) == len(infos) else slots[[key in info for info in infos]]
            kind, *others = set(map(type, values))
            if kind not in _NUMBERS or others:  # `_add_info` does the same for those, but slowly
                try:
                    for row, value in zip(having.tolist(), values, strict=True):
                        for slot in row:
                            self._gymnasium._add_info(columns, {key: value}, slot)
                    continue
                except (TypeError, ValueError):  # padded agents may report arrays of unlike shapes
                    kind = object
            columns.update(self.column(key, having, values, kind))
        return columns

    def column(self, key: str, slots: np.ndarray, values: Iterable[Any], kind: type) -> Info:
        """Each value goes to the slots in its row of `slots`."""
        blank: Any = np.empty if kind is object else np.zeros  # objects begin as `None`
        column, present = blank(self._count, kind), np.zeros(self._count, bool)
        column[slots], present[slots] = np.fromiter(values, kind, len(slots))[:, None], True
        return {key: column, f"_{key}": present}
