"""Presents a runner as RLlib's multi-agent envs. See docs/trainers/rllib.md."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

from vecenv.adapters.rllib.dicts import DictRunner
from vecenv.arguments import flag
from vecenv.errors import pip_install, require
from vecenv.runner.runner import Runner

if TYPE_CHECKING:
    from vecenv.adapters.rllib.envs import EnvRunner, GameEnv, VectorEnv

__all__ = ["EnvRunner", "GameEnv", "wrap"]


def wrap(envs: Runner, *, masks: bool = False, state: bool = False) -> VectorEnv:
    """Return an RLlib `VectorMultiAgentEnv`, whose results are lists of dicts by agent.

    In every auto-reset mode, an env whose episode has ended begins the next on its following step,
    as RLlib expects. No array is ever reused. The result's `envs[i]` is env i as a `MultiAgentEnv`,
    its `runner` is the runner, and closing it closes the runner.

    Args:
        envs: The runner.
        masks: Makes each observation a dict of "observations" and "action_mask".
        state: Makes each observation a dict of "observations" and "state". With `masks` too, the
            dict has all three.

    Raises:
        ConfigError: `envs` is not a runner, or the game lacks the masks or the state asked for.
        MissingPackageError: RLlib is not installed.
    """
    masks, state = flag("masks", masks), flag("state", state)
    wrapped: VectorEnv = _classes().VectorEnv(DictRunner(envs, masks, state))
    return wrapped


def __getattr__(name: str) -> Any:
    if name in ("EnvRunner", "GameEnv"):  # these subclass RLlib's, so they load on first use
        return getattr(_classes(), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _classes() -> ModuleType:
    require("ray.rllib", "run: " + pip_install("'ray[rllib]' torch"))
    return importlib.import_module("vecenv.adapters.rllib.envs")
