"""Turns xuance's `env_fns` into factories that a runner takes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

from vecenv.errors import ConfigError
from vecenv.games.batched.single import SingleRow
from vecenv.games.common.naming import WithOptions
from vecenv.games.registry import names
from vecenv.games.registry.building import GameBuilder, size_arguments
from vecenv.games.registry.interfaces import is_xuance
from vecenv.games.xuance.passthrough import PassthroughGame
from vecenv.games.xuance.raw_env import RawEnv
from vecenv.spec.game import BatchedGame, Game
from vecenv.supervisor.env_context import worker_seeds


def runner_factories(
    env_fns: Any, seeded: bool, kwargs: Mapping[str, Any], transforms: Sequence[Any]
) -> list[Callable[..., Any]]:
    usable = isinstance(env_fns, Iterable) and not isinstance(env_fns, str)
    entries = list(env_fns) if usable else []
    if not entries or not all(callable(entry) or isinstance(entry, str) for entry in entries):
        raise ConfigError(f"env_fns must be a list with a factory for each env, not {env_fns!r}")
    built: dict[int, Callable[..., Any]] = {}
    for entry in entries:
        if id(entry) not in built:
            named = isinstance(entry, str)
            factory = names.resolve(entry, kwargs) if named else WithOptions(entry, **kwargs)
            built[id(entry)] = functools.partial(_build, factory, seeded and not named, transforms)
    return [built[id(entry)] for entry in entries]


def _build(
    factory: Callable[..., Any],
    seeded: bool,
    transforms: Sequence[Callable[[Game], Game]],
    *,
    seed: int,
) -> Game:
    arguments = size_arguments(factory, [seed])
    if seeded and _takes_env_seed(factory):
        arguments["env_seed"] = seed
    env = factory(**arguments)
    if is_xuance(env) and not transforms:
        return PassthroughGame(env, arguments.get("env_seed"))
    # A xuance env has had its seed from the factory, and its reset gets none.
    first_seed = None if is_xuance(env) else seed
    raw = RawEnv(single_game(_factory_of(env, arguments), transforms, seed), first_seed)
    return PassthroughGame(raw, arguments.get("env_seed", first_seed))


def _factory_of(env: Any, arguments: Mapping[str, Any]) -> Callable[..., Any]:
    """A factory that returns `env`, and asks for the argument with which that was built.

    `GameBuilder` reads from a factory's signature whether its game is batched or has been seeded.
    """
    if "num_envs" in arguments:
        return lambda num_envs: env
    if "env_seed" in arguments:
        return lambda env_seed: env
    return lambda: env


def single_game(
    factory: Callable[..., Any], transforms: Sequence[Callable[[Game], Game]], seed: int
) -> Game:
    """xuance builds a game for each env, so a batched game gets one row."""

    def build() -> Game:
        game = GameBuilder(factory)(seed)
        return SingleRow(game) if isinstance(game, BatchedGame) else game

    token = worker_seeds.set({0: seed})
    try:
        return cast(Game, GameBuilder(build, transforms)(seed))
    finally:
        worker_seeds.reset(token)


def _takes_env_seed(factory: Callable[..., Any]) -> bool:
    try:
        inspect.signature(factory).bind_partial(env_seed=0)
    except TypeError:
        return False
    except ValueError:  # no signature to read
        pass
    return True
