"""Looks through the wrappers around a user's object, without running their code."""

from __future__ import annotations

from typing import Any

from vecenv.spec.game import Game
from vecenv.spec.gymnasium_versions import only_forwards

_MISSING = object()
_DEEPEST = 64


def on_class(layer: Any, name: str) -> Any:
    return next((vars(kind)[name] for kind in type(layer).__mro__ if name in vars(kind)), _MISSING)


def held(layer: Any, name: str) -> Any:
    """An attribute of the instance itself, without running any of its code."""
    if on_class(layer, name) is not _MISSING:
        return getattr(layer, "__dict__", {}).get(name, _MISSING)
    # Once `__dict__` has been read, CPython gives up its quick attribute access for that object.
    try:
        return object.__getattribute__(layer, name)
    except AttributeError:
        return _MISSING


def has_own(layer: Any, name: str) -> bool:
    """Whether it has `name` itself, rather than forwarding the question."""
    return on_class(layer, name) is not _MISSING or held(layer, name) is not _MISSING


def layers(source: Any) -> list[Any]:
    """`source` and the envs that it wraps, outermost first."""
    found = [source]
    while len(found) < _DEEPEST:
        inner = held(found[-1], "env")
        inner = held(found[-1], "aec_env") if inner is _MISSING else inner
        if not hasattr(inner, "step") or any(inner is layer for layer in found):
            break
        found.append(inner)
    core = getattr(source, "unwrapped", source)
    return found if any(core is layer for layer in found) else [*found, core]


def owner(source: Any, name: str) -> Any:
    """The outermost layer that has `name` itself."""
    stack = layers(source)
    for layer in stack:
        if has_own(layer, name):
            return layer
    having = (layer for layer in stack if not only_forwards(layer) and hasattr(layer, name))
    return next(having, getattr(source, "unwrapped", source))


def source_of(game: Any) -> Any:
    """The object that requests reach. A `BatchedGame` is its own."""
    return game.source if isinstance(game, Game) else game


def class_name(kind: type) -> str:
    """The same in a worker, which knows the caller's script under another name."""
    return f"{kind.__module__.replace('__mp_main__', '__main__')}.{kind.__qualname__}"
