"""Generalized advantage estimation, for agents that come and go."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from vecenv.errors import ConfigError
from vecenv.rollout.rollout import Rollout
from vecenv.spec.nested import to_array


def gae(
    rollout: Rollout,
    values: Any,
    last_values: Any,
    final_values: Any,
    *,
    gamma: float = 0.99,
    lam: float = 0.95,
) -> tuple[np.ndarray, np.ndarray]:
    """Return generalised advantage estimates and value targets, as new (T, E, A) float32 arrays.

    An agent's sum of rewards stops when its episode ends. After a termination nothing is added.
    After a truncation the value of the frame that it led to is added, and after a fault the value
    of the last good frame. Rewards that arrive while an agent is not acting, because it is dead or
    it is another's turn, are discounted and go to its latest action. Where the rollout is not
    `valid`, the advantage is zero and the target is the value itself.

    An agent that is dead or waits for its turn may see only zeros. Where its sum is cut off at such
    a frame, the value of its own latest move is added instead, unless the critic reads more than
    that blank: it gives one value per team, or there is a state and its values at blanks vary.

    Args:
        rollout: A `Rollout` of T steps, E envs and A agents.
        values: (T, E, A). The critic's values of `obs` or `state`, as an array or a tensor. For one
            value per team, leave out the agents' axis or give it length 1, here and in the next
            two.
        last_values: (E, A). Its values of `last_obs` or `last_state`.
        final_values: (T, E, A). Its values of `final_obs` or `final_state`. They are read only
            where `done` is set.
        gamma: The discount, from 0 to 1.
        lam: GAE's lambda, from 0 to 1.

    Raises:
        ConfigError: An array has the wrong shape, or `gamma` or `lam` is out of range.
    """
    for name, factor in (("gamma", gamma), ("lam", lam)):
        if not isinstance(factor, numbers.Real) or not 0 <= factor <= 1:
            raise ConfigError(f"{name} must be a number from 0 to 1, not {factor!r}")
    shape = rollout.rewards.shape
    is_per_agent = to_array(values).shape == shape
    values = _per_agent("values", values, shape)
    final_values = _per_agent("final_values", final_values, shape)
    last_values = _per_agent("last_values", last_values, shape[1:])
    done, faulted = rollout.done[..., None], rollout.faulted[..., None]
    ends = rollout.terminated | rollout.truncated | done
    # An agent that is truncated while the others play on shows its last frame in the next row.
    reached = np.where(done, final_values, np.concatenate([values[1:], last_values[None]]))
    last_good = values
    unseen = getattr(rollout, "_unseen", None)  # the caller may have put the rollout together
    if is_per_agent and unseen is not None and unseen.shape == shape and unseen.any():
        if rollout.state is not None:
            unseen = unseen & _never_vary(np.where(faulted, values, reached), unseen)
        latest = _at_latest_move(values, rollout.valid)
        reached, last_good = (np.where(unseen, latest, each) for each in (reached, values))
    end_values = np.where(rollout.truncated & ~rollout.terminated, reached, 0.0)

    advantages = np.zeros(shape, np.float32)
    # Looking ahead from each step: the worth of what comes, and the next action's advantage.
    worth, advantage = reached[-1], np.zeros(shape[1:])
    for step in reversed(range(shape[0])):
        worth = rollout.rewards[step] + gamma * np.where(ends[step], end_values[step], worth)
        advantage = gamma * np.where(ends[step], 0.0, advantage)
        valid = rollout.valid[step]
        advantage = np.where(valid, worth - values[step] + lam * advantage, advantage)
        worth = np.where(valid, values[step], np.where(faulted[step], last_good[step], worth))
        advantages[step] = np.where(valid, advantage, 0.0)
    return advantages, np.ascontiguousarray(advantages + values, np.float32)


def _never_vary(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    """For each agent. A critic that tells its blank frames apart reads more than the blanks."""
    found = [values[..., agent][where[..., agent]] for agent in range(values.shape[-1])]
    return np.array([np.allclose(own, own[:1], 1e-4, 1e-6, equal_nan=True) for own in found])


def _at_latest_move(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    steps = np.arange(len(values))[:, None, None]
    return np.take_along_axis(values, np.maximum.accumulate(np.where(valid, steps, 0)), 0)


def _per_agent(name: str, given: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = to_array(given)
    if array.shape not in (shape, (*shape[:-1], 1), shape[:-1]):
        raise ConfigError(
            f"{name} has shape {array.shape}; give {shape}, or {shape[:-1]} for one value per team"
        )
    return np.broadcast_to(array.reshape(*shape[:-1], -1).astype(np.float64), shape)
