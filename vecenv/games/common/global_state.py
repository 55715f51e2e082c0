"""Reads the global state of another library's env."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gymnasium import Space

from vecenv.core.env_context import notify
from vecenv.core.errors import GameFault
from vecenv.core.spaces import zeros


def read_state(read: Callable[[], Any], space: Space[Any] | None, excused: bool) -> Any:
    """`None` without a space.

    Args:
        excused: The episode has ended, or an agent has left. There, many `state()`s raise.
    """
    if space is None:
        return None
    if not excused:
        return read()
    try:
        return read()
    except GameFault:
        raise
    except Exception as error:
        notify(
            "state",
            f"state() raised {error!r} once an agent had left or the episode had ended, so such "
            "states are zeros. If you need no state, pass state=False",
        )
        return zeros(space)
