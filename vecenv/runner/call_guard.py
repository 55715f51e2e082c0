"""What surrounds every call into a runner, so that no interrupt or fork can spoil it."""

from __future__ import annotations

from typing import Any

from vecenv.errors import NotSteppingError, RestartLimitError
from vecenv.hosts import Backend
from vecenv.runner.scheduler import Scheduler
from vecenv.supervisor.interrupts import Hold, process_id


class CallGuard:
    """Guards the calls into one runner, and tidies up after one that was interrupted.

    Attributes:
        unfinished: What the latest call has done, until it is sure to return: the envs that it has
            moved, or the batch that it has received. The call clears it last of all, after the
            signals that waited. If one of those raised, the next call finds it here.
        depth: How many calls are under way. A signal's handler may make one within another.
    """

    def __init__(self, scheduler: Scheduler, backend: Backend) -> None:
        self.unfinished: Any = None
        self.depth = 0
        self._scheduler, self._backend = scheduler, backend
        self._owner = process_id()

    def call(self) -> _Call:
        """A context that holds signals, and closes the runner on a `RestartLimitError`."""
        if process_id() != self._owner and not self._backend.survives_fork():
            raise NotSteppingError(
                f"this runner belongs to process {self._owner}, and a forked child cannot use its "
                "games; make() another in the child"
            )
        return _Call(self)

    def settle(self) -> None:
        """Deal with what an interrupted call has left in `unfinished`.

        Envs that it moved need a reset, since the caller does not know what they show. A batch that
        it received is handed over again.
        """
        if self.unfinished is None or self.depth:
            return
        with Hold():
            unfinished, self.unfinished = self.unfinished, None
            if type(unfinished) is tuple:
                self._scheduler.abandon(unfinished)
            else:
                self._scheduler.take_back(unfinished._envs, unfinished._delivery)

    def close(self) -> None:
        with Hold():
            was_closed, self._scheduler.closed = self._scheduler.closed, True
            # A forked copy of the caller exits without touching the games.
            if not was_closed and process_id() == self._owner:
                self._backend.close()


class _Call:
    def __init__(self, guard: CallGuard) -> None:
        self._guard, self._hold = guard, Hold()

    def __enter__(self) -> None:
        self._guard.settle()
        self._hold.__enter__()
        self._guard.depth += 1

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        try:
            if isinstance(error, RestartLimitError):
                self._guard.close()
        finally:
            try:
                self._hold.__exit__(kind, error, traceback)
            finally:
                self._guard.depth -= 1
