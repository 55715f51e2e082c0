"""Copies an info, so that the game can go on editing its own and any process can read ours."""

from __future__ import annotations

import io
import logging
import pickle
from collections.abc import Mapping
from typing import Any

import cloudpickle
import numpy as np

logger = logging.getLogger("vecenv")

_IMMUTABLE = {type(None), bool, int, float, str, bytes, np.bool_, np.int64, np.float32, np.float64}
_DEEPEST = 4
_reported: set[type] = set()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """For the small arrays in infos, this is several times quicker than numpy's own way."""
        if type(value) is not np.ndarray or value.dtype.kind not in "biuf" or not value.size:
            return NotImplemented
        return np.ndarray, (value.shape, value.dtype, bytearray(value.tobytes()))


def dumps(value: Any) -> bytes:
    """Pickle the quick way where that works; classes from a script need cloudpickle."""
    try:
        file = io.BytesIO()
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
        return file.getvalue()
    except Exception:
        return cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def snapshot(value: Any, depth: int = 0) -> Any:
    """A deep copy in which whatever cannot be pickled has become its `repr`, with a warning."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if depth < _DEEPEST:  # deeper than that is likely a cycle, which pickle can follow
        if kind is dict:
            return {key: snapshot(item, depth + 1) for key, item in value.items()}
        if kind is list or kind is tuple:
            return kind([snapshot(item, depth + 1) for item in value])
    try:
        return pickle.loads(dumps(value))
    except Exception as error:
        if isinstance(value, Mapping) and depth < _DEEPEST:
            return snapshot(dict(value), depth)
        if kind not in _reported:
            _reported.add(kind)
            logger.warning(
                "an info or an observation holds a %s, which cannot be pickled (%s); "
                "its repr is passed instead",
                kind.__name__,
                error,
            )
        return repr(value)
