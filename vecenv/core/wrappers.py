"""Carries out `call`, `get_attr` and `set_attr` on a user's object, through its wrappers."""

from __future__ import annotations

import inspect
from typing import Any

from vecenv.core.messages import Request, Verb

_MISSING = object()
_DEEPEST = 64


def layers(source: Any) -> list[Any]:
    """`source` and the envs that it wraps, outermost first."""
    found = [source]
    while len(found) < _DEEPEST:
        attributes = getattr(found[-1], "__dict__", {})
        inner = attributes.get("env", attributes.get("aec_env"))
        if not hasattr(inner, "step") or any(inner is layer for layer in found):
            break
        found.append(inner)
    core = getattr(source, "unwrapped", source)
    return found if any(core is layer for layer in found) else [*found, core]


def owner(source: Any, name: str) -> Any:
    """The outermost layer that itself has `name`, rather than forwarding the question."""
    stack = layers(source)
    for layer in stack:
        if inspect.getattr_static(layer, name, _MISSING) is not _MISSING:
            return layer
    return next(
        (layer for layer in stack if hasattr(layer, name)), getattr(source, "unwrapped", source)
    )


def perform(source: Any, request: Request) -> Any:
    target = owner(source, request.name)
    if request.verb is Verb.SET:
        setattr(target, request.name, request.args[0])
        return None
    value = getattr(target, request.name)
    if request.verb is Verb.GET:
        return value
    return value(*request.args, **(request.kwargs or {}))
