"""Rollouts, advantages and normalisation for an on-policy loop of your own.

T is the number of steps, E of envs and A of agents.
"""

from vecenv.rollout.advantages import gae
from vecenv.rollout.collector import Collector
from vecenv.rollout.normaliser import Normaliser
from vecenv.rollout.rollout import GroupRollout, Rollout

__all__ = ["Collector", "GroupRollout", "Normaliser", "Rollout", "gae"]
