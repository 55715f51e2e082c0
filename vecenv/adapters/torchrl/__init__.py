"""Presents a runner as a batched TorchRL env. See docs/trainers/torchrl.md."""

from __future__ import annotations

from typing import TYPE_CHECKING

from vecenv.core.errors import require
from vecenv.runner.runner import Runner

if TYPE_CHECKING:
    from torchrl.envs import EnvBase

__all__ = ["wrap"]


def wrap(envs: Runner) -> EnvBase:
    """An `EnvBase` of batch size (E,), with a nested tensordict of shape (E, A) for each group.

    Its `runner` attribute is `envs`, and closing it closes them. No tensor is ever reused.
    """
    require("torchrl", "pip install torchrl")
    from vecenv.adapters.torchrl.env import RunnerEnv

    return RunnerEnv(envs)
