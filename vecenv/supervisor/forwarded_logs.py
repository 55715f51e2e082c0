"""Carries games' log records, and vecenv's own notices about games, to the caller's handlers.

A record travels as an *entry*: the dict of its attributes, all of them plain values. A *notice* is
an entry with a topic, and a runner logs only the first of each topic.
"""

from __future__ import annotations

import functools
import logging
import sys
from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any

from vecenv.supervisor.env_context import current_env_id

Entry = dict[str, Any]

ENV_ID = "vecenv_env_id"
# These topics are news only to a user who has given a seed, or a seed for each env.
DROPPED_SEED, SHARED_SEED = SEED_TOPICS = "seed", "shared seed"
_TOPIC, _WRITTEN_TO, _HANDLED = "vecenv_topic", "vecenv_written_to", "vecenv_handled"
_TERMINAL = "<terminal>"
_PLAIN = (type(None), bool, int, float, str)


def log_levels() -> dict[str, int]:
    """The levels that have been set in this process, by logger. The root's name is empty."""
    known = list(logging.root.manager.loggerDict.items())
    levels = {name: level for name, each in known if (level := getattr(each, "level", 0))}
    return {**levels, "": logging.root.level}


def mark_records() -> None:
    """From now on, every record made in this process names the env whose game made it, if any."""
    make_record = logging.getLogRecordFactory()
    if getattr(make_record, "func", None) is not _marked_record:
        logging.setLogRecordFactory(functools.partial(_marked_record, make_record))


def _marked_record(make_record: Any, /, *args: Any, **kwargs: Any) -> Any:
    record = make_record(*args, **kwargs)
    setattr(record, ENV_ID, current_env_id())
    return record


def notice(env: int, topic: str, text: str) -> Entry:
    about = {"name": "vecenv", "levelno": logging.WARNING, "levelname": "WARNING"}
    return {**about, "msg": f"env {env}: {text}", ENV_ID: env, _TOPIC: topic}


def as_entry(record: logging.LogRecord, forwarder: logging.Handler) -> Entry:
    """For a record that this process's own handlers have had."""
    entry = {**vars(record), "msg": record.getMessage(), "args": None, "exc_info": None}
    if record.exc_info and not record.exc_text:
        entry["exc_text"] = logging.Formatter().formatException(record.exc_info)
    entry = {key: value if type(value) in _PLAIN else repr(value) for key, value in entry.items()}
    handlers = [each for each in _handlers(logging.getLogger(record.name)) if each is not forwarder]
    places = [_destination(each) for each in handlers if record.levelno >= each.level]
    return {**entry, _WRITTEN_TO: list(filter(None, places)), _HANDLED: bool(handlers)}


def from_elsewhere(entry: Mapping[str, Any]) -> Entry:
    """An entry from another machine, which has none of our files. Raises if it is malformed."""
    known = {"name": str(entry["name"]), "levelno": int(entry["levelno"]), "args": None}
    plain = {str(key): value for key, value in entry.items() if type(value) in _PLAIN}
    return {**plain, **known, "exc_info": None, _WRITTEN_TO: []}


def _handlers(logger: logging.Logger | None) -> Iterator[logging.Handler]:
    while logger is not None:
        yield from logger.handlers
        logger = logger.parent if logger.propagate else None


def _destination(handler: logging.Handler) -> str | None:
    """Where it writes, if a worker's handler could write there too."""
    if getattr(handler, "stream", None) in (sys.stdout, sys.stderr):
        return _TERMINAL
    return getattr(handler, "baseFilename", None)


class LogRelay:
    """Hands entries to this process's handlers."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._unwanted = set(SEED_TOPICS)

    def note_seed(self, seed: Any) -> None:
        """`seed` is as the user has given it."""
        if seed is not None:
            self._unwanted -= {DROPPED_SEED} if isinstance(seed, Integral) else {*SEED_TOPICS}

    def deliver(self, entry: Entry) -> None:
        entry = dict(entry)
        topic, written_to = entry.pop(_TOPIC, None), entry.pop(_WRITTEN_TO, ())
        # A library that is silenced with a NullHandler may have been imported only in the worker.
        last_resort = None if entry.pop(_HANDLED, False) else logging.lastResort
        logger, level = logging.getLogger(entry["name"]), entry["levelno"]
        if topic is not None:
            if topic in self._said or topic in self._unwanted:
                return
            self._said.add(topic)
        # A game may have lowered its own logger's level, so the root's does not bind its records.
        least = logger.level if topic is None else logger.getEffectiveLevel()
        record = logging.makeLogRecord(entry)
        if level < least or level <= logger.manager.disable or logger.disabled:
            return
        if logger.filter(record):
            for handler in list(_handlers(logger)) or filter(None, [last_resort]):
                if level >= handler.level and _destination(handler) not in written_to:
                    handler.handle(record)
