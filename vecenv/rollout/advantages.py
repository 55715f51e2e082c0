"""Generalized advantage estimation, for agents that come and go, on arrays or on tensors."""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from vecenv.errors import ConfigError
from vecenv.rollout.rollout import Rollout
from vecenv.spec.arrays import blank_like, cast, is_tensor, joined, like, namespace

# A CPU takes so many values at a time, which stay in its cache. A GPU takes all at once.
_CACHED_VALUES = 1 << 15


def gae(
    rollout: Rollout,
    values: Any,
    last_values: Any,
    final_values: Any,
    *,
    gamma: float = 0.99,
    lam: float = 0.95,
) -> tuple[Any, Any]:
    """Return generalised advantage estimates and value targets, as new (T, E, A) float32 arrays.

    For a rollout of tensors they are tensors on its device, without gradients.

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
            value per team, leave out the agents' axis or give it length 1. A dict by group has such
            values for each group's own agents. The same holds for the next two.
        last_values: (E, A). Its values of `last_obs` or `last_state`.
        final_values: (T, E, A). Its values of `final_obs` or `final_state`. They are read only
            where `done` is set, and may be just those rows, as in
            `critic(rollout.final_state[rollout.done])`. A shape that could mean either is
            read as by agent or by team, whichever `last_values` is.
        gamma: The discount, from 0 to 1.
        lam: GAE's lambda, from 0 to 1.

    Raises:
        ConfigError: An array has the wrong shape, a dict has other keys than the groups' names, or
            `gamma` or `lam` is out of range.
    """
    for name, factor in (("gamma", gamma), ("lam", lam)):
        if not isinstance(factor, numbers.Real) or not 0 <= factor <= 1:
            raise ConfigError(f"{name} must be a number from 0 to 1, not {factor!r}")
    steps = _Steps.of(rollout)
    own, reached, are_own = _values(rollout, steps, values, last_values, final_values)
    cuts, boots = steps.cuts()
    # The caller may have put the rollout together.
    unseen = getattr(rollout, "_unseen", None) if any(are_own) else None
    if unseen is not None and unseen.shape == own.shape and (unseen := like(unseen, own)).any():
        if rollout.state is not None:
            reached[steps.faulted] = own[steps.faulted]
            are_own &= _never_vary(reached, unseen)
        if are_own.any():
            _stand_in(own, reached, steps.valid, boots & unseen & like(are_own, own))
    terms = steps, own, reached, cuts, boots, float(gamma), float(lam)
    with np.errstate(invalid="ignore"):
        results = _look_back(*terms, operator.mul)
        # Zero times NaN is NaN, so a value that does not count would have spread to the first step.
        is_sound = namespace(own).isfinite(results[0][0]).all()
        return results if is_sound else _look_back(*terms, _times_unless_zero)


class _Steps(NamedTuple):
    """A rollout's columns. The caller may have replaced any."""

    rewards: Any
    terminated: Any
    truncated: Any
    valid: Any
    done: Any
    faulted: Any

    @classmethod
    def of(cls, rollout: Rollout) -> _Steps:
        rewards = cast(like(rollout.rewards, rollout.done), "float32")
        columns = []
        for name in cls._fields[1:]:
            shape = rewards.shape[:2] if name in ("done", "faulted") else rewards.shape
            array = cast(like(getattr(rollout, name), rewards), "bool")
            fits = array.shape == shape
            columns.append(array if fits else namespace(array).broadcast_to(array, shape))
        return cls(rewards, *columns)

    def cuts(self) -> tuple[Any, Any]:
        """Where an agent's sum ends, and where the value that the step reached is then added."""
        stops = self.terminated | self.truncated
        stops[self.done] = True
        pauses = blank_like(stops, stops.shape)
        pauses[:-1][self.faulted[1:]] = pauses[-1] = True
        return stops | pauses, self.truncated & ~self.terminated | pauses & ~stops


def _values(
    rollout: Rollout, steps: _Steps, values: Any, last_values: Any, final_values: Any
) -> tuple[Any, Any, np.ndarray]:
    """(T, E, A) values of each step's frame and of the next, and whose values are not a team's."""
    done, agents = steps.done, steps.rewards.shape[2]
    lead = tuple(done.shape)

    def final_rows(name: str, array: Any, columns: list[int]) -> Any:
        ends = (int(done.sum()),)
        # With as many ends as steps, and envs as agents, the form of `last_values` decides.
        leads = [ends, lead] if last_owners.intersection(columns) else [lead, ends]
        array = _by_agent(name, array, columns, leads)
        return array[done] if array.ndim == 3 else array

    def read(name: str, given: Any, lead: tuple[int, ...]) -> tuple[Any, set[int]]:
        parts = _by_group(rollout, name, given, steps)
        whose = {agent for _, a, own in parts if a.shape == (*lead, len(own)) for agent in own}
        return _for_all(parts, agents, functools.partial(_by_agent, leads=[lead])), whose

    own, owners = read("values", values, lead)
    last, last_owners = read("last_values", last_values, lead[1:])
    final = _for_all(_by_group(rollout, "final_values", final_values, steps), agents, final_rows)
    if not own.dtype == last.dtype == final.dtype:
        own, last, final = (cast(array, "float64") for array in (own, last, final))
    reached = joined([own[1:], last[None]])
    reached[done] = final
    return own, reached, np.array([agent in owners for agent in range(agents)])


_Part = tuple[str, Any, list[int]]  # what to call some values, the values, and their agents


def _by_group(rollout: Rollout, name: str, given: Any, steps: _Steps) -> list[_Part]:
    if not isinstance(given, Mapping):
        return [(name, like(given, steps.rewards), list(range(steps.rewards.shape[2])))]
    if given.keys() != (groups := rollout.groups).keys():
        raise ConfigError(
            f"{name} has the keys {list(given)}; give an entry for each group: {list(groups)}"
        )
    return [
        (f"{name}[{key!r}]", like(given[key], steps.rewards), list(group.indices))
        for key, group in groups.items()
    ]


def _by_agent(name: str, array: Any, columns: list[int], leads: list[tuple[int, ...]]) -> Any:
    """With an axis for the agents, which has length 1 for one value per team."""
    shape, agents = tuple(array.shape), len(columns)
    for lead in leads:
        if shape in ((*lead, agents), (*lead, 1), lead):
            return array[..., None] if shape == lead else array
    forms = [f"{(*lead, agents)}, or {lead} for one value per team" for lead in leads]
    raise ConfigError(f"{name} has shape {shape}; give {'; or '.join(forms)}")


def _for_all(parts: list[_Part], agents: int, check: Callable[[str, Any, list[int]], Any]) -> Any:
    """One array with a value for each agent."""
    arrays = [check(*part) for part in parts]
    if len(arrays) == 1 and arrays[0].shape[-1] == agents:
        return arrays[0]
    by_agent = {
        agent: array if array.shape[-1] == 1 else array[..., member : member + 1]
        for array, (_, _, columns) in zip(arrays, parts, strict=True)
        for member, agent in enumerate(columns)
    }
    return namespace(arrays[0]).concatenate([by_agent[agent] for agent in range(agents)], -1)


def _never_vary(values: Any, where: Any) -> np.ndarray:
    """For each agent. A critic that tells its blank frames apart reads more than the blanks."""
    found = [values[..., agent][where[..., agent]] for agent in range(values.shape[-1])]
    are_close = namespace(values).allclose
    return np.array([are_close(own, own[:1], 1e-4, 1e-6, equal_nan=True) for own in found])


def _stand_in(own: Any, reached: Any, valid: Any, blanks: Any) -> None:
    """Where `blanks` is set, put the value of the agent's latest move in `reached`."""
    where, latest = namespace(own).where, own[0]
    for values, moves, are_blank, target in zip(own, valid, blanks, reached, strict=True):
        latest = where(moves, values, latest)
        target[...] = where(are_blank, latest, target)


def _times_unless_zero(weights: Any, values: Any) -> Any:
    return namespace(weights).where(weights == 0, 0, weights * values)


def _look_back(
    steps: _Steps,
    own: Any,
    reached: Any,
    cuts: Any,
    boots: Any,
    gamma: float,
    lam: float,
    times: Callable[[Any, Any], Any],
) -> tuple[Any, Any]:
    """A step's target is its reward, and a discounted mix of what it reached and the next target.

    The next target's share is none at a cut, `lam` if the agent acts again, and otherwise all.
    """
    xp, (count, envs, agents) = namespace(own), own.shape
    goes_on = ~cuts
    acts_again = joined([steps.valid[1:], steps.valid[:1]]) & goes_on
    advantages, targets = xp.empty_like(steps.rewards), xp.empty_like(steps.rewards)
    is_on_cpu = not is_tensor(own) or own.device.type == "cpu"
    span, ahead = max(_CACHED_VALUES // (envs * agents), 1) if is_on_cpu else count, 0.0
    for start in reversed(range(0, count, span)):
        at = slice(start, start + span)
        weights, shares = cast(acts_again[at], "float64"), cast(goes_on[at], "float64")
        weights *= 1 - lam
        shares -= weights
        shares *= gamma
        weights += boots[at]
        weights *= gamma
        sums = times(weights, reached[at])
        sums += steps.rewards[at]
        for own_sum, share in reversed(list(zip(sums, shares, strict=True))):
            own_sum += times(share, ahead)
            ahead = own_sum
        advantages[at] = sums - own[at]
        advantages[at] = times(steps.valid[at], advantages[at]) + 0.0  # never a negative zero
        targets[at] = advantages[at] + own[at]
    return advantages, targets
