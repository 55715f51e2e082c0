"""Back ends: each hosts steppers somewhere and only moves their messages."""

from __future__ import annotations

from typing import Protocol

from vecenv.supervisor.env_context import ProcessInfo
from vecenv.table.buffers import Buffers
from vecenv.table.layout import Layout
from vecenv.worker.messages import Command
from vecenv.worker.reply import Reply


class Backend(Protocol):
    """Answers commands as `vecenv.worker.messages` lays down. A lost host is reported as its envs'
    failures, and the next `Start` for one of them brings up another."""

    @property
    def idle(self) -> bool:
        """No command is outstanding."""

    def attach(self, layout: Layout) -> Buffers:
        """Provide the memory, once, after the first `Start` has been answered."""

    def submit(self, command: Command) -> None:
        """Pass a command on without waiting. If this raises, no env has got it."""

    def collect(self, timeout_s: float | None, wanted: int) -> list[Reply]:
        """The replies that have come, waiting up to `timeout_s` for one. May return sooner.

        The caller needs answers for `wanted` more envs, so fewer need not wake it at once.
        """

    def processes(self) -> list[ProcessInfo]:
        """The workers and the supervised game processes, measured now."""

    def survives_fork(self) -> bool:
        """Whether a forked copy of the caller has games of its own, with nothing shared."""

    def close(self) -> None:
        """End everything within a bounded time. Safe to repeat."""
