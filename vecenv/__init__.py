"""A fast, supervised, vectorized runner for multi-agent reinforcement learning games."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from vecenv.core.env_context import ProcessInfo, current_env_id
from vecenv.core.errors import (
    ActionError,
    AlreadySteppingError,
    ConfigError,
    GameError,
    GameFault,
    GroupError,
    MissingPackageError,
    NotSteppingError,
    RestartLimitError,
    ServiceError,
    VecEnvError,
)
from vecenv.core.family import Family, Outcome
from vecenv.core.game import BatchArrays, BatchedGame, Game, GameSpec, GameWrapper, Timestep
from vecenv.core.spec import GroupSpec, Spec
from vecenv.core.stats import Episode, Fault, Stats
from vecenv.factory import connect, make
from vecenv.runner.batch import Batch, GroupBatch
from vecenv.runner.runner import Runner

if TYPE_CHECKING:
    from vecenv.adapters.xuance.envs import (
        DummyVecEnv_Football,
        DummyVecEnv_StarCraft2,
        DummyVecMultiAgentEnv,
        SubprocVecEnv_Football,
        SubprocVecEnv_StarCraft2,
        SubprocVecMultiAgentEnv,
    )
    from vecenv.checking import check
    from vecenv.evaluation import evaluate
    from vecenv.replaying import replay
    from vecenv.runner.lineup import Lineup
    from vecenv.tournaments import tournament

__version__ = "0.2.0"

__all__ = [
    "ActionError",
    "AlreadySteppingError",
    "Batch",
    "BatchArrays",
    "BatchedGame",
    "ConfigError",
    "DummyVecEnv_Football",
    "DummyVecEnv_StarCraft2",
    "DummyVecMultiAgentEnv",
    "Episode",
    "Family",
    "Fault",
    "Game",
    "GameError",
    "GameFault",
    "GameSpec",
    "GameWrapper",
    "GroupBatch",
    "GroupError",
    "GroupSpec",
    "Lineup",
    "MissingPackageError",
    "NotSteppingError",
    "Outcome",
    "ProcessInfo",
    "RestartLimitError",
    "Runner",
    "ServiceError",
    "Spec",
    "Stats",
    "SubprocVecEnv_Football",
    "SubprocVecEnv_StarCraft2",
    "SubprocVecMultiAgentEnv",
    "Timestep",
    "VecEnvError",
    "check",
    "connect",
    "current_env_id",
    "evaluate",
    "make",
    "replay",
    "tournament",
]

_MODULES = (
    "adapters",
    "checking",
    "episode_log",
    "faults",
    "recording",
    "rollout",
    "supervisor",
    "transforms",
)
# Pickles from the first release name these modules as the homes of the public classes.
for _name in ("errors", "family", "game", "spec", "stats"):
    sys.modules[f"vecenv.{_name}"] = sys.modules[f"vecenv.core.{_name}"]
sys.modules["vecenv.scope"] = sys.modules[ProcessInfo.__module__]

_HOMES = {
    "check": "checking",
    "evaluate": "evaluation",
    "replay": "replaying",
    "tournament": "tournaments",
    "Lineup": "runner.lineup",
}


def __getattr__(name: str) -> Any:
    """Loads on first use what most programs, and every worker, do without."""
    if name in _MODULES:
        return importlib.import_module(f"vecenv.{name}")
    if name in __all__:
        home = _HOMES.get(name, "adapters.xuance.envs")
        return getattr(importlib.import_module(f"vecenv.{home}"), name)
    raise AttributeError(f"module 'vecenv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES, "__version__"]
