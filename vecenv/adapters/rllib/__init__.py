"""Presents a runner as RLlib's multi-agent envs. See docs/trainers/rllib.md."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

from vecenv.adapters.rllib.dicts import AgentDicts
from vecenv.core.errors import require
from vecenv.runner.runner import Runner

if TYPE_CHECKING:
    from vecenv.adapters.rllib.envs import EnvRunner, GameEnv, VectorEnv

__all__ = ["EnvRunner", "GameEnv", "wrap"]


def wrap(envs: Runner, *, masks: bool = False, state: bool = False) -> VectorEnv:
    """A `VectorMultiAgentEnv` that resets on the next step, as RLlib expects, in any mode.

    Its `runner` attribute is `envs`, and closing it closes them. Its `envs[i]` is env i as a
    `MultiAgentEnv`.

    Args:
        masks, state: With either, an observation is a dict of "observations", and "action_mask"
            or "state" or both.
    """
    wrapped: VectorEnv = _classes().VectorEnv(AgentDicts(envs, masks, state))
    return wrapped


def __getattr__(name: str) -> Any:
    if name in ("EnvRunner", "GameEnv"):  # these subclass RLlib's, so they load on first use
        return getattr(_classes(), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _classes() -> ModuleType:
    require("ray.rllib", "pip install 'ray[rllib]'")
    return importlib.import_module("vecenv.adapters.rllib.envs")
