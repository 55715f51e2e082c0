"""Calls a factory, and recognises what it returns by its interface."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from vecenv.core.errors import ConfigError
from vecenv.core.game import BatchedGame, Game, GameSpec
from vecenv.games.common.introspection import building_seed

# The narrower interfaces come first: most of these objects are also Gymnasium envs.
_ADAPTERS = (
    "ding",
    "xuance.game",
    "pettingzoo.game",
    "smac",
    "rllib",
    "football",
    "gymnasium.game",
)


class GameBuilder:
    """Picklable whenever the factory and the transforms are."""

    def __init__(
        self, factory: Callable[..., Any], transforms: Sequence[Callable[[Game], Game]] = ()
    ) -> None:
        self._factory = factory
        self._transforms = transforms

    def __call__(self, seed: int) -> Game | BatchedGame:
        building_seed.set(seed)
        built = self._factory(**dict.fromkeys(_seed_parameters(self._factory), seed))
        try:
            game = as_game(built)
            for transform in self._transforms:
                if isinstance(game, BatchedGame):
                    raise ConfigError("transforms apply to single games, not to a BatchedGame")
                game = transform(game)
                if not isinstance(game, Game):
                    raise ConfigError(f"the transform {transform!r} must return a Game: {game!r}")
        except BaseException:
            if callable(close := getattr(built, "close", None)):
                close()
            raise
        return game


def _seed_parameters(factory: Callable[..., Any]) -> list[str]:
    """`lambda seed=3: ...` has chosen its own, so only a seed that is left open is filled."""
    try:
        parameters = inspect.signature(factory).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        parameter.name
        for parameter in parameters
        if parameter.name in ("seed", "env_seed")
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and (parameter.default is None or parameter.default is parameter.empty)
    ]


def as_game(env: Any) -> Game | BatchedGame:
    if isinstance(env, (Game, BatchedGame)):
        if not isinstance(getattr(env, "spec", None), GameSpec):
            raise ConfigError(f"{type(env).__name__} must set self.spec to a vecenv.GameSpec")
        return env
    for name in _ADAPTERS:
        game: Game | None = importlib.import_module(f"vecenv.games.{name}").adapt(env)
        if game is not None:
            return game
    raise ConfigError(
        f"the factory returned a {type(env).__name__}, which is no game that vecenv knows. Return "
        "a PettingZoo, Gymnasium, RLlib, xuance, SMAC, Football or DI-engine env, or a vecenv.Game"
    )
