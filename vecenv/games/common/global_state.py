# cython: auto_pickle=True
"""Reads the global state of another library's env."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from vecenv.errors import GameFault
from vecenv.games.common.probing import WITHOUT_STATE, check_state
from vecenv.spec.nested import own_arrays
from vecenv.supervisor.env_context import notify

_ARRAY = np.ndarray


class GlobalState:
    """Calls an env's `state()`, which is `None` if there is no state to read.

    Args:
        space: The first state is held to it, since many games declare one that they never use.
    """

    def __init__(self, method: Callable[[], Any] | None, space: Any = None) -> None:
        self._method = method
        self._unchecked_space = space
        self._given: Any = None
        self._last_good: Any = None
        self._reuses = False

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
                    f"state() raised {error!r} when vecenv asked for the state while the episode "
                    f"goes on. {WITHOUT_STATE}"
                ) from error
            notify(
                "state",
                f"state() raised {error!r} at an episode's end, so such last frames repeat the "
                "state before. If you need no state, pass state=False",
            )
            return self._last_good
        if self._unchecked_space is not None:
            check_state(state, self._unchecked_space)
            self._unchecked_space = None
        # Only a game that fills one buffer again and again can spoil it, and pays for a copy.
        self._reuses = self._reuses or _share_a_buffer(state, self._given)
        may_reuse = self._reuses or self._given is None
        self._given, self._last_good = state, own_arrays(state) if may_reuse else state
        return state


def _share_a_buffer(state: Any, before: Any) -> bool:
    """Whether they are one object or views of one, or have parts that are."""
    if state is before:
        return True
    if type(state) is list or type(state) is not type(before):
        return False
    if isinstance(state, _ARRAY):
        return state.base is not None and state.base is before.base
    if isinstance(state, dict):
        state, before = tuple(state.values()), tuple(before.values())
    if isinstance(state, tuple):
        return any(map(_share_a_buffer, state, before))
    base = getattr(state, "_base", None)  # of a torch tensor
    return base is not None and base is before._base
