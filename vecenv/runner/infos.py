"""Keeps infos from their reply until their env's row is handed over, as far as it can unread."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.worker.commands import InfoRows, infos_by_row


class WaitingInfos:
    """A later info of an env replaces an earlier one."""

    def __init__(self) -> None:
        self.any = False
        self._parts: list[InfoRows] = []
        self._by_env: dict[int, Any] = {}

    def add(self, parts: list[InfoRows], games_per_env: int, is_early: bool = False) -> None:
        """One that `is_early` is for a frame that may have to wait for a later row."""
        if games_per_env > 1:
            parts = [([row // games_per_env for row in rows], infos) for rows, infos in parts]
        self._parts += parts
        self.any |= bool(parts)
        if is_early:
            self._read()

    def _read(self) -> None:
        self._by_env |= infos_by_row(self._parts)
        self._parts = []

    def take(self, envs: np.ndarray, are_all: bool = False) -> list[InfoRows]:
        if are_all and not self._by_env:
            parts, self._parts, self.any = self._parts, [], False
            return parts
        self._read()
        having = list(filter(self._by_env.__contains__, envs.tolist()))
        parts = [(having, list(map(self._by_env.pop, having)))] if having else []
        self.any = bool(self._by_env)
        return parts
