"""Steps the games in the caller's own thread. Nothing can enforce a deadline there."""

from __future__ import annotations

import collections
import dataclasses
import time
from collections.abc import Mapping

import numpy as np

from vecenv.settings import Settings
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.supervisor.usage import measure
from vecenv.table.blocks import Blocks
from vecenv.table.layout import Layout
from vecenv.table.table import Table
from vecenv.worker.commands import Builder, Command, Reply
from vecenv.worker.stepper import Stepper
from vecenv.worker.streams import with_own_streams

_LONGEST_SLEEP_S = 0.05  # the caller delivers signals only between two sleeps


class InlineHost:
    """A command waits in a queue, and runs when its reply is collected."""

    def __init__(self, settings: Settings, builders: Mapping[int, Builder]) -> None:
        settings = dataclasses.replace(settings, in_process=True)
        self._stepper = Stepper(
            settings, with_own_streams(builders), memoryview(bytearray(16)).cast("q")
        )
        self._queue: collections.deque[Command] = collections.deque()

    @property
    def idle(self) -> bool:
        return not self._queue

    def attach(self, layout: Layout) -> tuple[Table, Blocks]:
        memory = Table(layout), Blocks(layout)
        self._stepper.attach(*memory)
        return memory

    def submit(self, command: Command) -> None:
        self._queue.append(command)

    def collect(self, timeout_s: float | None, wanted: int) -> list[Reply]:
        if self._queue:
            return [self._stepper.execute(self._queue.popleft())]
        time.sleep(min(timeout_s or 0.0, _LONGEST_SLEEP_S))
        return []

    def tag(self, rows: np.ndarray, tag: str | None) -> None:
        pass

    def processes(self) -> list[ProcessInfo]:
        return list(map(measure, self._stepper.monitor.processes()))

    def survives_fork(self) -> bool:
        return not self._stepper.monitor.supervised

    def close(self) -> None:
        self._stepper.games.close()
