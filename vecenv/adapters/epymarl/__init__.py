"""Makes a runner selectable in EPyMARL's configs. See docs/trainers/epymarl.md."""

from __future__ import annotations

import functools
from typing import Any

from vecenv.adapters.epymarl.runner import CLONE, EpisodeRunner
from vecenv.core.errors import ConfigError, require

__all__ = ["register"]

_TAKEN = ("game", "game_kwargs", "num_envs", "seed", "autoreset", "infos")


def register(**settings: Any) -> None:
    """Add `runner=vecenv` to EPyMARL's registry; its own entries stay as they are.

    That runner plays any of EPyMARL's envs. With `env=vecenv`, `env_args.key` is one of our games'
    names instead, and the other `env_args` are that game's options.

    Args:
        settings: Arguments of `make`, such as `workers`. A later call replaces them.
    """
    if taken := sorted(settings.keys() & _TAKEN):
        raise ConfigError(f"EPyMARL's config and its runner decide {taken}; leave that out")
    require("runners", CLONE).REGISTRY["vecenv"] = functools.partial(EpisodeRunner, **settings)
