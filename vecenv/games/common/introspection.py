"""Finds out which methods and parameters another library's env has, and calls it accordingly."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from vecenv.errors import ConfigError
from vecenv.spec.gymnasium_versions import only_forwards
from vecenv.spec.wrappers import has_own, layers, owner


def attribute(env: Any, name: str) -> Any:
    """As `getattr` with the default `None`, but without Gymnasium 0.29's warning at a wrapper."""
    while only_forwards(env) and not has_own(env, name):
        env = env.env
    return getattr(env, name, None)


def entries(env: Any, name: str) -> list[Any]:
    """What an attribute holds, in whatever container; nothing if it is none."""
    found = attribute(env, name)
    return list(found) if isinstance(found, Iterable) else []


def has_methods(env: Any, *names: str) -> bool:
    return all(callable(attribute(env, name)) for name in names)


def takes(method: Any, parameter: str) -> bool:
    """Whether `method` names that parameter; `**kwargs` does not count."""
    try:
        return parameter in inspect.signature(method).parameters
    except (TypeError, ValueError):
        return False


def takes_any(method: Any) -> bool:
    """Whether `method` has `**kwargs`, under whatever name."""
    try:
        parameters = inspect.signature(method).parameters.values()
    except (TypeError, ValueError):
        return False
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def reset_takes_seed(env: Any) -> bool:
    """Whether `reset(seed=)` works, if need be through wrappers that pass on `**kwargs`."""
    for layer in layers(env):
        if takes(getattr(layer, "reset", None), "seed"):
            return True
        if not takes_any(getattr(layer, "reset", None)):
            break
    return False


def class_names(env: Any) -> set[str]:
    """Those of its class and bases, by which a library's games are known without importing it."""
    return {kind.__name__ for kind in type(env).__mro__}


def declared_agents(env: Any) -> Any:
    """The number of agents that an env says it has, or `None`."""
    for name in ("n_agents", "num_agents"):
        for layer in (getattr(env, "unwrapped", env), owner(env, name)):
            if hasattr(layer, name):
                return getattr(layer, name)
    return None


def action_counts(env: Any) -> list[int]:
    """The choices in each part of a `Discrete` or `MultiDiscrete` action; none for any other."""
    space = getattr(env, "action_space", None)
    counts = getattr(space, "nvec", getattr(space, "n", ()))
    return [int(count) for count in np.ravel(counts)]


def options_for(env: Any, options: Mapping[str, Any] | None) -> dict[str, Any]:
    """The arguments that pass `options` to the env's `reset`. They are never dropped silently."""
    if options is not None and (takes(env.reset, "options") or takes_any(env.reset)):
        return {"options": options}
    if options:
        raise ConfigError(f"{type(env).__name__}.reset() takes no options, so it cannot use these")
    return {}


def close_env(env: Any) -> None:
    """Call the env's `close`, if it has one."""
    if has_methods(env, "close"):
        env.close()


def render_rgb(env: Any) -> Any:
    """The picture of an env that has the old `render(mode)`, or a `render()` without one."""
    render = getattr(env, "render", None)
    if not callable(render):
        return None
    by_mode = takes(render, "mode") or takes_any(render)
    return render(mode="rgb_array") if by_mode else render()
