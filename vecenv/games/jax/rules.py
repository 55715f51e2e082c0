"""What an engine supplies: pure functions of one env, which `JaxGame` batches and compiles."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from vecenv.spec.game import GameSpec


class View(NamedTuple):
    """What one env shows, as in `Timestep`. `None` is no state, or true throughout.

    `obs` and `masks` are lists by agent, or where agents are alike may be one array each.
    """

    obs: Any
    masks: Any = None
    state: Any = None
    alive: Any = None
    acting: Any = None


class Result(NamedTuple):
    """`rewards` has one per agent. The flags are the whole env's."""

    rewards: Any
    terminated: Any
    truncated: Any
    info: Mapping[str, Any]


class Rules(abc.ABC):
    """`env` is the engine's own object, and a `world` is its state of one env."""

    spec: GameSpec
    env: Any

    @abc.abstractmethod
    def begin(self, key: Any) -> tuple[Any, View]:
        """A new world, and its view."""

    @abc.abstractmethod
    def advance(self, key: Any, world: Any, actions: Sequence[Any]) -> tuple[Any, View, Result]:
        """One step, with an action for every agent. It never resets."""

    @abc.abstractmethod
    def draw(self, world: Any) -> np.ndarray:
        """A picture of a world of numpy arrays, or a `ConfigError` that says why there is none."""


def box_like(array: Any) -> spaces.Box:
    """Holds every array of this shape and dtype. Engines declare spaces that they do not keep."""
    dtype = np.dtype(array.dtype)
    if dtype.kind == "f":
        return spaces.Box(-np.inf, np.inf, array.shape, dtype.type)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return spaces.Box(low, high, array.shape, dtype.type)
