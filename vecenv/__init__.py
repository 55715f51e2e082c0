"""A fast, supervised, vectorized runner for multi-agent reinforcement learning games."""

from vecenv.errors import GameFault, VecEnvError
from vecenv.game import Game, GameSpec, Timestep

__all__ = ["Game", "GameFault", "GameSpec", "Timestep", "VecEnvError"]
