"""Makes a runner selectable in EPyMARL's configs. See docs/trainers/epymarl.md."""

from __future__ import annotations

import functools
from typing import Any

from vecenv.adapters.epymarl.runner import REMEDY, EpisodeRunner
from vecenv.errors import ConfigError, require

__all__ = ["register"]

_TAKEN = ("game", "game_kwargs", "num_envs", "seed", "autoreset", "infos")


def register(**settings: Any) -> None:
    """Add `runner=vecenv` to EPyMARL's registry, beside EPyMARL's own entries.

    That runner plays any of EPyMARL's envs. With `env=vecenv`, `env_args.key` is the name of one of
    vecenv's games instead, and the other `env_args` are that game's options.

    Args:
        **settings: Arguments of `make`, such as `workers`. A later call replaces them.

    Raises:
        ConfigError: A setting is one that EPyMARL decides. Those are `game`, `game_kwargs`,
            `num_envs`, `seed`, `autoreset` and `infos`.
        MissingPackageError: EPyMARL's `runners` package cannot be imported.
    """
    if taken := sorted(settings.keys() & _TAKEN):
        raise ConfigError(f"EPyMARL's config and its runner decide {taken}; leave that out")
    require("runners", REMEDY).REGISTRY["vecenv"] = functools.partial(EpisodeRunner, **settings)
