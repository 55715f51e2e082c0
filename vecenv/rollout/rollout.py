"""What a collector gives."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from vecenv.table.episodes import Episode


class Later:
    """A field's value, which is built when it is first read."""

    def __init__(self, build: Callable[..., Any], *arguments: Any) -> None:
        self._build, self._arguments = build, arguments

    @functools.cached_property
    def value(self) -> Any:
        return self._build(*self._arguments)


class _MayBeLater:
    """A field that may be given a `Later`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, rollout: Any, owner: type) -> Any:
        if rollout is None:
            return self
        if isinstance(value := vars(rollout)[self._name], Later):
            value = vars(rollout)[self._name] = value.value
        return value

    def __set__(self, rollout: Any, value: Any) -> None:
        vars(rollout)[self._name] = value


@dataclass(frozen=True, eq=False, repr=False)
class Rollout:
    """T steps of each of E envs with A agents, as `Collector.collect` returns them.

    Index t holds the frame that the policy saw, the actions that it chose, and what came of them.
    Where `done[t]` is set, the `final_*` fields hold the ended episode's last frame, and index t +
    1 is the next episode's first. Elsewhere the `final_*` fields are zeros. The `last_*` fields
    hold the frame after the last step, with which the next rollout begins.

    The arrays are yours, contiguous and writable, so `torch.from_numpy` shares their memory. With
    several groups, observations and masks are dicts by group name.

    Attributes:
        obs: (T, E, A, ...). The observations.
        state: (T, E, ...). The global state, or `None` if there is none.
        avail_actions: (T, E, A, n) bool. The masks, or `None` unless actions are `Discrete`.
        action_masks: The masks for any action space, as in `Batch` but with T in front.
        alive: (T, E, A) bool. Who is in the game.
        acting: (T, E, A) bool. Whose action the step used.
        first: (T, E) bool. This frame is the first of its episode.
        actions: (T, E, A, ...). The actions, as the policy gave them.
        extras: The dict that the policy returned beside them. Each array is (T, E, ...).
        rewards: (T, E, A) float32. What each agent got for the step.
        terminated: (T, E, A) bool. The game's rules ended this agent's episode on the step.
        truncated: (T, E, A) bool. This agent's episode was cut short on the step.
        done: (T, E) bool. The env's episode ended on the step.
        faulted: (T, E) bool. A fault cut the episode.
        valid: (T, E, A) bool. The agent acted and the step did not fault, so a loss may use it.
        final_obs: Shaped like `obs`.
        final_state: Shaped like `state`.
        final_avail_actions: Shaped like `avail_actions`.
        final_action_masks: Shaped like `action_masks`.
        final_alive: Shaped like `alive`.
        last_obs: (E, A, ...).
        last_state: (E, ...), or `None`.
        last_avail_actions: (E, A, n) bool, or `None`.
        last_action_masks: Shaped like `action_masks` without its first axis.
        last_alive: (E, A) bool.
        episodes: An `Episode` for each that finished, in order of step and env. Each has its
            `step`.
    """

    obs: Any
    state: Any
    avail_actions: Any
    alive: np.ndarray
    acting: np.ndarray
    first: np.ndarray
    actions: Any
    extras: dict[str, Any]
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    done: np.ndarray
    faulted: np.ndarray
    valid: np.ndarray
    final_obs: Any
    final_state: Any
    final_avail_actions: Any
    final_alive: np.ndarray
    last_obs: Any
    last_state: Any
    last_avail_actions: Any
    last_alive: np.ndarray
    episodes: list[Episode]
    action_masks: Any = None
    final_action_masks: Any = None
    last_action_masks: Any = None
    # (T, E, A). In the frame that a step leads to, this agent does not act and sees only zeros.
    _unseen: np.ndarray | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in list(vars(self))}

    def __repr__(self) -> str:
        steps, envs, agents = self.rewards.shape
        return f"Rollout(steps={steps}, envs={envs}, agents={agents}, extras={list(self.extras)})"


for _field in fields(Rollout):
    if _field.name.startswith(("final_", "episodes", "_unseen")):
        setattr(Rollout, _field.name, _MayBeLater(_field.name))
