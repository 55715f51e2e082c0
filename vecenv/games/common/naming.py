"""Names: what a game's resolves to, a hint for a misspelt one, and those of unnamed agents."""

from __future__ import annotations

import difflib
import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from vecenv.values.copying import own_copy

Factory = Callable[..., Any]


def agent_names(count: int) -> list[str]:
    return [f"agent_{index}" for index in range(count)]


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence naming the choices nearest to `word`, or all of them if they are few."""
    known = list(dict.fromkeys(choices))
    lowered = {choice.lower(): choice for choice in known}
    near = [lowered[match] for match in difflib.get_close_matches(word.lower(), lowered, n=3)]
    near = near or [choice for choice in known if word and word.lower() in choice.lower()][:3]
    if near:
        return f"Did you mean {' or '.join(map(repr, near))}?"
    more = ", ..." if len(known) > 20 else "."
    return f"Choose from {', '.join(known[:20])}{more}" if known else "There are none."


def placed(factory: WithOptions, on_gpu: bool, in_one_worker: bool = False) -> WithOptions:
    """Say where the game is best played. Each process on a GPU costs memory there.

    A game that is `on_gpu` must write its observations and states through `store`, in whole rows,
    so that they can be shelved.
    """
    factory.is_on_gpu, factory.wants_one_worker = on_gpu, on_gpu or in_one_worker
    return factory


class WithOptions:
    """As `functools.partial`, but every game that it builds gets its own copy of the arguments."""

    is_on_gpu = wants_one_worker = False

    def __init__(self, factory: Factory, /, *args: Any, **kwargs: Any) -> None:
        self._factory, self._args, self._kwargs = factory, args, kwargs

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(functools.partial(self._factory, *self._args, **self._kwargs))

    def __call__(self, /, **more: Any) -> Any:
        args, kwargs = own_copy((self._args, self._kwargs))
        return self._factory(*args, **(kwargs | more))
