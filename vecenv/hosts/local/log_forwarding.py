"""Sends a worker's log records to its runner; see `vecenv.supervisor.forwarded_logs`."""

from __future__ import annotations

import collections
import logging
import os
import pickle
import sys
import threading
from collections.abc import Callable, Mapping

from vecenv.hosts.local import packets
from vecenv.supervisor.forwarded_logs import as_entry, mark_records

_MOST_WAITING = 10_000


class LogForwarder(logging.Handler):
    """Only the thread that steps may send, so other threads' records wait for its next turn.

    Attributes:
        may_send: True while a command is being carried out, when the runner is sure to read.
    """

    def __init__(self, send: Callable[[bytes], None]) -> None:
        super().__init__()
        self.may_send = False
        self.waiting: collections.deque[bytes] = collections.deque(maxlen=_MOST_WAITING)
        self._send = send
        self._thread = threading.get_ident()
        # Above the root, so that a game's own `logging.basicConfig` still takes effect.
        self._top = logging.Logger("vecenv.forwarder")
        self._inherited: list[tuple[logging.Logger, list[logging.Handler]]] = []
        self._root_level = logging.NOTSET

    def install(self, levels: Mapping[str, int], forked: bool) -> None:
        if forked:  # the trainer's handlers get each record in the trainer
            for logger in (logging.root, *logging.root.manager.loggerDict.values()):
                if isinstance(logger, logging.Logger):
                    self._inherited.append((logger, logger.handlers))
                    logger.handlers, logger.filters, logger.propagate = [], [], True
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
        mark_records()
        self._root_level = logging.root.level
        logging.root.addFilter(self._drop_implied_handler)
        self._top.handlers = [self]
        logging.root.parent = self._top
        os.register_at_fork(after_in_child=self.uninstall)

    def uninstall(self) -> None:
        """Later records take Python's usual way, to this process's own handlers."""
        logging.root.parent = None
        logging.root.removeFilter(self._drop_implied_handler)
        while self._inherited:
            logger, handlers = self._inherited.pop()
            logger.handlers += handlers

    def _drop_implied_handler(self, record: logging.LogRecord) -> bool:
        """`logging.warning()` adds one if there is none, which would take the trainer's place."""
        handlers = logging.root.handlers
        if len(handlers) == 1 and logging.root.level == self._root_level:
            plain = getattr(handlers[0].formatter, "_fmt", None) == logging.BASIC_FORMAT
            if plain and getattr(handlers[0], "stream", None) is sys.stderr:
                handlers.clear()
        return True

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.waiting.append(packets.packet(packets.LOG, pickle.dumps(as_entry(record, self))))
        except Exception:
            self.handleError(record)
        if self.may_send and threading.get_ident() == self._thread:
            self.send_waiting()

    def send_waiting(self) -> None:
        # A game's signal handler may log in the middle of a packet.
        could_send, self.may_send = self.may_send, False
        try:
            while self.waiting:
                self._send(self.waiting.popleft())
        except ConnectionError:  # the runner has hung up, which is no error of the game's
            self.waiting.clear()
        finally:
            self.may_send = could_send
