"""Turns what envs from before Gymnasium return into what today's return.

Those have a `reset` that gives only the observation, and one `done` flag where there are now two.
Their `seed()` is called in seeding.py, and their spaces are converted by `GameSpec`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.errors import ConfigError

_MARK = "TimeLimit.truncated"
_SEQUENCES = (tuple, list)


def says_timed_out(info: Any) -> bool:
    """Whether an info has old Gym's or SMAC's mark of a time limit."""
    return isinstance(info, dict) and (
        _is_true(info.get(_MARK)) or _is_true(info.get("episode_limit"))
    )


def _is_true(flag: Any) -> bool:
    return flag is True or flag is np.True_


class OldInterface:
    """Converts one env's results. Those that already have today's form pass through.

    Args:
        limit: The env's own time limit. An unexplained `done` at that step is a truncation.
        observation_space: That of the whole observation, unless it is a dict by agent.
    """

    def __init__(self, limit: int | None, observation_space: Space[Any] | None = None) -> None:
        self._limit = limit
        self._space = observation_space
        self._steps = 0

    def first(self, result: Any) -> tuple[Any, Any]:
        """(obs, info), from what `reset` returned."""
        self._steps = 0
        if isinstance(result, _SEQUENCES) and len(result) == 2 and not self._is_obs(result[1]):
            return result[0], result[1]
        if result is None:
            raise ConfigError("reset() must return (obs, info), but returned None")
        return result, {}

    def _is_obs(self, second: Any) -> bool:
        """Whether `second` is the second part of an observation, rather than an info."""
        space = self._space
        if isinstance(space, spaces.Tuple):
            if len(space) != 2:
                return False
            if isinstance(second, _SEQUENCES) and not isinstance(space[1], spaces.Tuple):
                return not any(isinstance(info, Mapping) for info in second)  # one for each agent
            if isinstance(second, Mapping):
                return isinstance(space[1], spaces.Dict) and second.keys() == space[1].keys()
        elif isinstance(second, Mapping) or (getattr(space, "shape", None) or (0,))[0] != 2:
            return False
        return second is not None

    def step(self, result: Any) -> tuple[Any, ...]:
        """(obs, reward, terminated, truncated, info), from what `step` returned."""
        if not isinstance(result, _SEQUENCES) or len(result) not in (4, 5):
            got = f"{len(result)} values" if isinstance(result, tuple) else type(result).__name__
            raise ConfigError(
                f"step() must return (obs, reward, terminated, truncated, info), but returned {got}"
            )
        if len(result) == 5:
            return tuple(result)
        obs, rewards, done, info = result
        return (obs, rewards, *self.flags(done, info), info)

    def flags(self, done: Any, info: Any, steps: int = 1) -> tuple[Any, Any]:
        """`terminated` and `truncated`, by agent if `done` is. Call it once for each step."""
        self._steps += steps
        if not isinstance(done, Mapping):
            return (False, done) if self._timed_out(info) else (done, False)
        infos = info if isinstance(info, Mapping) else {}
        # xuance has one info for all agents.
        cut = {a: bool(done[a]) and self._timed_out(infos.get(a, infos)) for a in done}
        if done.get("__all__"):  # RLlib's flag for the whole episode
            cut["__all__"] = any(map(self._timed_out, [infos, *infos.values()]))
        return {agent: bool(done[agent]) and not cut[agent] for agent in done}, cut

    def _timed_out(self, info: Any) -> bool:
        explained = isinstance(info, Mapping) and _MARK in info
        return says_timed_out(info) or (self._steps == self._limit and not explained)
