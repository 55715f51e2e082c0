"""A built-in game as the runner sees it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.errors import ConfigError
from vecenv.games.built_in.instances import Instances
from vecenv.spec.game import BatchedGame

# An option's value unless it is given, and what checks one that is: from name and value to value.
Option = tuple[Any, Callable[[str, Any], Any]]


def read_options(
    name: str, original: str, options: Mapping[str, Option], given: Mapping[str, Any]
) -> dict[str, Any]:
    """The value of every option. `original` names the game of which this is the twin."""
    if unknown := [key for key in given if key not in options]:
        raise ConfigError(
            f"{name} has no option {unknown[0]!r}; it has {', '.join(options)}. "
            f"For the original's other options, use {original}"
        )
    return {
        key: check(key, given[key]) if key in given else default
        for key, (default, check) in options.items()
    }


class BuiltInGame(BatchedGame):
    """Subclasses set `_instances` in `attach`."""

    _instances: Instances

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> None:
        """The originals ignore options too."""
        self._instances.reset(rows, list(seeds))

    def _play(self, rows: np.ndarray, actions: list[np.ndarray], limit: int | None) -> None:
        self._instances.step(
            rows, actions, sys.maxsize if limit is None else min(limit, sys.maxsize)
        )


def agent_names(count: int) -> list[str]:
    """As `gym:` names the entries of a tuple."""
    return [f"agent_{index}" for index in range(count)]
