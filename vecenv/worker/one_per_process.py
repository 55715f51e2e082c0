"""Keeps apart the games of which a process can hold only one, as their library has one state."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Sequence
from typing import Any

from vecenv.errors import ConfigError, FailureCode
from vecenv.spec.wrappers import has_own, on_class
from vecenv.supervisor.env_context import is_imported_by_games

_claims: weakref.WeakSet[ProcessClaim] = weakref.WeakSet()


def _needs_a_process(parts: Sequence[Any]) -> bool:
    if said := [part.one_per_process for part in parts if has_own(part, "one_per_process")]:
        return any(said)
    return "libsumo" in sys.modules and (
        is_imported_by_games("libsumo") or any(map(_names_libsumo, parts))
    )


def _names_libsumo(part: Any) -> bool:
    """With LIBSUMO_AS_TRACI set, the module `traci` takes on libsumo's functions."""
    start = getattr(sys.modules["libsumo"], "start", None)
    names = getattr(on_class(part, "reset"), "__globals__", {})
    modules = [value for value in list(names.values()) if isinstance(value, type(sys))]
    return start is not None and any(vars(module).get("start") is start for module in modules)


class ProcessClaim:
    """One stepper's claim to its process, for as long as it has such a game."""

    def __init__(self) -> None:
        self._row, self._kind, self._pid = -1, object, 0

    def check(self) -> None:
        """Call it before building a game. A host of workers answers by starting another."""
        if self._row >= 0:
            raise ConfigError(
                f"a process can hold only one {self._kind.__name__} (one_per_process), so each "
                "env needs a worker of its own; allow that many workers, or run fewer envs",
                code=FailureCode.CROWDED,
            )

    def make(self, row: int, parts: Sequence[Any], core: Any) -> None:
        """`parts` are a new game and the objects in it, down to its `core`."""
        if not _needs_a_process(parts):
            return
        if any((other._kind, other._pid) == (type(core), os.getpid()) for other in _claims):
            raise ConfigError(
                f"a process can hold only one {type(core).__name__} (one_per_process), and another "
                "runner with workers=0 has one, which may now be spoilt; give this runner a worker"
            )
        self._row, self._kind, self._pid = row, type(core), os.getpid()
        _claims.add(self)

    def give_up(self, row: int) -> None:
        if row == self._row:
            self._row = -1
            _claims.discard(self)
