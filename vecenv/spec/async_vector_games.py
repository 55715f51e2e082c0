"""Lets `call` look through the wrappers of the games in an `AsyncVectorEnv` before Gymnasium 1.0.

There, asking for an attribute that a game lacks ends its process, and setting one reaches only the
outermost wrapper. So each game is given the three methods that later releases have for this.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from vecenv.spec.gymnasium_versions import IS_BEFORE_1
from vecenv.spec.wrappers import held, owner

_INSTALLER = "vecenv_add_methods"


def add_wrapper_methods(vector: Any) -> None:
    """After this, its games have `has_wrapper_attr`, `get_wrapper_attr` and `set_wrapper_attr`."""
    if IS_BEFORE_1:
        vector.set_attr(_INSTALLER, _install)
        vector.call(_INSTALLER)


def _install() -> None:
    """Runs in a game's process. `call` does not pass the game, but has it in a variable."""
    variables = sys._getframe(1).f_locals.values()
    env = next(each for each in variables if held(each, _INSTALLER) is _install)
    delattr(env, _INSTALLER)
    for verb, method in (("has", _has), ("get", _get), ("set", _set)):
        setattr(env, f"{verb}_wrapper_attr", functools.partial(method, env))


def _has(env: Any, name: str) -> bool:
    return hasattr(owner(env, name), name)


def _get(env: Any, name: str) -> Any:
    return getattr(owner(env, name), name)


def _set(env: Any, name: str, value: Any) -> None:
    setattr(owner(env, name), name, value)
