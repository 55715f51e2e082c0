"""A fast, supervised, vectorized runner for multi-agent reinforcement learning games."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from vecenv import compiled as _compiled  # noqa: F401 - first, since it decides how the rest loads
from vecenv.errors import (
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
from vecenv.factory import connect, make
from vecenv.runner.batch import Batch, GroupBatch
from vecenv.runner.runner import Runner
from vecenv.spec.family import Family, Outcome
from vecenv.spec.game import BatchArrays, BatchedGame, Game, GameSpec, GameWrapper, Timestep
from vecenv.spec.groups import GroupSpec, Spec
from vecenv.supervisor.env_context import ProcessInfo, current_env_id
from vecenv.table.episodes import Episode
from vecenv.table.stats import Fault, Stats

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
    from vecenv.replaying import replay
    from vecenv.rollout.evaluation import evaluate
    from vecenv.rollout.lineup import Lineup
    from vecenv.rollout.tournaments import tournament

__version__ = "0.3.0.dev0"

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
# Pickles name a class by its module. New ones name this one, so that the files may move.
for _class in filter(None, map(globals().get, __all__)):
    if isinstance(_class, type):
        _class.__module__ = __name__

# Those of earlier releases name these.
for _name in ("core", "family", "game", "scope", "stats"):
    sys.modules[f"vecenv.{_name}"] = sys.modules[__name__]
for _name in ("env_context", "errors", "family", "game", "spec", "stats"):
    sys.modules[f"vecenv.core.{_name}"] = sys.modules[__name__]
sys.modules["vecenv.core.failures"] = sys.modules["vecenv.errors"]

_HOMES = {
    "check": "checking",
    "evaluate": "rollout.evaluation",
    "replay": "replaying",
    "tournament": "rollout.tournaments",
    "Lineup": "rollout.lineup",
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
