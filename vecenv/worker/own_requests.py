"""Requests that vecenv answers itself, in a game's place. The trainers' adapters need them.

They travel as calls and attributes with names that no game has. A server that does not know one
refuses it as it does any private name, whereas an unknown verb would end the stream.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from vecenv.spec.game import BatchedGame, Game
from vecenv.worker.wrappers import find, has_own, layers, owner, source_of

# For the stepper. `OPTIONS` is a call with those for later resets. The others are set as
# attributes, so that they are set again after a restart. Only a server has a use for the tag.
ORDERS = KEEP_INFOS, TAG, OPTIONS = "_vecenv.keep_infos", "_vecenv.tag", "_vecenv.options"
# Fails as a fault if the game or one of its processes has gone.
CHECK = "_vecenv.check"
# Closes the game, and fails as a fault that is not counted. Its argument says whether to spare a
# game whose factory took no seed, which no other seed would build differently.
DISCARD = "_vecenv.discard"
# About the game.
ABOUT, KIND, SOURCE = "_vecenv.about", "_vecenv.kind", "_vecenv.source"
IS_BATCHED = "_vecenv.is_batched"
# Gives the first and the number of the envs that a request for some name would reach with this one.
SHARERS = "_vecenv.sharers"

OPEN_TO_CLIENTS = (ABOUT, CHECK, DISCARD, IS_BATCHED, KEEP_INFOS, SHARERS, TAG)

METHOD, VALUE = "method", "value"
PICTURES = "rgb_array"


def is_own(name: str) -> bool:
    return str(name).startswith("_vecenv.")


def class_name(kind: type) -> str:
    """The same in a worker, which knows the caller's script under another name."""
    return f"{kind.__module__.replace('__mp_main__', '__main__')}.{kind.__qualname__}"


def _about(game: Any) -> dict[str, Any]:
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


def _kind(game: Any, name: str) -> str | None:
    """What an attribute is, if there is one. Its value stays where it is: not all can travel."""
    try:
        return METHOD if callable(getattr(find(game, name), name)) else VALUE
    except AttributeError:
        return None


QUESTIONS: dict[str, Callable[..., Any]] = {
    ABOUT: _about,
    KIND: _kind,
    SOURCE: source_of,
    IS_BATCHED: lambda game: isinstance(game, BatchedGame),
}
