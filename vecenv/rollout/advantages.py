"""Generalized advantage estimation, for agents that come and go."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

import numpy as np

from vecenv.errors import ConfigError
from vecenv.rollout.rollout import Rollout
from vecenv.spec.nested import to_array
from vecenv.table.kernels import estimate_advantages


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
    steps = _Steps.of(rollout)
    shape, is_per_agent = steps.rewards.shape, to_array(values).shape == steps.rewards.shape
    values = _by_agent("values", values, shape)
    final_values = _by_agent("final_values", final_values, shape)
    last_values = _by_agent("last_values", last_values, shape[1:])
    if not values.shape[-1] == final_values.shape[-1] == last_values.shape[-1]:
        values, final_values, last = np.broadcast_arrays(values, final_values, last_values)
        last_values = last[0]
    # The caller may have put the rollout together.
    unseen = getattr(rollout, "_unseen", None) if is_per_agent else None
    if unseen is None or unseen.shape != shape or not unseen.any():
        unseen = None
    elif rollout.state is not None:
        reached = np.concatenate([values[1:], last_values[None]], dtype=np.float64)
        reached[steps.done], reached[steps.faulted] = (
            final_values[steps.done],
            values[steps.faulted],
        )
        unseen = unseen & _never_vary(reached, unseen)
    given = values, last_values, final_values[steps.done]
    columns = [np.ascontiguousarray(each, np.float64) for each in given]
    advantages, targets = estimate_advantages(steps, columns, unseen, gamma, lam)
    return advantages, targets


class _Steps(NamedTuple):
    """A rollout's columns as the kernel takes them. The caller may have replaced any."""

    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    valid: np.ndarray
    done: np.ndarray
    faulted: np.ndarray

    @classmethod
    def of(cls, rollout: Rollout) -> _Steps:
        shape, columns = np.shape(rollout.rewards), []
        for name in cls._fields:
            own = shape[:2] if name in ("done", "faulted") else shape
            if np.shape(array := getattr(rollout, name)) != own:
                array = np.broadcast_to(array, own)
            columns.append(np.ascontiguousarray(array, np.float32 if name == "rewards" else bool))
        return cls(*columns)


def _never_vary(values: np.ndarray, where: np.ndarray) -> np.ndarray:
    """For each agent. A critic that tells its blank frames apart reads more than the blanks."""
    found = [values[..., agent][where[..., agent]] for agent in range(values.shape[-1])]
    return np.array([np.allclose(own, own[:1], 1e-4, 1e-6, equal_nan=True) for own in found])


def _by_agent(name: str, given: Any, shape: tuple[int, ...]) -> np.ndarray:
    """With an axis for the agents, which has length 1 for one value per team."""
    array = to_array(given)
    if array.shape not in (shape, (*shape[:-1], 1), shape[:-1]):
        raise ConfigError(
            f"{name} has shape {array.shape}; give {shape}, or {shape[:-1]} for one value per team"
        )
    return array.reshape(*shape[:-1], -1)
