"""Presents a runner as a batched TorchRL env. See docs/trainers/torchrl.md."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from vecenv.errors import pip_install, require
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
    """Return a TorchRL `EnvBase` of batch size (E,), with an (E, A) tensordict for each group.

    In every auto-reset mode, the step that ends an episode returns its last frame, and TorchRL's
    reset then shows the next episode. No tensor is ever reused. The result's `runner` is `envs`,
    and closing it closes `envs`.

    Args:
        envs: The runner.
        info_keys: The entries of the games' infos to show under "info", as float32. Give a list of
            the names of numbers, or a dict from name to shape. "has_info" says where the game gave
            each. `None` shows those that the game's family reads, such as "battle_won".
        agent_info_keys: The same for each agent's own info, which is shown in its group.

    Raises:
        ConfigError: `envs` is not a runner, a group has a name that TorchRL uses, or an observation
            or the state has a part that makes no tensor, such as `Text`.
        MissingPackageError: TorchRL is not installed.
    """
    require("torchrl", f"run: {pip_install('torchrl')}")
    from vecenv.adapters.torchrl.env import RunnerEnv

    return RunnerEnv(envs, info_keys, agent_info_keys)
