"""What surrounds every call into an engine, so that no interrupt or fork can spoil it."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.errors import NotSteppingError, RestartLimitError
from vecenv.hosts import Host
from vecenv.runner.presenter import Presenter
from vecenv.runner.scheduler import Scheduler
from vecenv.supervisor.interrupts import Hold, hold, process_id, release


class Guard:
    """A context that holds signals, and closes the games on a `RestartLimitError`. It may nest.

    Attributes:
        unfinished: What the latest call has done, until it is sure to return: the envs that it has
            moved, or the batch that it has received. The call clears it last of all, after the
            signals that waited. If one of those raised, the next call finds it here.
    """

    def __init__(self, scheduler: Scheduler, host: Host, presenter: Presenter) -> None:
        self.unfinished: Any = None
        self._scheduler, self._host, self._presenter = scheduler, host, presenter
        self._owner = process_id()
        self._holds: list[int] = []  # a signal's handler may make one call within another

    def __enter__(self) -> None:
        if process_id() != self._owner and not self._host.survives_fork():
            raise NotSteppingError(
                f"this runner belongs to process {self._owner}, and a forked child cannot use its "
                "games; make() another in the child"
            )
        if self.unfinished is not None:
            self.settle()
        self._holds.append(hold())

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        try:
            if kind is not None and isinstance(error, RestartLimitError):
                self.close()
        finally:
            try:
                release(self._holds[-1])
            finally:
                del self._holds[-1]

    def settle(self) -> None:
        """Deal with what an interrupted call has left in `unfinished`.

        Envs that it moved need a reset, since the caller does not know what they show. A batch that
        it received is handed over again.
        """
        if self.unfinished is None or self._holds:
            return
        with Hold():
            unfinished, self.unfinished = self.unfinished, None
            if isinstance(unfinished, np.ndarray):
                self._scheduler.abandon(unfinished)
            else:
                self._presenter.take_back(unfinished)

    def close(self) -> None:
        with Hold():
            was_closed, self._scheduler.closed = self._scheduler.closed, True
            self._presenter.close()
            # A forked copy of the caller exits without touching the games.
            if not was_closed and process_id() == self._owner:
                self._host.close()
