"""Calls a factory, and recognises what it returns by its interface."""

from __future__ import annotations

import dataclasses
import importlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from vecenv.errors import ConfigError
from vecenv.games.batched.engine import Engine
from vecenv.games.batched.misuse import check_returned
from vecenv.games.batched.single import SingleRow
from vecenv.games.common.introspection import close_env
from vecenv.games.common.naming import WithOptions
from vecenv.games.common.seeding import building_seed, reach_smacv2, wants_every_seed
from vecenv.spec.abilities import takes_any_rows
from vecenv.spec.game import BatchedGame, Game, GameSpec
from vecenv.spec.gymnasium_versions import is_vector_env
from vecenv.spec.seeding import after_imports
from vecenv.spec.wrappers import held, layers, source_of
from vecenv.supervisor.env_context import abandon_programs, factory_seed, worker_seeds
from vecenv.table.batch_arrays import BatchedWrapper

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
_DEEPEST = 64


class GameBuilder:
    """Builds an env's game from its seed. It can be pickled if the factory and transforms can.

    Args:
        alone: Other envs have other factories or options, so a batched game gets only this one.
    """

    def __init__(
        self,
        factory: Callable[..., Any],
        transforms: Sequence[Callable[[Game], Game]] = (),
        alone: bool = False,
    ) -> None:
        self._factory = factory
        self._transforms = transforms
        self._alone = alone
        self.wants_one_worker = isinstance(factory, WithOptions) and factory.wants_one_worker
        is_bare = not (transforms or alone)
        self.can_shelve = isinstance(factory, WithOptions) and factory.is_on_gpu and is_bare

    def __call__(self, seed: int) -> Game | BatchedGame:
        if (start_over := after_imports.get()) is not None:
            after_imports.set(None)  # a factory may use a builder of its own
            start_over()
        building_seed.set(seed)
        seeds = [seed] if self._alone else list((worker_seeds.get() or {0: seed}).values())
        sizes = size_arguments(self._factory, seeds)
        seeded = dict.fromkeys(_seed_parameters(self._factory), seed)
        factory_seed.set(seed if seeded else None)
        built = self._factory(**seeded, **sizes)
        try:
            check_returned(built, sizes.get("num_envs"))
            game = as_game(_vector_game(built) if sizes else built, seeds)
            if sizes and not isinstance(game, BatchedGame):
                raise ConfigError(
                    "a factory that needs num_envs must return a BatchedGame or a Gymnasium "
                    f"VectorEnv, not a {type(built).__name__}"
                )
            parts = _parts(game)
            reach_smacv2(parts)
            if self._alone and isinstance(game, BatchedGame):
                game = SingleRow(game)
            for transform in self._transforms:
                game = _transformed(game, transform)
                parts += [game] if isinstance(transform, type) else [transform, game]
            _pass_on_seed_every_reset(game, parts)
        except BaseException:
            abandon_programs()
            close_env(built)
            raise
        return game


def _parts(game: Any) -> list[Any]:
    """A game, the games that it wraps, and the layers of the env or of the vector env in them."""
    games = [game]
    while isinstance(inner := held(games[-1], "game"), Game) and len(games) < _DEEPEST:
        games.append(inner)
    stack = layers(source_of(game))
    rows = held(stack[-1], "envs")
    return [*games, *stack, *(layers(rows[0]) if isinstance(rows, list) and rows else ())]


def _pass_on_seed_every_reset(game: Game | BatchedGame, parts: list[Any]) -> None:
    """To the outermost spec, which a wrapper may have made from scratch."""
    # A game's attribute `game` may be anything, such as a `Game` that has no spec.
    games = [part for part in parts if isinstance(part, (Game, BatchedGame))]
    specs = [each.spec for each in games if isinstance(getattr(each, "spec", None), GameSpec)]
    if not (any(spec.seed_every_reset for spec in specs) or wants_every_seed(parts)):
        return
    if any(spec.resets_itself for spec in specs):
        raise ConfigError(
            "the game needs a seed at every reset (seed_every_reset), but as a batched game that "
            "resets itself it cannot be given one; have the factory return a single game"
        )
    if not game.spec.seed_every_reset:
        try:
            game.spec = dataclasses.replace(game.spec, seed_every_reset=True)
        except AttributeError:
            raise ConfigError(
                f"the spec of {type(game).__name__} is read-only; give its GameSpec "
                "seed_every_reset=True"
            ) from None


def _vector_game(built: Any) -> Any:
    if not is_vector_env(built):
        return built
    from vecenv.games.gymnasium.vector_kinds import adapt

    return adapt(built)


def _transformed(game: Any, transform: Callable[[Any], Any]) -> Game | BatchedGame:
    kind = BatchedGame if isinstance(game, BatchedGame) else Game
    if kind is BatchedGame and not getattr(transform, "takes_batched_games", False):
        raise ConfigError(
            f"the transform {transform!r} wraps single games, and this is a BatchedGame; "
            "only vecenv's own transforms apply to those"
        )
    if not isinstance(changed := transform(game), kind):
        raise ConfigError(f"the transform {transform!r} must return a Game: {changed!r}")
    return changed


def _open_parameters(factory: Callable[..., Any], *defaults: Any) -> list[str]:
    """The parameters that can be given by name, and are required or have one of `defaults`."""
    try:
        parameters = inspect.signature(factory).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        parameter.name
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and any(parameter.default is default for default in (parameter.empty, *defaults))
    ]


def _seed_parameters(factory: Callable[..., Any]) -> list[str]:
    """`lambda seed=3: ...` has chosen its own, so only a seed that is left open is filled."""
    return [name for name in _open_parameters(factory, None) if name in ("seed", "env_seed")]


def size_arguments(factory: Callable[..., Any], seeds: Sequence[int]) -> dict[str, Any]:
    """What a factory of many envs is told: `num_envs` if it requires that, and then `seeds`."""
    if "num_envs" not in _open_parameters(factory):
        return {}
    wants_seeds = "seeds" in _open_parameters(factory, None)
    return {"num_envs": len(seeds), **({"seeds": list(seeds)} if wants_seeds else {})}


def as_game(env: Any, seeds: Sequence[int]) -> Game | BatchedGame:
    game = _recognise(env)
    if not isinstance(getattr(game, "spec", None), GameSpec):
        raise ConfigError(f"{type(env).__name__} must set self.spec to a vecenv.GameSpec")
    if takes_any_rows(game.spec) and game.spec.resets_itself is None:
        return game
    if not isinstance(game, BatchedGame):
        raise ConfigError("steps_subsets, resets_subsets and resets_itself are for a BatchedGame")
    return game if isinstance(game, BatchedWrapper) else Engine(game, seeds)


def _recognise(env: Any) -> Game | BatchedGame:
    if isinstance(env, (Game, BatchedGame)):
        return env
    for name in _ADAPTERS:
        game: Game | None = importlib.import_module(f"vecenv.games.{name}").adapt(env)
        if game is not None:
            return game
    raise ConfigError(
        f"the factory returned a {type(env).__name__}, which is no game that vecenv knows. Return "
        "a PettingZoo, Gymnasium, RLlib, xuance, SMAC, Football or DI-engine env, or a vecenv.Game"
    )
