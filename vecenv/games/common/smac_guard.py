"""Makes SMAC's and SMACv2's client report a lost game, which it otherwise replaces in silence.

The guard sits on the client's own methods, because wrappers hide the little that the client shows:
xuance's turns the empty info of a crash into a lost battle.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from vecenv.errors import GameFault, MissingPackageError
from vecenv.spec.wrappers import has_own, layers

# pysc2's own classes, which derive from neither OSError nor each other.
_LOST_GAME_ERRORS = ("ConnectError", "ConnectionError", "ProtocolError")
_RELAUNCHED = "SMAC lost its game and launched another"


def guard_client(env: Any) -> ClientGuard | None:
    """Guard the SMAC client that `env` is or wraps, if there is one. Safe to repeat."""
    for layer in reversed(layers(env)):
        if has_own(layer, "force_restarts") and has_own(layer, "_episode_count"):
            if not has_own(layer, "_vecenv_guard"):
                layer._vecenv_guard = ClientGuard(layer)
            guard: ClientGuard = layer._vecenv_guard
            return guard
    return None


class ClientGuard:
    """Replaces the client's `reset`, `step` and `render` by ones that raise `GameFault`."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self._restarts = client.force_restarts
        self._has_stepped = True
        self._has_units = bool(getattr(client, "agents", None))  # its factory may have reset it
        for name, call in (("reset", self._reset), ("step", self._step), ("render", self._render)):
            if method := getattr(client, name, None):
                # With the method's signature, from which the adapters learn what it takes.
                setattr(client, name, functools.wraps(method)(functools.partial(call, method)))

    @property
    def is_stale(self) -> bool:
        """Whether the client's units belong to a game that has gone since the last reset."""
        return bool(self.client.force_restarts != self._restarts)

    @property
    def is_unplayed(self) -> bool:
        """Whether the client has set up a battle, in which nothing has happened."""
        return not (self._has_stepped or self.is_stale)

    def _step(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._has_stepped = True
        return self._call(method, *args, **kwargs)

    def _reset(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        client = self.client
        # While this count is zero SMAC takes every reset for its first: it launches another game
        # and adds the enemies' health to `max_reward` again, which shrinks all later rewards.
        if self._has_units and client._episode_count == 0:
            client._episode_count = 1
        self._restarts = client.force_restarts  # a wrapper may restart on purpose between episodes
        try:
            result = self._call(method, *args, **kwargs)
        except Exception as error:
            # SMACv2's wrapper would try again, with `max_reward` raised by each look for the units.
            if type(error).__name__ == "CannotResetException" and not self._has_units:
                raise GameFault(f"SMACv2's first units did not appear: {error}") from error
            raise
        self._has_units, self._has_stepped = True, False
        return result

    def _render(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._call(method, *args, **kwargs)
        except TypeError as error:
            if "shuffle()" not in str(error):
                raise
            raise MissingPackageError(
                "SMAC cannot draw: this pysc2 gives random.shuffle a second argument, which "
                "Python 3.11 removed. Use Python 3.10, or watch a replay from save_replay()"
            ) from error

    def _call(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        restarts = self._restarts  # a reset that loses its game may call itself
        try:
            result = method(*args, **kwargs)
        except Exception as error:
            kind = type(error)
            if kind.__module__.startswith("pysc2.") and kind.__name__ in _LOST_GAME_ERRORS:
                raise GameFault(f"SMAC cannot reach its game: {kind.__name__}: {error}") from error
            if self.client.force_restarts != restarts:  # such as a KeyError for a missing unit
                raise GameFault(_RELAUNCHED) from error
            raise
        if self.client.force_restarts != restarts:
            raise GameFault(_RELAUNCHED)
        return result
