"""A runner as a Stable-Baselines3 `VecEnv`, with a sub-env for each agent of each game."""

from __future__ import annotations

from typing import TYPE_CHECKING

from vecenv.adapters.common.agent_slots import check_runner
from vecenv.core.errors import require
from vecenv.runner.runner import Runner

if TYPE_CHECKING:
    from vecenv.adapters.sb3.monitor import Monitored

__all__ = ["wrap"]


def wrap(envs: Runner) -> Monitored:
    """Present `envs` to SB3, or with its masks to MaskablePPO. Closing the result closes `envs`."""
    check_runner(envs, "Stable-Baselines3")
    require("stable_baselines3", "pip install 'vecenv[sb3]'")
    from vecenv.adapters.sb3.monitor import Monitored

    return Monitored(envs)
