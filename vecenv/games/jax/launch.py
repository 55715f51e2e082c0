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

from vecenv.errors import ConfigError, MissingPackageError, pip_install, require
from vecenv.games.common.naming import Factory, WithOptions, placed
from vecenv.spec.game import BatchedGame
from vecenv.supervisor.env_context import NO_PREALLOCATION, in_worker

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
    build = WithOptions(_build, package, device, arguments)
    on_cpu = (device or os.getenv("JAX_PLATFORMS", "cpu")).startswith("cpu")
    return placed(build, on_gpu=not on_cpu)


def _remedy(package: str) -> str:
    return f"run: {pip_install(package)}"


def _build(package: str, device: str | None, arguments: Any, num_envs: int) -> BatchedGame:
    if _forked_from_jax:
        raise ConfigError(
            "JAX hangs in a fork of a process that uses it, and the caller has imported it; "
            'drop start_method="fork"'
        )
    jax = require("jax", _remedy(package))
    chosen = _start_jax(device)
    # Both engines make arrays as they are imported.
    with contextlib.nullcontext() if chosen is None else jax.default_device(chosen):
        _import_quietly(package)
        from vecenv.games.jax.game import JaxGame

        module = importlib.import_module(f"vecenv.games.jax.{package}_rules")
        return JaxGame(module.rules_for(*arguments), num_envs)


def _start_jax(device: str | None) -> Any:
    """The device to play on, or `None` for the one that the user has made JAX's default.

    It is the CPU unless the user says otherwise, since each process on a GPU costs memory there.
    """
    import jax

    settings = map(jax.config.values.get, ("jax_platforms", "jax_default_device"))
    if device is None and all(s is None for s in settings) and not os.getenv("JAX_PLATFORM_NAME"):
        device = "cpu"
    # JAX opens every platform that it may use. The caller's own JAX must keep them all.
    if device is not None and device.partition(":")[0] == "cpu" and in_worker():
        jax.config.update("jax_platforms", "cpu")
    unset = NO_PREALLOCATION.keys() - os.environ.keys()  # as with workers=0
    os.environ.update({name: NO_PREALLOCATION[name] for name in unset})
    try:
        jax.devices()  # JAX reads the variable only now, unless it is running already
    finally:
        for name in unset:
            del os.environ[name]
    return None if device is None else _find(device)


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
