"""Infos, options, spaces and results as JSON and raw arrays, for the network and for files.

Reading builds only the types that are named here, and no more data than the input holds.
"""

from __future__ import annotations

import base64
import enum
import json
import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.arguments import is_config
from vecenv.spec.gymnasium_versions import OneOf, discrete_space, starts
from vecenv.spec.spaces import OpaqueSpace
from vecenv.values.sharing import describe, is_shared

logger = logging.getLogger("vecenv")

_DEEPEST = 64
_DTYPE = re.compile(r"[<>|](b1|[iu][1248]|f[248]|c8|c16|[SU][1-9]\d{0,5})")
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_EXACT = (type(None), bool, int, float, str, bytes, np.ndarray, list, dict, *_COLLECTIONS.values())
_SPACES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "Box": (spaces.Box, ("low", "high", "shape", "dtype")),
    "Discrete": (spaces.Discrete, ("n", "start", "dtype")),
    "MultiDiscrete": (spaces.MultiDiscrete, ("nvec", "start", "dtype")),
    "MultiBinary": (spaces.MultiBinary, ("n",)),
    "Dict": (spaces.Dict, ("spaces",)),
    "Tuple": (spaces.Tuple, ("spaces",)),
    "Text": (spaces.Text, ("max_length", "min_length", "charset")),
    "Sequence": (spaces.Sequence, ("space", "stack")),
    "Graph": (spaces.Graph, ("node_space", "edge_space")),
    "OneOf": (OneOf, ("spaces",)),
    "Opaque": (OpaqueSpace, ("text",)),
}
_ATTRIBUTES = {"charset": "characters", "space": "feature_space"}
_reported: set[str] = set()


class Unsendable(Exception):
    """A value has no plain form."""


def encode(
    value: Any, *, lenient: bool = False, with_spaces: bool = True
) -> tuple[str, list[bytes]]:
    """JSON, and the blobs that it refers to. If `lenient`, what has no form goes as its repr."""
    writer = _Writer(lenient, with_spaces)
    return json.dumps(writer.plain(value, ()), separators=(",", ":")), writer.blobs


def to_stored(value: Any) -> Any:
    """Data that `json` can write, from which `from_stored` gives the same types again.

    Only a config library's lists and dicts come back as others, namely as Python's own.
    """
    return json.loads(json.dumps(_ExactWriter(False, False).plain(value, ())))


class _Writer:
    def __init__(self, lenient: bool, with_spaces: bool) -> None:
        self.blobs: list[bytes] = []
        self._lenient = lenient
        self._with_spaces = with_spaces

    def _blob(self, data: bytes) -> int | str:
        self.blobs.append(data)
        return len(self.blobs) - 1

    def plain(self, value: Any, within: tuple[int, ...]) -> Any:
        if value is None or type(value) in (str, int, bool):
            return value
        if not self._with_spaces and is_shared(value):  # a copy would not follow the caller's
            raise self._refusal_to_copy(describe(value))
        if isinstance(value, (np.ndarray, np.generic)) and _is_raw(value):
            found = {"dtype": value.dtype.str, "blob": self._blob(np.asarray(value).tobytes())}
            if isinstance(value, np.generic):
                return {"$": "scalar", **found}
            return {"$": "array", "shape": value.shape, **found}
        if isinstance(value, enum.Enum):
            if not self._with_spaces and not isinstance(value, (int, float, str)):
                # The game would get its value, which compares unequal to it.
                raise self._refusal(f"member of the enum {type(value).__name__}")
            return self.plain(value.value, within)
        if isinstance(value, float):
            return value if math.isfinite(value) else {"$": "float", "text": str(value)}
        if isinstance(value, (str, int)):
            return value
        if isinstance(value, (bytes, bytearray)):
            return {"$": "bytes", "blob": self._blob(bytes(value))}
        finite = len(within) < _DEEPEST and id(value) not in within
        if finite and (nested := self._nested(value, (*within, id(value)))) is not None:
            return nested
        kind = type(value).__name__
        if type(value) is np.ndarray:
            kind = f"numpy array of {value.dtype}"
        if not self._lenient:
            raise self._refusal(kind)
        try:
            text = repr(value)
        except Exception:  # a game's own code, which must not end the stream
            text = object.__repr__(value)
        return {"$": "repr", "type": kind, "text": text}

    def _refusal(self, kind: str) -> Unsendable:
        return Unsendable(
            f"a {kind} cannot cross the network; use numbers, strings, bytes and numpy "
            "arrays, nested in lists, tuples, sets and dicts"
        )

    def _refusal_to_copy(self, what: str) -> Unsendable:
        return Unsendable(
            f"{what} cannot be shared through a file or the network; pass a copy, such as "
            "np.array(value), and give later values with set_attr"
        )

    def _nested(self, value: Any, within: tuple[int, ...]) -> Any:
        plain = self.plain
        if isinstance(value, Space):  # first, since a Dict space is also a Mapping
            if not self._with_spaces:
                return None
            for kind, (cls, names) in _SPACES.items():
                if cls is not None and isinstance(value, cls):
                    fields = plain(_space_fields(value, names), within)
                    return {"$": "space", "kind": kind, "fields": fields}
            return None if self._lenient else plain(OpaqueSpace(type(value).__name__), within)
        if isinstance(value, spaces.GraphInstance):
            return {"$": "tuple", "graph": True, "items": [plain(item, within) for item in value]}
        if is_config(value):
            try:
                value = dict(value) if isinstance(value, Mapping) else list(value)
            except Exception:  # it works its entries out as they are read, and one is missing
                return None
        if isinstance(value, list):
            return [plain(item, within) for item in value]
        if isinstance(value, Mapping):
            if "$" not in value and all(type(key) is str for key in value):
                return {key: plain(item, within) for key, item in value.items()}
            pairs = [[plain(key, within), plain(item, within)] for key, item in value.items()]
            return {"$": "dict", "items": pairs}
        for kind, cls in _COLLECTIONS.items():
            if isinstance(value, cls):
                return {"$": kind, "items": [plain(item, within) for item in value]}
        return None


class _ExactWriter(_Writer):
    """Keeps blobs in the JSON. Of what would come back as another type, it takes only configs."""

    def _blob(self, data: bytes) -> int | str:
        return base64.b64encode(data).decode()

    def plain(self, value: Any, within: tuple[int, ...]) -> Any:
        if type(value) not in _EXACT and not (isinstance(value, np.generic) or is_config(value)):
            raise self._refusal(type(value).__name__)
        return super().plain(value, within)

    def _refusal(self, kind: str) -> Unsendable:
        return Unsendable(f"a {kind} is no plain data")


def _is_raw(array: Any) -> bool:
    """Whether its bytes say all. A masked array's leave out the mask."""
    return _DTYPE.fullmatch(array.dtype.str) is not None and not hasattr(array, "mask")


def _space_fields(space: Any, names: Sequence[str]) -> dict[str, Any]:
    fields = {
        name: starts(space) if name == "start" else getattr(space, _ATTRIBUTES.get(name, name))
        for name in names
    }
    if "dtype" in fields:
        fields["dtype"] = np.dtype(space.dtype).str
    if isinstance(space, spaces.Dict):  # as pairs, whose order the constructor keeps
        fields["spaces"] = list(space.spaces.items())
    elif isinstance(space, spaces.Discrete):
        fields.update(n=int(space.n), start=int(space.start))
        if space.dtype == np.int64:  # the only kind that early Gymnasiums have
            del fields["dtype"]
    return fields


def decode(text: str, blobs: Sequence[bytes], *, from_server: bool) -> Any:
    """Bad input raises whatever numpy's and Gymnasium's checks do."""
    return json.loads(text, object_hook=_Reader(blobs, from_server).build)


def from_stored(stored: Any) -> Any:
    """Raises as `decode` does."""
    return json.loads(json.dumps(stored), object_hook=_StoredReader((), False).build)


class _Reader:
    def __init__(self, blobs: Sequence[bytes], from_server: bool) -> None:
        self._blobs = blobs
        self._used: set[int] = set()
        self._from_server = from_server

    def _blob(self, index: Any) -> bytes:
        if type(index) is not int or index in self._used or not 0 <= index < len(self._blobs):
            raise ValueError(f"blob {index!r} is missing, or is used twice")
        self._used.add(index)
        return self._blobs[index]

    def build(self, found: dict[str, Any]) -> Any:
        if "$" not in found:
            return found
        tag = found["$"]
        if tag == "scalar":
            (scalar,) = np.frombuffer(self._blob(found["blob"]), _dtype(found["dtype"]))[:2]
            return scalar
        if tag == "array":
            flat = np.frombuffer(self._blob(found["blob"]), _dtype(found["dtype"]))
            return flat.reshape(_listed(found["shape"])).copy()
        if tag == "bytes":
            return self._blob(found["blob"])
        if tag == "float":
            return {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}[found["text"]]
        if tag == "dict":
            return dict(map(_listed, _listed(found["items"])))
        if tag == "tuple" and found.get("graph"):
            return spaces.GraphInstance(*_listed(found["items"]))
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](_listed(found["items"]))
        if tag == "space" and self._from_server:
            return _space(found["kind"], found["fields"])
        if tag == "repr" and self._from_server:
            if (kind := str(found["type"])) not in _reported:
                _reported.add(kind)
                logger.warning(
                    "an info holds a %s, which cannot cross the network; its repr is passed", kind
                )
            return str(found["text"])
        raise ValueError(f"unknown tag {tag!r}")


class _StoredReader(_Reader):
    def _blob(self, index: Any) -> bytes:
        return base64.b64decode(index, validate=True)


def _listed(items: Any) -> list[Any]:
    """An array with no bytes can be of any length, so only a real list is iterated over."""
    if type(items) is not list:
        raise TypeError(f"expected a list, not a {type(items).__name__}")
    return items


def _dtype(text: Any) -> np.dtype[Any]:
    if not isinstance(text, str) or not _DTYPE.fullmatch(text):
        raise ValueError(f"{text!r} is no dtype of plain numbers or characters")
    return np.dtype(text)


def _space(kind: str, fields: dict[str, Any]) -> Any:
    cls, names = _SPACES[kind]
    given = {name: fields[name] for name in names if name in fields}
    if "dtype" in given:
        given["dtype"] = _dtype(given["dtype"])
    if kind == "Box" and not given["low"].shape == given["high"].shape == given["shape"]:
        raise ValueError("a Box's bounds must have its shape")
    if cls is None:  # this Gymnasium lacks it, but its values are only passed on
        return OpaqueSpace(kind)
    return discrete_space(cls, **given) if "start" in names else cls(**given)
