"""Hosts: each keeps steppers somewhere, and only moves their commands and columns."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from vecenv.supervisor.env_context import ProcessInfo
from vecenv.table.blocks import Blocks
from vecenv.table.layout import Layout
from vecenv.table.table import Table
from vecenv.worker.commands import Command, Reply


class Host(Protocol):
    """Answers commands as `vecenv.worker.commands` lays down.

    A lost worker or connection is reported as its rows' failures, and the next `Start` for one of
    them brings up another. One reply never answers two commands.
    """

    @property
    def idle(self) -> bool:
        """No command is outstanding."""

    def attach(self, layout: Layout) -> tuple[Table, Blocks | None]:
        """Provide the memory, once, after the first `Start` has been answered."""

    def submit(self, command: Command) -> None:
        """Pass a command on without waiting. If this raises, no row has got it."""

    def collect(self, timeout_s: float | None, wanted: int) -> list[Reply]:
        """The replies that have come, waiting up to `timeout_s` for one. May return sooner.

        The caller needs answers for `wanted` more rows, so fewer need not wake it at once.
        """

    def tag(self, rows: np.ndarray, tag: str | None) -> None:
        """For a host that keeps statistics of its own."""

    def processes(self) -> list[ProcessInfo]:
        """The workers and the supervised game processes, measured now. Their envs are rows."""

    def survives_fork(self) -> bool:
        """Whether a forked copy of the caller has games of its own, with nothing shared."""

    def close(self) -> None:
        """End everything within a bounded time. Safe to repeat."""
