"""Gets a seed to another library's env in whichever way it takes one, or says that it cannot."""

from __future__ import annotations

import inspect
from contextvars import ContextVar
from typing import Any

from vecenv.core.env_context import notify
from vecenv.core.logs import DROPPED_SEED
from vecenv.core.wrappers import has_own, layers
from vecenv.games.common.introspection import reset_takes_seed

# The seed of the env whose game is being built, if its factory has been given it.
factory_seed: ContextVar[int | None] = ContextVar("factory_seed", default=None)

# The libraries' base classes have these, which do nothing or pass the seed on.
_HOLLOW = [f"{kind}.seed" for kind in ("Env", "Wrapper", "AECEnv", "ParallelEnv", "BaseWrapper")]


def report_dropped_seed(reason: str) -> None:
    notify(
        DROPPED_SEED,
        f"the game is not given its seed: {reason}. Unless it draws only from the global "
        "generators of Python and numpy, which workers seed, its episodes will not repeat",
    )


class Seeding:
    """Make it while the env's game is being built."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._built_with = factory_seed.get()

    def give(self, seed: int, reset_accepts_it: bool) -> bool:
        """Call it before a seeded reset. True if that should be given `seed=`."""
        built_with, self._built_with = self._built_with, None
        if reset_accepts_it and reset_takes_seed(self._env):
            return True
        # Without a parameter of that name, `**kwargs` may well swallow it.
        if (method := self._seed_method()) is not None:
            method(seed)
        elif not reset_accepts_it and seed != built_with:
            report_dropped_seed(
                "its reset() has no parameter `seed` and it has no method seed(seed), so only a "
                "factory with a parameter `seed` can pass one on, as it builds the game"
            )
        return reset_accepts_it

    def _seed_method(self) -> Any:
        """The outermost, provided that some layer does more than pass the seed on."""
        own = [layer.seed for layer in layers(self._env) if has_own(layer, "seed")]
        usable = list(filter(_takes_one_argument, own))
        inherited = [getattr(method, "__qualname__", "") in _HOLLOW for method in usable]
        return None if all(inherited) else usable[0]


def _takes_one_argument(method: Any) -> bool:
    """SMAC's `seed()` only tells the seed."""
    try:
        inspect.signature(method).bind(0)
    except (TypeError, ValueError):
        return False
    return True
