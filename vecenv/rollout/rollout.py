"""What a collector gives."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from vecenv.core.stats import Episode


@dataclass(frozen=True, eq=False, repr=False)
class Rollout:
    """T steps of every env. Row t holds what the policy saw, what it did, and what came of it.

    The arrays are the caller's, contiguous and writable, so `torch.from_numpy` shares their memory.
    With several groups, observations and masks are dicts by group name.

    Attributes:
        obs, avail_actions, action_masks, alive, acting: (T, E, A, ...), as in `Batch`.
        state: (T, E, ...), or `None`.
        first: (T, E) bool. This frame is the first of its episode.
        actions: (T, E, A, ...), as the policy gave them.
        extras: The dict that the policy returned beside them; each array is (T, E, ...).
        rewards, terminated, truncated: (T, E, A).
        done, faulted: (T, E) bool.
        valid: (T, E, A) bool. The agent acted and the step did not fault: what a loss may use.
        final_obs, final_state, final_avail_actions, final_action_masks, final_alive: (T, E, ...).
            The ended episode's last frame where `done`, and zero elsewhere.
        last_obs, last_state, last_avail_actions, last_action_masks, last_alive: (E, ...). The frame
            after step T - 1, with which the next rollout begins.
        episodes: The episodes that finished, in order of step and env; each has its `step`.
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
    # (T, E, A). The frame that an episode's end or the rollout's leads to tells a critic nothing
    # about this agent: it waits for its turn and sees only zeros, and there is no state.
    _unseen: np.ndarray | None = None

    def __repr__(self) -> str:
        steps, envs, agents = self.rewards.shape
        return f"Rollout(steps={steps}, envs={envs}, agents={agents}, extras={list(self.extras)})"
