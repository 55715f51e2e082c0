"""Keeps a command's output and its ending in order, whatever game code does."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from vecenv.cli.failures import INTERRUPTED


@contextlib.contextmanager
def stdout_reserved(reserve: bool) -> Iterator[None]:
    """Send to stderr whatever games, policies and their native code print meanwhile."""
    if not reserve:
        yield
        return
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        if sys.platform != "win32":
            ctypes.CDLL(None).fflush(None)  # C's own buffer would come out at exit
        os.dup2(saved, 1)
        os.close(saved)


@dataclass
class Stop:
    """`exit_code` is 0 unless a signal cut the work short."""

    exit_code: int = 0


class Terminated(KeyboardInterrupt):
    """Raised inside `until_stopped` when SIGTERM arrives."""


def _terminate(signum: int, frame: object) -> None:
    raise Terminated


@contextlib.contextmanager
def until_stopped() -> Iterator[Stop]:
    """Ctrl-C and SIGTERM end only this block, so that what was done so far can be kept."""
    stop = Stop()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _terminate))
        try:
            yield stop
        except Terminated:
            stop.exit_code = 128 + signal.SIGTERM
        except KeyboardInterrupt:
            stop.exit_code = INTERRUPTED
