"""How a runner's games were asked for, as far as a trace can say it."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from vecenv import transforms as built_in
from vecenv.errors import Failure
from vecenv.store.stored import write_entries

# The arguments of `make` that change what an episode shows, or whether it fails.
SETTINGS = ("max_episode_steps", "state", "pad", "infos", "check_finite", "family")


@dataclass(frozen=True)
class Origin:
    """What `make` was given. `games` and `game_kwargs` have an entry for each env."""

    games: Sequence[Any]
    game_kwargs: Sequence[Mapping[str, Any]]
    transforms: Sequence[Any]
    settings: Mapping[str, Any]

    def describe(
        self, env: int, failure: Failure | None, step: int, left_out: list[str]
    ) -> dict[str, Any]:
        """Return what a trace says of the env's game, for an episode that got as far as `step`."""
        name, bound = _named(self.games[env])
        described = [_transform(each, failure, step, left_out) for each in self.transforms]
        return {
            "game": name,
            "game_kwargs": write_entries(
                {**bound, **self.game_kwargs[env]}, "game option", left_out
            ),
            "transforms": list(filter(None, described)),
            "settings": dict(self.settings),
        }


def _named(game: Any) -> tuple[str | None, Mapping[str, Any]]:
    """Return a name that imports the game, or `None`, and the options that are bound to it.

    A factory in the main script gets no name, since importing the script would run it again.
    """
    if isinstance(game, str):
        return game, {}
    if type(game) is functools.partial and not game.args:
        name, _ = _named(game.func)
        return name, game.keywords if name else {}
    module, path = getattr(game, "__module__", None), getattr(game, "__qualname__", "")
    found: Any = None if module in (None, "__main__") else sys.modules.get(str(module))
    for part in path.split("."):
        found = getattr(found, part, None)
    return f"python:{module}:{path}" if found is game else None, {}


def _transform(transform: Any, failure: Failure | None, step: int, left_out: list[str]) -> Any:
    name = getattr(transform, "__name__", type(transform).__name__)
    if type(transform) is getattr(built_in, name, None):
        return {"name": name, "arguments": dataclasses.asdict(transform)}
    if hasattr(transform, "arguments_to_repeat"):  # an `Inject`, which otherwise changes nothing
        arguments = failure and transform.arguments_to_repeat(failure.cause, step)
        return arguments and {"name": name, "arguments": arguments}
    left_out.append(f"the transform {name}")
    return None
