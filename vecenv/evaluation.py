"""`evaluate`: a policy's results over a fixed number of episodes."""

from __future__ import annotations

import contextlib
import math
import numbers
import statistics
from typing import Any

import numpy as np

from vecenv.core.arguments import require_int
from vecenv.core.errors import ConfigError
from vecenv.core.seeding import Seed
from vecenv.core.stats import Episode, summarise
from vecenv.runner import control
from vecenv.runner.policy_calls import Policy, ResetHook, ask, check_players
from vecenv.runner.runner import Runner


def evaluate(
    envs: Runner,
    policy: Policy,
    episodes: int,
    *,
    seed: Seed = None,
    confidence: float = 0.95,
    on_reset: ResetHook | None = None,
) -> dict[str, Any]:
    """Reset the envs, play exactly `episodes` episodes, and summarise them.

    Each env's share is fixed beforehand, because the first episodes to finish are the short ones.
    An episode that a fault cuts is played again. An env that has played its share goes on stepping
    uncounted, so the policy always sees a row for every env.

    Args:
        policy: Takes a batch and gives actions, or a pair of actions and a dict. In every
            auto-reset mode its batches look as they do in same-step mode.
        seed: Seeds the games again, to make the result repeatable. Afterwards the envs are reset
            with new streams of their own seeds, so that training does not repeat the evaluation.
        confidence: The level of the interval.
        on_reset: Called with the ids of envs that begin an episode, before the policy sees them.

    Returns:
        The keys of `stats.summary()`, for the counted episodes alone. Where there is a `win_rate`,
        `win_rate_interval` is its Wilson score interval, as (low, high).
    """
    check_players(envs, policy)
    episodes = require_int("episodes", episodes)
    if not isinstance(confidence, numbers.Real) or not 0 < confidence < 1:
        raise ConfigError(f"confidence must lie between 0 and 1, such as 0.95, not {confidence!r}")
    with control.seeded_aside(envs) if seed is not None else contextlib.nullcontext():
        counted, faults = _play(envs, policy, episodes, seed, on_reset)
    summary = summarise(counted, envs.spec.family, faults)
    if "win_rate" in summary:
        summary["win_rate_interval"] = _wilson(
            summary["battles_won"], summary["battles_game"], confidence
        )
    return summary


def _play(
    envs: Runner, policy: Policy, episodes: int, seed: Seed, on_reset: ResetHook | None
) -> tuple[list[Episode], int]:
    """The episodes that count, and how many a fault has cut."""
    share, extra = divmod(episodes, envs.num_envs)
    owed = share + (np.arange(envs.num_envs) < extra)
    counted, faults = [], 0
    batch = envs.reset(seed=seed)
    begun = batch.env_ids
    while owed.any():
        if on_reset is not None and len(begun):
            on_reset(begun)
        batch = control.begin_next_episodes(envs, envs.step(ask(policy, batch, envs.spec)[0]))
        begun = batch.env_ids[batch.done]
        faults += int(np.count_nonzero(owed[batch.faulted]))
        for episode in batch.episodes:
            if owed[episode.env]:
                owed[episode.env] -= 1
                counted.append(episode)
    return counted, faults


def _wilson(wins: int, games: int, confidence: float) -> tuple[float, float]:
    """Unlike the normal approximation, this keeps a width when every game is won or lost."""
    z = statistics.NormalDist().inv_cdf((1 + confidence) / 2)
    centre = wins + z * z / 2
    margin = z * math.sqrt(wins * (games - wins) / max(games, 1) + z * z / 4)
    low, high = (centre - margin) / (games + z * z), (centre + margin) / (games + z * z)
    return 0.0 if wins == 0 else low, 1.0 if wins == games else high
