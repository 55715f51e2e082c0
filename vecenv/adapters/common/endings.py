"""The ends of episodes, for trainers to whom all agents of a game end together."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from vecenv.runner.batch import Batch, parts_of
from vecenv.spec.nested import at, map_arrays, put


def last_frames(batch: Batch) -> tuple[Any, Any, Any]:
    """`final_obs`, `final_state` and `final_avail_actions`, for the rows that are done alone.

    The batch must have some, and one group. Its own fields have a row for every env, and so cost
    as much for one ending as for thousands.
    """
    parts = parts_of(batch)
    reader, frame = parts.reader, parts.ended_frames()
    (name,) = reader.groups
    return reader.obs(frame, name), reader.state(frame), reader.avail(frame, name)


def by_slot(value: Any) -> Any:
    """From (E, A, ...) to (E * A, ...)."""
    return map_arrays(_by_slot, value)


def _by_slot(array: np.ndarray) -> np.ndarray:
    envs, agents, *shape = array.shape
    return array.reshape(envs * agents, *shape)


class Ended(NamedTuple):
    """What one step has ended.

    Attributes:
        terminated, truncated: A flag for every slot.
        slots: Those whose episodes have ended, in order.
        obs: The last observations, with a row for each of `slots`, or `None` if there are none.
    """

    terminated: np.ndarray
    truncated: np.ndarray
    slots: np.ndarray
    obs: Any


class Endings:
    """A slot's episode lasts as long as its game's, so this keeps how each agent has left."""

    def __init__(self, games: int, agents: int) -> None:
        self._agents, count = agents, games * agents
        # An agent that never takes part counts as terminated.
        self._terminated, self._truncated = np.ones(count, bool), np.zeros(count, bool)
        self._left_early = np.zeros(count, bool)
        self._obs: Any = None  # for the slots that have left early

    def forget(self, slots: np.ndarray) -> None:
        self._terminated[slots] = True
        self._truncated[slots] = self._left_early[slots] = False

    def of(self, batch: Batch) -> Ended:
        """Call it for every step."""
        is_over = batch.done.repeat(self._agents)
        flagged = (batch.terminated | batch.truncated).ravel().nonzero()[0]
        if len(flagged):
            self._note_leavers(batch, flagged, ~is_over[flagged])
        terminated, truncated = self._terminated & is_over, self._truncated & is_over
        slots, obs = is_over.nonzero()[0], None
        if len(slots):
            obs = by_slot(last_frames(batch)[0])
            if len(early := self._left_early[slots].nonzero()[0]):
                put(obs, early, at(self._obs, slots[early]))
            self.forget(slots)
        return Ended(terminated, truncated, slots, obs)

    def _note_leavers(self, batch: Batch, slots: np.ndarray, are_early: np.ndarray) -> None:
        self._terminated[slots] = batch.terminated.take(slots)
        self._truncated[slots] = batch.truncated.take(slots)
        self._left_early[slots] = are_early
        if len(early := slots[are_early]):
            obs = by_slot(batch.obs)
            if self._obs is None:
                self._obs = map_arrays(np.empty_like, obs)
            put(self._obs, early, at(obs, early))
