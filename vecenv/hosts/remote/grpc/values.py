"""Writes and reads the .proto's `Value`."""

from __future__ import annotations

from typing import Any

from vecenv.hosts.remote.protocol import ProtocolError
from vecenv.values import plain


def write(message: Any, value: Any, *, lenient: bool = False, with_spaces: bool = True) -> None:
    """Raises `Unsendable`. If `lenient`, the reader gets a repr and a warning instead."""
    message.json, blobs = plain.encode(value, lenient=lenient, with_spaces=with_spaces)
    message.blobs.extend(blobs)


def read(message: Any, *, from_server: bool) -> Any:
    """Raises `ProtocolError`."""
    if not message.json:
        return None
    try:
        return plain.decode(message.json, message.blobs, from_server=from_server)
    except Exception as error:
        raise ProtocolError(f"a Value cannot be read: {error!r:.300}") from error
