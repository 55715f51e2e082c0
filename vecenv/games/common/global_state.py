# cython: auto_pickle=True
"""Reads the global state of another library's env."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from vecenv.core.env_context import notify
from vecenv.core.errors import GameFault
from vecenv.core.nested import own_arrays


class GlobalState:
    """Calls an env's `state()`, which is `None` if there is no state to read."""

    def __init__(self, method: Callable[[], Any] | None) -> None:
        self._method = method
        self._given: Any = None
        self._last_good: Any = None

    def read(self, is_last: bool) -> Any:
        """Many `state()`s raise in an episode's last frame, which then keeps the one before."""
        if self._method is None:
            return None
        try:
            state = self._method()
        except GameFault:
            raise
        except Exception as error:
            if not is_last:
                raise RuntimeError(
                    f"state() raised {error!r} while the episode goes on. Correct it or, if you "
                    "need no state, pass state=False to make()"
                ) from error
            notify(
                "state",
                f"state() raised {error!r} at an episode's end, so such last frames repeat the "
                "state before. If you need no state, pass state=False",
            )
            return self._last_good
        # Only a game that fills one object again and again can spoil it, and pays for a copy.
        may_reuse = state is self._given or self._given is None
        self._given, self._last_good = state, own_arrays(state) if may_reuse else state
        return state
