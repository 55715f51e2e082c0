"""Presents any game as a BenchMARL task. See docs/trainers/benchmarl.md."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from vecenv.errors import pip_install, require

if TYPE_CHECKING:
    from benchmarl.environments import TaskClass

__all__ = ["register", "task"]

_REMEDY = f"run: {pip_install('benchmarl')}"


def task(game: str | Callable[..., Any], **settings: Any) -> TaskClass:
    """Return a game as the `task` of a BenchMARL `Experiment`.

    The experiment makes one runner to train and one to evaluate.

    Args:
        game: A name, or a factory that `pickle` can save, since BenchMARL pickles its task.
        **settings: Arguments of `make`, except for `num_envs` and `seed`, which the experiment
            sets.

    Raises:
        ConfigError: The game or a setting cannot be pickled, `game` or `game_kwargs` is a list, or
            `num_envs` or `seed` is given.
        MissingPackageError: BenchMARL is not installed.
    """
    require("benchmarl", _REMEDY)
    from vecenv.adapters.benchmarl.game_task import GameTask

    return GameTask.get_task({"game": game, **settings})


def register() -> None:
    """Add `task=vecenv/game` to BenchMARL's Hydra configs; its own tasks stay as they are.

    `task.game` is then a game's name, and any other key of `task` an argument of `make`.

    Raises:
        MissingPackageError: BenchMARL or Hydra is not installed.
    """
    environments = require("benchmarl.environments", _REMEDY)
    store = require("hydra.core.config_store", _REMEDY).ConfigStore.instance()
    from vecenv.adapters.benchmarl.game_task import GameTask

    environments.task_config_registry["vecenv/game"] = GameTask
    defaults = {"game": "???", "game_kwargs": {}}
    store.store(group="task/vecenv", name="game", node=defaults, package="task")
