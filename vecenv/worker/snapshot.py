"""Copies an info or an observation, so that the game can edit its own and any process read ours."""

from __future__ import annotations

import io
import logging
import pickle
from collections.abc import Mapping
from typing import Any

import cloudpickle
import numpy as np

from vecenv.spec.conversion import SpaceMismatch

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


def snapshot(value: Any, is_info: bool = False, depth: int = 0) -> Any:
    """A deep copy. What cannot be pickled is a `SpaceMismatch`, or in an info becomes its repr."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if depth < _DEEPEST:  # deeper than that is likely a cycle, which pickle can follow
        if kind is dict:
            return {key: snapshot(item, is_info, depth + 1) for key, item in value.items()}
        if kind is list or kind is tuple:
            return kind([snapshot(item, is_info, depth + 1) for item in value])
    try:
        return pickle.loads(dumps(value))
    except Exception as error:
        if isinstance(value, Mapping) and depth < _DEEPEST:
            return snapshot(dict(value), is_info, depth)
        if not is_info:
            raise SpaceMismatch(
                f"an observation holds a {kind.__name__}, which cannot be pickled ({error})"
            ) from error
        if kind not in _reported:
            _reported.add(kind)
            logger.warning(
                "an info holds a %s, which cannot be pickled (%s); its repr is passed instead",
                kind.__name__,
                error,
            )
        return repr(value)
