"""Presents a runner as a batched TorchRL env. See docs/trainers/torchrl.md."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from vecenv.core.errors import require
from vecenv.runner.runner import Runner

if TYPE_CHECKING:
    from torchrl.envs import EnvBase

__all__ = ["wrap"]


def wrap(
    envs: Runner,
    *,
    info_keys: Sequence[str] | Mapping[str, Sequence[int]] | None = None,
    agent_info_keys: Sequence[str] | Mapping[str, Sequence[int]] = (),
) -> EnvBase:
    """An `EnvBase` of batch size (E,), with a nested tensordict of shape (E, A) for each group.

    Its `runner` attribute is `envs`, and closing it closes them. No tensor is ever reused.

    Args:
        info_keys: The entries of the games' infos to show under "info", as float32: a list of
            names of numbers, or a dict from name to shape. "has_info" says where each was given.
            Default: those that the game's family reads, such as "battle_won".
        agent_info_keys: The same for each agent's own info, shown in its group.
    """
    require("torchrl", "pip install torchrl")
    from vecenv.adapters.torchrl.env import RunnerEnv

    return RunnerEnv(envs, info_keys, agent_info_keys)
