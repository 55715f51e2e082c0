"""Checks stored data against the types that declare its format, and says where it is damaged."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, TypeVar

import msgspec

from vecenv.errors import ConfigError
from vecenv.values.plain import from_stored

Seed = Annotated[int, msgspec.Meta(ge=0)]
# It leaves room to count on in 64 bits.
Count = Annotated[int, msgspec.Meta(ge=0, le=sys.maxsize // 2)]

_T = TypeVar("_T")
_AT = " - at `$"  # what msgspec puts between a fact and its place


class _Header(msgspec.Struct):
    version: Annotated[int, msgspec.Meta(ge=1)]


def check_format(data: Any, name: str, newest: int, what: str) -> None:
    """Raise unless the data has this format, in a known version. `what` names it in the error."""
    found = data.get("format") if isinstance(data, Mapping) else None
    if not isinstance(found, str) or found != name:
        raise ConfigError(f'{what} is not a {name.replace("-", " ")}: its "format" does not say so')
    with reading(what):
        version = msgspec.convert(data, _Header).version
    if version > newest:
        raise ConfigError(
            f"{what} has version {version}, and this vecenv reads up to {newest}; upgrade vecenv"
        )


def untagged(data: Any, kind: type[_T]) -> _T:
    """Return as a `kind` what `to_stored` gave. Call this inside `reading`."""
    return msgspec.convert(from_stored(data), kind)


@contextlib.contextmanager
def reading(what: str) -> Iterator[None]:
    """A context that turns any exception into a `ConfigError` that calls `what` damaged."""
    try:
        yield
    except Exception as error:
        fact, place = _fact_and_place(error)
        where = place and f"at {place.removeprefix('.')}, "
        raise ConfigError(f"{what} is damaged: {where}{fact}") from None


@contextlib.contextmanager
def at(place: str) -> Iterator[None]:
    """A context for reading one part, such as ".envs[2]", so that `reading` can name it."""
    try:
        yield
    except Exception as error:
        fact, within = _fact_and_place(error)
        raise ValueError(f"{fact}{_AT}{place}{within}`") from None


def _fact_and_place(error: Exception) -> tuple[str, str]:
    fact, _, place = str(error).partition(_AT)
    return f"{fact:.300}{' is missing' * (type(error) is KeyError)}", place.removesuffix("`")
