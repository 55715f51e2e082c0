"""A built-in game as the runner sees it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from vecenv.errors import ConfigError
from vecenv.games.built_in.instances import Instances
from vecenv.spec.game import BatchedGame

Check = Callable[[str, Any], Any]  # takes an option's name and value, and gives the value
Option = tuple[Any, Check]  # with its default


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
    """Subclasses set `_instances` in `attach`, and list what `set_attr` may change."""

    _instances: Instances
    _live_settings: ClassVar[Mapping[str, Check]]

    def __setattr__(self, name: str, value: Any) -> None:
        check = self._live_settings.get(name)
        super().__setattr__(name, value if check is None else check(name, value))

    def reset(self, rows: np.ndarray, seeds: Sequence[Any], options: Sequence[Any]) -> None:
        """The originals ignore options too."""
        self._instances.reset(rows, list(seeds))

    def _play(self, rows: np.ndarray, actions: list[np.ndarray], limit: int | None) -> None:
        self._instances.step(
            rows, actions, sys.maxsize if limit is None else min(limit, sys.maxsize)
        )
