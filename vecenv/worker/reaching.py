"""Carries out `call`, `get_attr` and `set_attr` on a user's object, and questions about it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from vecenv.errors import ConfigError, FailureCode
from vecenv.spec.async_vector_games import add_wrapper_methods
from vecenv.spec.game import BatchedGame, Game, GameWrapper
from vecenv.spec.gymnasium_versions import ASYNC_VECTOR_ENVS, SYNC_VECTOR_ENVS
from vecenv.spec.wrappers import class_name, has_own, held, layers, owner, source_of
from vecenv.values.copying import own_copy
from vecenv.worker.commands import Request, Verb

METHOD, VALUE = "method", "value"
PICTURES = "rgb_array"

_DEEPEST = 64
_WRAPPERS_OWN = {"game", "spec", *dir(GameWrapper)}


def _transforms(game: Any) -> list[Any]:
    """The `GameWrapper`s from `game` inwards."""
    found: list[Any] = []
    while isinstance(game, GameWrapper) and len(found) < _DEEPEST:
        found.append(game)
        game = held(game, "game")
    return found


def _with_presented(game: Any, source: Any) -> list[Any]:
    """A layer may be an env that presents a `Game`, which can have transforms of its own."""
    return [game, *(held(layer, "game") for layer in layers(source))]


def _report_change(game: Any) -> None:
    """An adapter that keeps a reset's result has `_forget_reset`, since that may now be stale."""
    for outer in _with_presented(game, source_of(game)):
        inner = held(wrappers[-1], "game") if (wrappers := _transforms(outer)) else outer
        if has_own(inner, "_forget_reset"):
            inner._forget_reset()


class ByRow(list[Any]):
    """The answers of all the games in an `AsyncVectorEnv`, which can only be asked together."""


def _vector_env(game: Any, name: str) -> Any:
    """Gymnasium's vector env of single games, if `name` must be looked for in those."""
    stack = layers(source_of(game))
    is_one = isinstance(stack[-1], (*SYNC_VECTOR_ENVS, *ASYNC_VECTOR_ENVS))
    return stack[-1] if is_one and not any(has_own(layer, name) for layer in stack) else None


def reaches_one_row(game: Any, name: str) -> bool:
    """Whether each row of a batched game has its own `name`, which can be reached by itself."""
    return isinstance(_vector_env(game, name), SYNC_VECTOR_ENVS)


def find(game: Any, name: str, row: int = 0) -> Any:
    """The game's own object, unless only a transform has `name`."""
    source = source_of(game)
    if isinstance(vector := _vector_env(game, name), SYNC_VECTOR_ENVS):
        source = vector.envs[row]
    found = owner(source, name)
    if has_own(found, name) or name in _WRAPPERS_OWN:
        return found
    outers = _with_presented(game, source)
    having = [each for outer in outers for each in _transforms(outer) if has_own(each, name)]
    return having[0] if having and not hasattr(found, name) else found


def _refuse_fixed_setting(game: Any, target: Any, name: str) -> None:
    """An engine's adapter lists in `_live_settings` the attributes that the engine goes on reading.

    Those of the user's own wrappers and transforms around it stay free.
    """
    stack = layers(source_of(game))
    for layer in stack:
        live = getattr(layer, "_live_settings", None) if isinstance(layer, BatchedGame) else None
        if live is None or name in live or (target is not stack[-1] and has_own(target, name)):
            continue
        raise ConfigError(
            f"{layer.spec.name or 'the engine'} fixes its settings when it is built, so setting "
            f"{name!r} would not change the game; give it in game_kwargs, or in your factory",
            code=FailureCode.FIXED_SETTING,
        )


def perform(game: Any, request: Request, row: int = 0) -> Any:
    args, kwargs = own_copy((request.args, request.kwargs or {}))
    if isinstance(vector := _vector_env(game, request.name), ASYNC_VECTOR_ENVS):
        return _perform_in_processes(vector, request._replace(args=args, kwargs=kwargs))
    target = find(game, request.name, row)
    if request.verb is Verb.GET:
        return getattr(target, request.name)
    try:
        if request.verb is not Verb.SET:
            return getattr(target, request.name)(*args, **kwargs)
        _refuse_fixed_setting(game, target, request.name)
        setattr(target, request.name, args[0])
        return None
    finally:
        _report_change(game)


def _perform_in_processes(vector: Any, request: Request) -> ByRow | None:
    name = request.name
    add_wrapper_methods(vector)
    if request.verb is Verb.SET:
        vector.call("set_wrapper_attr", name, request.args[0])
        return None
    if not all(vector.call("has_wrapper_attr", name)):  # asking for it would end their processes
        raise AttributeError(f"neither the AsyncVectorEnv nor its games have {name!r}")
    if request.verb is Verb.GET:
        return ByRow(vector.call("get_wrapper_attr", name))
    return ByRow(vector.call(name, *request.args, **(request.kwargs or {})))


def about(game: Any) -> dict[str, Any]:
    """`wrappers` names the classes of the game's wrappers, and their bases."""
    source = source_of(game)
    wrappers = {class_name(kind) for layer in layers(source)[:-1] for kind in type(layer).__mro__}
    metadata = getattr(owner(source, "metadata"), "metadata", None)
    return {
        "wrappers": sorted(wrappers),
        "render_mode": _render_mode(source),
        "metadata": dict(metadata) if isinstance(metadata, Mapping) else None,
    }


def _render_mode(source: Any) -> Any:
    """A game that has no modes draws pictures, if it draws at all."""
    if has_own(holder := owner(source, "render_mode"), "render_mode"):
        return holder.render_mode
    render = getattr(owner(source, "render"), "render", None)
    draws = getattr(render, "__func__", render) not in (None, Game.render, BatchedGame.render)
    return PICTURES if draws else None


def kind_of(game: Any, name: str) -> str | None:
    """What an attribute is, if there is one. Its value stays where it is: not all can travel."""
    try:
        return METHOD if callable(getattr(find(game, name), name)) else VALUE
    except AttributeError:
        return None
