"""Copies an info, so that the game can go on editing its own and any process can read ours."""

from __future__ import annotations

import logging
import pickle
from collections.abc import Mapping
from typing import Any

import cloudpickle

logger = logging.getLogger("vecenv")

_reported: set[type] = set()


def dumps(value: Any) -> bytes:
    """Pickle the quick way where that works; classes from a script need cloudpickle."""
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except Exception:
        return cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def snapshot(value: Any) -> Any:
    """A deep copy in which whatever cannot be pickled has become its `repr`, with a warning."""
    try:
        return pickle.loads(dumps(value))
    except Exception as error:
        if isinstance(value, Mapping):
            return {key: snapshot(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(snapshot, value))
        if type(value) not in _reported:
            _reported.add(type(value))
            logger.warning(
                "an info holds a %s, which cannot be pickled (%s); its repr is passed instead",
                type(value).__name__,
                error,
            )
        return repr(value)
