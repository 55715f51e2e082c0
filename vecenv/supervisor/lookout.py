"""A thread that looks at something now and then, for as long as its owner is busy."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable

_PAUSE_S, _KEEN_PAUSE_S = 0.025, 0.005
_LOOK_SHARE = 0.05
_IDLE_S = 1.0


class Lookout:
    """The owner sets `is_busy`, and then calls `start` unless it `is_up`. It ends when idle.

    Attributes:
        is_keen: It looks more often.
    """

    def __init__(self, look: Callable[[], None]) -> None:
        self.is_busy = self.is_up = self.is_keen = False
        self._look = look
        self._thread: threading.Thread | None = None
        self._stopping = threading.Event()

    def start(self) -> None:
        self.stop()
        self._stopping.clear()
        thread = threading.Thread(target=self._run, name="vecenv-programs", daemon=True)
        with contextlib.suppress(RuntimeError):  # there can be no more threads
            self.is_up = True
            thread.start()
            self._thread = thread

    def stop(self) -> None:
        thread, self._thread = self._thread, None
        self._stopping.set()
        if thread is not None:
            thread.join()
        self.is_up = False

    def _run(self) -> None:
        busy_at, rest_s = time.monotonic(), 0.0
        while not self._stopping.wait(max(_KEEN_PAUSE_S if self.is_keen else _PAUSE_S, rest_s)):
            if self.is_busy:
                busy_at, began = time.monotonic(), time.thread_time()
                self._look()
                rest_s = min((time.thread_time() - began) / _LOOK_SHARE, 0.1)
            elif time.monotonic() - busy_at > _IDLE_S:
                self.is_up = False
                if not self.is_busy:  # or else its owner may have just found it up
                    return
                self.is_up = True
