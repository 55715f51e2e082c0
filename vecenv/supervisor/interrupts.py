"""Keeps Ctrl-C, and any other signal whose handler may raise, out of the runner's bookkeeping.

Within `Hold`, a signal is only noted. Its handler runs at the next `deliver`, which waiting loops
call where all is in order, or at the end. Within `Gate`, around a game's own code, it runs at once.
Python runs handlers in the main thread alone, so in any other none of this does anything.
"""

from __future__ import annotations

import _signal  # `signal` spends microseconds on its enums
import os
import threading
from time import monotonic
from typing import Any

# A signal that has waited so long is behind a call that blocks, and the next one gets through.
PATIENCE_S = 3.0

_OFF, _HELD, _OPEN = 0, 1, 2
_NAMES = ("SIGINT", "SIGTERM", "SIGALRM", "SIGVTALRM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_SIGNALS = [getattr(_signal, name) for name in _NAMES if hasattr(_signal, name)]
_get_handler, _set_handler, _thread_id = _signal.getsignal, _signal.signal, threading.get_ident


class _Process:
    """The main thread's state. `waiting` has each noted signal's handler, frame and time."""

    def __init__(self) -> None:
        self.mode = _OFF
        self.waiting: dict[int, tuple[Any, Any, float]] = {}
        self.replaced: list[int] = []
        self.main_thread = threading.main_thread().ident
        self.pid = os.getpid()


_process = _Process()


class _Deferrer:
    """Stands in for a handler. Outside a hold it only passes signals on."""

    def __init__(self, handler: Any) -> None:
        self.handler = handler

    def __call__(self, signum: int, frame: Any) -> None:
        if _process.mode == _HELD:
            noted = _process.waiting.setdefault(signum, (self.handler, frame, monotonic()))
            if monotonic() - noted[2] < PATIENCE_S:
                return
        _process.waiting.pop(signum, None)
        _run(self.handler, signum, frame)


def _run(handler: Any, signum: int, frame: Any) -> None:
    """An interrupt leaves the gate shut, so that cleaning up is not cut short in turn."""
    mode = _process.mode
    _process.mode = _HELD if mode == _OPEN else mode
    try:
        handler(signum, frame)
    except Exception:  # which a game may catch, as when it bounds a search with an alarm
        _process.mode = mode
        raise
    _process.mode = mode


def _in_main_thread() -> bool:
    return bool(_thread_id() == _process.main_thread)


def deliver() -> bool:
    """Run the handlers of the signals that wait, and say whether there were any."""
    if not _process.waiting or not _in_main_thread():
        return False
    while _process.waiting:
        signum = next(iter(_process.waiting))
        handler, frame, _ = _process.waiting.pop(signum)
        _run(handler, signum, frame)
    return True


def _replace_handlers() -> None:
    for signum in _SIGNALS:
        handler = _get_handler(signum)
        if callable(handler) and type(handler) is not _Deferrer:
            _process.replaced.append(signum)
            try:
                _set_handler(signum, _Deferrer(handler))
            except ValueError:  # only the main interpreter gets signals
                return


def _restore_handlers() -> None:
    for signum in _process.replaced:
        handler = _get_handler(signum)
        if type(handler) is _Deferrer:  # or else a game has set its own meanwhile
            _set_handler(signum, handler.handler)
    _process.replaced.clear()


def hold() -> int:
    """From now on, signals wait. Give `release` what this returns."""
    before = _process.mode if _thread_id() == _process.main_thread else _HELD
    if before == _OFF:
        _replace_handlers()
    if before != _HELD:
        _process.mode = _HELD
    return before


def release(before: int) -> None:
    if before == _HELD:
        return
    _process.mode = before
    try:
        if before == _OFF:
            _restore_handlers()
    finally:
        if _process.waiting:
            deliver()


class Hold:
    """A context in which signals wait. It may be nested."""

    def __enter__(self) -> None:
        self._before = hold()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        release(self._before)


class Gate:
    """A context within a hold, in which signals do not wait."""

    def __enter__(self) -> None:
        self._opens = _process.mode == _HELD and _in_main_thread()
        if self._opens:
            deliver()
            _process.mode = _OPEN

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if self._opens:
            _process.mode = _HELD


def process_id() -> int:
    """As `os.getpid`, without a system call."""
    return _process.pid


def _after_fork() -> None:
    _process.mode, _process.main_thread, _process.pid = _OFF, _thread_id(), os.getpid()
    _process.waiting.clear()
    _restore_handlers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
