"""Makes vecenv's vector envs and games selectable in xuance's configs.

See docs/trainers/xuance.md.
"""

from __future__ import annotations

import functools
from typing import Any, cast

from vecenv.adapters.common.object_parts import has_objects
from vecenv.adapters.xuance import envs
from vecenv.adapters.xuance.factories import single_game
from vecenv.errors import pip_install, require
from vecenv.games.registry import names
from vecenv.games.xuance.raw_env import RawEnv
from vecenv.spec.game import Game
from vecenv.spec.seeding import env_seeds
from vecenv.transforms import StateFromObservations

__all__ = ["register"]

_CLASSES = {
    "vecenv": envs.SubprocVecMultiAgentEnv,
    "vecenv_SubprocVecMultiAgentEnv": envs.SubprocVecMultiAgentEnv,
    "vecenv_Subproc_StarCraft2": envs.SubprocVecEnv_StarCraft2,
    "vecenv_Subproc_Football": envs.SubprocVecEnv_Football,
    "vecenv_DummyVecMultiAgentEnv": envs.DummyVecMultiAgentEnv,
    "vecenv_Dummy_StarCraft2": envs.DummyVecEnv_StarCraft2,
    "vecenv_Dummy_Football": envs.DummyVecEnv_Football,
}


def register(**settings: Any) -> None:
    """Add vecenv's vector envs and games to xuance's registries, beside xuance's own.

    Afterwards a config's `vectorize` may be "vecenv", or xuance's name for a multi-agent class with
    `vecenv_` before it. With `env_name: vecenv`, its `env_id` is the name of any of vecenv's games,
    and its `game_kwargs`, if it has them, are that game's options.

    Args:
        **settings: Arguments for the vector envs, since xuance passes them none. These are
            `context`, `in_series` or arguments of `make`. A later call replaces them.

    Raises:
        MissingPackageError: xuance is not installed.
    """
    environment = require("xuance.environment", f"run: {pip_install('xuance')}")
    for name, kind in _CLASSES.items():
        environment.REGISTRY_VEC_ENV[name] = (
            functools.partial(kind, **settings) if settings else kind
        )
    environment.REGISTRY_MULTI_AGENT_ENV["vecenv"] = _named_game


def _named_game(config: Any) -> RawEnv:
    factory = names.resolve(config.env_id, getattr(config, "game_kwargs", None) or {})
    seed = env_seeds(None, [0])[0] if config.env_seed is None else config.env_seed
    return RawEnv(single_game(factory, [_with_a_state], seed), seed)


def _with_a_state(game: Game) -> Game:
    """xuance's QMIX and its centralised critics read one."""
    if game.spec.state_space is not None or any(map(has_objects, game.spec.observation_spaces)):
        return game
    return cast(Game, StateFromObservations()(game))
