# cython: auto_pickle=True
"""Steps a SMAC env and reads its action masks, which also tell which units are alive."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from vecenv.errors import GameFault
from vecenv.games.common.global_state import GlobalState
from vecenv.spec.game import Timestep
from vecenv.spec.nested import to_array
from vecenv.table.field import Field, build


class MaskReader:
    """For one env's masks."""

    def __init__(self, agents: int, actions: int) -> None:
        self._masks = Field(np.empty((1, agents, actions), bool))
        self._alive = Field(np.empty((1, agents), bool))
        self._agents, self._actions = agents, actions

    def read(self, given: Any) -> tuple[np.ndarray, np.ndarray]:
        """The masks, and who is alive.

        Only the dead are down to no-op. An empty mask stays alive, for the runner to report.
        """
        if not self._masks.put(0, given):
            masks = to_array(given).astype(bool)
            if masks.shape != self._masks.array.shape[1:]:  # the runner reports it
                return masks, np.ones(self._agents, bool)
            self._masks.array[0] = masks
        allowed, alive, actions = self._masks.bytes_at(0), self._alive.bytes_at(0), self._actions
        for agent in range(self._agents):
            alive[agent] = not allowed[agent * actions]
            for column in range(1, actions):
                if allowed[agent * actions + column]:
                    alive[agent] = True
                    break
        return self._masks.row(0), self._alive.row(0)


class SmacSteps:
    """The part of a SMAC game that runs at every step.

    Attributes:
        limit: The episode limit, or `None`.
        state_space: `None` if no state is wanted.
        steps: Since the last reset; -1 before the first.
    """

    def __init__(self, env: Any, masks: MaskReader, limit: int | None, state_space: Any) -> None:
        self.env, self.masks, self.limit, self.state_space = env, masks, limit, state_space
        self.global_state = GlobalState(None if state_space is None else env.get_state, state_space)
        self.steps = -1

    def step(self, actions: Sequence[Any]) -> Timestep:
        env = self.env
        self.steps = max(self.steps, 0) + 1  # even one that raises may have been played
        result = env.step([action or 0 for action in actions])
        if len(result) != 3:
            raise TypeError(
                f"{type(env).__name__} has SMAC's getters, but its step gave {len(result)} values "
                "instead of (reward, terminated, info); pass the SMAC env that it wraps"
            )
        reward, over, info = result
        if over and not info:
            raise GameFault(
                "SMAC ended the episode with an empty info, as it does after losing its game"
            )
        masks, alive = self.masks.read(env.get_avail_actions())
        timed_out = False
        if over and not info.get("battle_won") and np.count_nonzero(alive):
            at_limit = self.limit is not None and self.steps >= self.limit
            timed_out = bool(info.get("episode_limit")) or at_limit
        obs, done = env.get_obs(), bool(over)
        state = self.global_state.read(done)
        ends = done and not timed_out
        return build(
            Timestep, (obs, reward, ends, timed_out, state, masks, alive, None, info, done)
        )
