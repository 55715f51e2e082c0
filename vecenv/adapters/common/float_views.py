"""Observations and a global state as floats, for the trainers that need both."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.spec.groups import Spec
from vecenv.transforms.flattening import Flattener


class FloatViews:
    """Flattens what a batch shows. A game without a state gets all observations side by side.

    Attributes:
        observation_space, state_space: The spaces of one agent's and one env's floats.
    """

    def __init__(self, spec: Spec, *, keep_pictures: bool = False) -> None:
        self._agents = len(spec.agents)
        self.observation_space, self._obs = _view(spec.observation_space, keep_pictures)
        self._has_state = spec.state_space is not None
        if spec.state_space is None:
            edges = (self.observation_space.low, self.observation_space.high)
            low, high = (np.tile(edge.ravel(), self._agents) for edge in edges)
            self.state_space: spaces.Box = spaces.Box(low, high)
        else:
            self.state_space, self._state = _view(spec.state_space, keep_pictures)

    def of(self, obs: Any, state: Any, envs: int) -> tuple[np.ndarray, np.ndarray]:
        """New arrays, of shapes (envs, A, ...) and (envs, ...)."""
        obs = self._obs(obs, (envs, self._agents))
        return obs, self._state(state, (envs,)) if self._has_state else obs.reshape(envs, -1)


def _view(space: Space[Any], keep_pictures: bool) -> tuple[spaces.Box, Any]:
    """A space as floats, and the function of a value and its leading axes that gives those."""
    is_kept = keep_pictures and isinstance(space, spaces.Box) and len(space.shape) == 3
    flat: Any = space if is_kept else spaces.flatten_space(space)
    with np.errstate(over="ignore"):  # a bound beyond float32 becomes infinite
        box = spaces.Box(flat.low.astype(np.float32), flat.high.astype(np.float32))
    return box, _as_floats if is_kept else Flattener(space).flatten


def _as_floats(value: np.ndarray, lead: tuple[int, ...]) -> np.ndarray:
    return value.astype(np.float32)
