"""Defers a JAX game, and the import of JAX, to the process that plays it."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import io
import os
import re
import sys
from typing import Any

from vecenv.core.errors import ConfigError, MissingPackageError, pip_install, require
from vecenv.core.game import BatchedGame
from vecenv.games.common.naming import Factory, WithOptions

_forked_from_jax = False


def _note_fork() -> None:
    global _forked_from_jax
    _forked_from_jax = "jax" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def factory(package: str, device: Any, *arguments: Any) -> Factory:
    """The factory of a game whose rules are `rules_for(*arguments)` in `{package}_rules.py`."""
    if not (device is None or (isinstance(device, str) and re.fullmatch(r"[a-z]+(:\d+)?", device))):
        raise ConfigError(f'device must be a name such as "cpu", "gpu" or "gpu:1", not {device!r}')
    if importlib.util.find_spec(package) is None:
        raise MissingPackageError(f"{package} is not installed; {_remedy(package)}")
    return WithOptions(_build, package, device, arguments)


def _remedy(package: str) -> str:
    return f"run: {pip_install(package)}"


def _build(package: str, device: str | None, arguments: Any, num_envs: int) -> BatchedGame:
    if _forked_from_jax:
        raise ConfigError(
            "JAX hangs in a fork of a process that uses it, and the caller has imported it; "
            'drop start_method="fork"'
        )
    _import_quietly(package)
    import jax

    from vecenv.games.jax.game import JaxGame

    module = importlib.import_module(f"vecenv.games.jax.{package}_rules")
    with contextlib.nullcontext() if device is None else jax.default_device(_find(device)):
        return JaxGame(module.rules_for(*arguments), num_envs)


def _import_quietly(package: str) -> None:
    """JaxMARL points both streams back at `sys.__stdout__` and `sys.__stderr__`, then prints."""
    streams = {name: getattr(sys, name) for name in ("stdout", "__stdout__", "stderr")}
    vars(sys).update(dict.fromkeys(("stdout", "__stdout__"), io.StringIO()))
    try:
        require(package, _remedy(package))
    finally:
        vars(sys).update(streams)


def _find(device: str) -> Any:
    import jax

    platform, _, index = device.partition(":")
    try:
        return jax.devices(platform)[int(index or 0)]
    except (RuntimeError, IndexError) as error:
        present = ", ".join(f"{each.platform}:{each.id}" for each in jax.devices())
        raise ConfigError(f"JAX has no device {device!r} here; it has {present}") from error
