"""A runner as a Stable-Baselines3 `VecEnv`, with a sub-env for each agent of each game."""

from __future__ import annotations

from typing import TYPE_CHECKING

from vecenv.adapters.common.runners import check_runner
from vecenv.errors import pip_install, require
from vecenv.runner.runner import Runner

if TYPE_CHECKING:
    from vecenv.adapters.sb3.monitor import Monitored

__all__ = ["wrap"]


def wrap(envs: Runner) -> Monitored:
    """Return a Stable-Baselines3 `VecEnv` with a sub-env for each agent of each env.

    Arrays have `E * A` rows, and no later step changes them. The sub-envs of one env end their
    episodes together. That step shows the next episode, and its infos have `terminal_observation`.
    The result is a `VecMonitor` already, and has the masks that MaskablePPO asks for. Closing it
    closes `envs`.

    Raises:
        ConfigError: `envs` is not a runner.
        GroupError: The agents form several groups. Pass `pad=True` to `make`.
        MissingPackageError: Stable-Baselines3 is not installed.
    """
    check_runner(envs, "Stable-Baselines3")
    require("stable_baselines3", f"run: {pip_install('stable-baselines3 sb3-contrib')}")
    from vecenv.adapters.sb3.monitor import Monitored

    return Monitored(envs)
