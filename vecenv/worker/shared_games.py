"""Finds the game objects that an env's step plays, so that no two envs can have the same."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
from typing import Any

from vecenv.spec.game import Game
from vecenv.spec.wrappers import has_own, held, layers, on_class

_MOST_PARTS = 64
_SIGNS_OF_A_GAME = ("action_space", "possible_agents", "env_info", "get_obs", "env")
_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_TOWARD_A_STEP = ("step", "env", "unwrapped")


def parts_of(game: Game) -> list[Any]:
    """Every game object that takes part in a step, as far as can be seen from outside."""
    source = game.source
    found: dict[int, Any] = {}
    waiting: list[Any] = [game, *layers(source)]
    while waiting and len(found) < _MOST_PARTS:
        if id(part := waiting.pop()) not in found:
            found[id(part)] = part
            values = [held(part, name) for name in ("game", *_stepped_attributes(part.__class__))]
            waiting += filter(_is_game, itertools.chain(*map(_members, values)))
    return [part for part in found.values() if part is source or _is_game(part)]


@functools.lru_cache(256)
def _stepped_attributes(kind: type) -> set[str]:
    """A wrapper may keep its game under any name, but its `step`, or a method that that calls, has
    to mention it. Just reading another attribute of it, such as a space, does not count."""
    names, waiting = {"step"}, ["step"]
    while waiting:
        name = waiting.pop()
        for method in [vars(base).get(name) for base in kind.__mro__]:
            if not inspect.isfunction(method):
                continue
            for load, following in itertools.pairwise(dis.get_instructions(method)):
                only_read = following.opname in _LOADS and following.argval not in _TOWARD_A_STEP
                if load.opname in _LOADS and not only_read and load.argval not in names:
                    names.add(load.argval)
                    waiting.append(load.argval)
    return names


def _members(value: Any) -> list[Any]:
    if type(value) not in (list, tuple, dict):
        return [value]
    return list(itertools.islice(value.values() if type(value) is dict else value, _MOST_PARTS))


def _is_game(part: Any) -> bool:
    """False for a scheduler, a scripted player or an engine that is passed its state."""
    if isinstance(part, Game):
        return True
    step = on_class(part, "step")
    if not callable(step) or not has_own(part, "reset"):
        return False
    try:
        inspect.signature(step).bind(part, None)
    except (TypeError, ValueError):
        return False
    return any(has_own(part, name) for name in _SIGNS_OF_A_GAME)
