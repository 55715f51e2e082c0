"""Changes to what a game shows, made in the worker: `make(..., transforms=[...])`.

A transform is any picklable callable from a `Game` to a `Game`. Those here leave an `action_mask`
entry alone, treat each agent by its own space, and forget an agent's past when it leaves.
"""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space

from vecenv.core.arguments import require_int
from vecenv.core.errors import ConfigError
from vecenv.core.game import Game, GameWrapper, Timestep
from vecenv.transforms.observers import (
    Appender,
    Observer,
    ObserverGame,
    checked,
    map_leaves,
    map_space,
    split_space,
)

__all__ = ["AgentId", "Downsample", "FrameStack", "PreviousStep", "StateFromObservations"]

_LUMA = np.array([0.299, 0.587, 0.114])


@dataclass(frozen=True)
class FrameStack:
    """Shows an agent's last `frames` observations, oldest first; at the start, its first repeated.

    They lie along a new first axis. `join` puts them end to end along the last axis instead, which
    keeps a vector a vector and adds channels to an image.
    """

    frames: int
    _: KW_ONLY
    join: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "frames", require_int("FrameStack's frames", self.frames))

    def __call__(self, game: Game) -> Game:
        return ObserverGame(game, lambda agent, space: _Stacker(space, self.frames, self.join))


@dataclass(frozen=True)
class Downsample:
    """Shrinks images (height, width, channels) by averaging; `grayscale` leaves one channel.

    An image is any 3-D `Box` in the observation, or a 2-D `Box` that is the whole of it.
    """

    height: int
    width: int
    _: KW_ONLY
    grayscale: bool = False

    def __post_init__(self) -> None:
        for side in ("height", "width"):
            object.__setattr__(self, side, require_int(f"Downsample's {side}", getattr(self, side)))

    def __call__(self, game: Game) -> Game:
        shrinkers: list[_Shrinker] = []

        def observer(agent: int, space: Space[Any]) -> Observer:
            shrinkers.append(_Shrinker(space, self))
            return shrinkers[-1]

        wrapped = ObserverGame(game, observer)
        if not any(shrinker.has_image for shrinker in shrinkers):
            raise ConfigError(
                f"Downsample found no image in {game.spec.observation_spaces[0]}; it needs a Box "
                "of (height, width, channels), so put it before FrameStack"
            )
        return wrapped


@dataclass(frozen=True, kw_only=True)
class PreviousStep:
    """Adds an agent's last action (one-hot if discrete) and its rewards since; zeros at the start.

    A vector grows. Any other observation becomes a dict, with `previous_action` and
    `previous_reward` beside `observation` or beside its own entries.
    """

    action: bool = True
    reward: bool = True

    def __post_init__(self) -> None:
        if not (self.action or self.reward):
            raise ConfigError("PreviousStep would add nothing; keep action or reward")

    def __call__(self, game: Game) -> Game:
        return ObserverGame(
            game, lambda agent, space: _Recaller(space, game.spec.action_spaces[agent], self)
        )


@dataclass(frozen=True)
class AgentId:
    """Adds the agent's place in the roster, one-hot: to a vector's end, or else as `agent_id`."""

    def __call__(self, game: Game) -> Game:
        def observer(agent: int, space: Space[Any]) -> Observer:
            one_hot = np.zeros(len(game.spec.agents), np.float32)
            one_hot[agent] = 1
            return Appender(space, {"agent_id": spaces.Box(0, 1, one_hot.shape)}, [one_hot])

        return ObserverGame(game, observer)


@dataclass(frozen=True, kw_only=True)
class StateFromObservations:
    """Gives a game a global state: all observations flattened, in roster order.

    An agent without an observation shows as zeros. A game that has a state of its own is refused
    unless `replace` is set.
    """

    replace: bool = False

    def __call__(self, game: Game) -> Game:
        if checked(game).spec.state_space is not None and not self.replace:
            raise ConfigError(
                "the game has a global state already; drop StateFromObservations, or give it "
                "replace=True"
            )
        return _JointState(game)


class _Stacker(Observer):
    def __init__(self, space: Space[Any], frames: int, join: bool) -> None:
        self._inner, self._frames, self._join = space, frames, join
        self._past: deque[Any] = deque(maxlen=frames)
        self.space = map_space(space, self._stacked)

    def _stacked(self, leaf: Space[Any]) -> Space[Any]:
        if not self._join:
            return batch_space(leaf, self._frames)
        if not isinstance(leaf, spaces.Box) or not leaf.shape:
            raise ConfigError(f"FrameStack cannot join {leaf} along its last axis; drop join")
        low, high = (np.tile(bound, self._frames) for bound in (leaf.low, leaf.high))
        return spaces.Box(low, high, dtype=leaf.dtype.type)

    def forget(self) -> None:
        self._past.clear()

    def observe(self, obs: Any) -> Any:
        frame = map_leaves(self._inner, lambda leaf, value: np.array(value), obs)
        self._past.extend([frame] * (1 if self._past else self._frames))
        return map_leaves(self._inner, self._combine, *self._past)

    def _combine(self, leaf: Space[Any], *frames: np.ndarray) -> np.ndarray:
        return np.concatenate(frames, axis=-1) if self._join else np.array(frames)


class _Shrinker(Observer):
    def __init__(self, space: Space[Any], settings: Downsample) -> None:
        self._inner, self._settings = space, settings
        self.has_image = False
        self.space = map_space(space, self._shrunk_space)

    def observe(self, obs: Any) -> Any:
        return map_leaves(self._inner, self._shrunk, obs)

    def _is_image(self, leaf: Space[Any]) -> bool:
        axes = len(leaf.shape) if isinstance(leaf, spaces.Box) else 0
        return axes == 3 or (axes == 2 and leaf is self._inner)

    def _shrunk_space(self, leaf: Any) -> Space[Any]:
        if not self._is_image(leaf):
            return leaf
        self.has_image = True
        height, width, channels = self._settings.height, self._settings.width, leaf.shape[2:]
        if height > leaf.shape[0] or width > leaf.shape[1]:
            raise ConfigError(
                f"Downsample cannot grow an image of {leaf.shape} to {height} x {width}; "
                "it reads shapes as (height, width, channels)"
            )
        if self._settings.grayscale:
            if channels != (3,):
                raise ConfigError(f"grayscale needs 3 channels, but the image is {leaf.shape}")
            channels = (1,)
        shape = (height, width, *channels)
        low, high = (np.full(shape, end, leaf.dtype) for end in (leaf.low.min(), leaf.high.max()))
        return spaces.Box(low, high, dtype=leaf.dtype.type)

    def _shrunk(self, leaf: Any, value: Any) -> Any:
        if not self._is_image(leaf):
            return value
        image = np.asarray(value)
        if image.shape != leaf.shape:
            raise ValueError(f"the game gave an image of {image.shape} for a space of {leaf.shape}")
        given = image.dtype
        for axis, size in enumerate((self._settings.height, self._settings.width)):
            edges = np.arange(size + 1) * image.shape[axis] // size
            counts = np.diff(edges).reshape(-1, *[1] * (image.ndim - axis - 1))
            image = np.add.reduceat(image, edges[:-1], axis, np.float64) / counts
        if self._settings.grayscale:
            image = (image @ _LUMA)[..., None]
        if given.kind == "f" and (leaf.dtype.kind == "f" or np.any(np.mod(value, 1))):
            # Fractions in an integer space are left for the runner to refuse.
            return image.astype(given)
        return (image if leaf.dtype.kind == "f" else np.rint(image)).astype(leaf.dtype)


class _Recaller(Appender):
    def __init__(self, space: Space[Any], action_space: Space[Any], settings: PreviousStep) -> None:
        self._action_space = action_space
        self._action = np.zeros(spaces.flatdim(action_space), np.float32)
        self._reward = np.zeros(1, np.float32)
        # A continuous action may lie outside its bounds.
        low, high = (0, 1) if isinstance(action_space, spaces.Discrete) else (-np.inf, np.inf)
        added, values = {}, []
        if settings.action:
            added["previous_action"] = spaces.Box(low, high, self._action.shape)
            values.append(self._action)
        if settings.reward:
            added["previous_reward"] = spaces.Box(-np.inf, np.inf, (1,))
            values.append(self._reward)
        super().__init__(space, added, values)

    def forget(self) -> None:
        self._action[:] = self._reward[:] = 0

    def remember(self, action: Any, reward: float) -> None:
        if action is not None:
            self._action[:] = np.asarray(spaces.flatten(self._action_space, action))
            self._reward[:] = 0
        self._reward += reward


class _JointState(GameWrapper):
    def __init__(self, game: Game) -> None:
        super().__init__(game)
        self._parts = [split_space(space) for space in game.spec.observation_spaces]
        self._edges = np.cumsum([0] + [spaces.flatdim(space) for space, _ in self._parts])
        self._space: spaces.Box = spaces.Box(-np.inf, np.inf, (int(self._edges[-1]),), np.float32)
        if all(space.dtype == np.uint8 for space, _ in self._parts):
            self._space = spaces.Box(0, 255, self._space.shape, np.uint8)
        self.spec = dataclasses.replace(game.spec, state_space=self._space)

    def reset(self, seed: int | None, options: Any) -> Timestep:
        return self._with_state(self.game.reset(seed, options))

    def step(self, actions: Sequence[Any]) -> Timestep:
        return self._with_state(self.game.step(actions))

    def _with_state(self, shown: Timestep) -> Timestep:
        state = np.zeros(self._space.shape, self._space.dtype)
        for agent, ((space, pick), obs) in enumerate(zip(self._parts, shown.obs, strict=True)):
            if obs is not None:
                start, end = self._edges[agent : agent + 2]
                state[start:end] = np.asarray(spaces.flatten(space, pick(obs)))
        return shown._replace(state=state)
