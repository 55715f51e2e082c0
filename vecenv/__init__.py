"""A fast, supervised, vectorized runner for multi-agent reinforcement learning games."""

from vecenv.adapters.xuance_envs import (
    DummyVecEnv_Football,
    DummyVecEnv_StarCraft2,
    DummyVecMultiAgentEnv,
    SubprocVecEnv_Football,
    SubprocVecEnv_StarCraft2,
    SubprocVecMultiAgentEnv,
)
from vecenv.batch import Batch, GroupBatch
from vecenv.checking import check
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
from vecenv.evaluation import evaluate
from vecenv.family import Family, Outcome
from vecenv.game import BatchArrays, BatchedGame, Game, GameSpec, GameWrapper, Timestep
from vecenv.making import connect, make
from vecenv.runner import Runner
from vecenv.scope import ProcessInfo, current_env_id
from vecenv.spec import GroupSpec, Spec
from vecenv.stats import Episode, Fault, Stats

__version__ = "0.1.0"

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
]
