"""What the transforms do to one agent's observations: of one env, or of a batch's rows at once."""

from __future__ import annotations

import abc
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space

from vecenv.errors import ConfigError
from vecenv.spec.groups import OBSERVATION_KEY
from vecenv.spec.spaces import is_object
from vecenv.transforms.flattening import flatten_rows

_LUMA = np.array([0.299, 0.587, 0.114])


class Observer(abc.ABC):
    """Turns one agent's observations, without their mask, into values of `space`."""

    space: Space[Any]

    @abc.abstractmethod
    def observe(self, obs: Any) -> Any:
        """`obs` may be the game's own array, which it will overwrite."""

    def remember(self, action: Any, reward: float) -> None:  # noqa: B027 - optional
        """Told of each step before `observe`. `action` is `None` if the agent did not act."""

    def forget(self) -> None:  # noqa: B027 - optional
        """The agent's episode is over."""

    # For a batched game. Arrays have a first axis for `rows`, which are among `count`.

    def allocate_rows(self, count: int) -> None:  # noqa: B027 - optional
        """Make room for `count` rows. It is called once, before the three methods below."""

    @abc.abstractmethod
    def observe_rows(self, rows: np.ndarray, obs: Any) -> Any: ...

    def remember_rows(  # noqa: B027 - optional
        self, rows: np.ndarray, acted: np.ndarray, actions: Any, rewards: np.ndarray
    ) -> None: ...

    def forget_rows(self, rows: np.ndarray) -> None: ...  # noqa: B027 - optional


class Appender(Observer):
    """Adds named vectors, whose arrays the owner may change, to an observation."""

    def __init__(
        self, space: Space[Any], added: Mapping[str, spaces.Box], values: Sequence[np.ndarray]
    ) -> None:
        self._values = dict(zip(added, values, strict=True))
        self._is_dict = isinstance(space, spaces.Dict)
        self._is_vector = False
        if isinstance(space, spaces.Box) and len(space.shape) == 1:
            self._is_vector = True
            dtype: Any = np.float64 if space.dtype == np.float64 else np.float32
            low = np.concatenate([box.low for box in (space, *added.values())]).astype(dtype)
            high = np.concatenate([box.high for box in (space, *added.values())]).astype(dtype)
            self.space = spaces.Box(low, high, dtype=dtype)
            return
        entries = space.spaces if isinstance(space, spaces.Dict) else {OBSERVATION_KEY: space}
        if taken := set(entries) & set(added):
            raise ConfigError(f"the observation has {sorted(taken)} already; drop that transform")
        self.space = spaces.Dict([*entries.items(), *added.items()])

    def observe(self, obs: Any) -> Any:
        return self._append(obs, self._values)

    def allocate_rows(self, count: int) -> None:
        self._rows = {key: np.tile(value, (count, 1)) for key, value in self._values.items()}

    def observe_rows(self, rows: np.ndarray, obs: Any) -> Any:
        return self._append(obs, {key: values[rows] for key, values in self._rows.items()})

    def _append(self, obs: Any, values: Mapping[str, np.ndarray]) -> Any:
        if self._is_vector:
            return np.concatenate([obs, *values.values()], axis=-1, dtype=self.space.dtype)
        added = {key: value.copy() for key, value in values.items()}
        return {**(obs if self._is_dict else {OBSERVATION_KEY: obs}), **added}


class Stacker(Observer):
    """Keeps the last few observations, for `FrameStack`."""

    def __init__(self, space: Space[Any], frames: int, join: bool) -> None:
        self._inner, self._frames, self._join = space, frames, join
        self._past: deque[Any] = deque(maxlen=frames)
        self.space = _map_space(space, self._stacked)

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
        frame = _map_leaves(self._inner, lambda leaf, value: np.array(value), obs)
        self._past.extend([frame] * (1 if self._past else self._frames))
        return _map_leaves(self._inner, self._combine, *self._past)

    def _combine(self, leaf: Space[Any], *frames: np.ndarray) -> np.ndarray:
        return np.concatenate(frames, axis=-1) if self._join else np.array(frames)

    def allocate_rows(self, count: int) -> None:
        self._fresh = np.ones(count, bool)
        self._stacks = _map_leaves(
            self._inner, lambda leaf: np.zeros((count, self._frames, *leaf.shape), leaf.dtype)
        )

    def forget_rows(self, rows: np.ndarray) -> None:
        self._fresh[rows] = True

    def observe_rows(self, rows: np.ndarray, obs: Any) -> Any:
        fresh, self._fresh[rows] = self._fresh[rows], False

        def push(leaf: Space[Any], stacks: np.ndarray, newest: np.ndarray) -> np.ndarray:
            stack = np.concatenate([stacks[rows, 1:], newest[:, None]], axis=1)
            stack[fresh] = newest[fresh, None]
            stacks[rows] = stack
            return np.concatenate(stack.swapaxes(0, 1), axis=-1) if self._join else stack

        return _map_leaves(self._inner, push, self._stacks, obs)


class Shrinker(Observer):
    """Averages the pixels of each image, for `Downsample`."""

    def __init__(self, space: Space[Any], height: int, width: int, grayscale: bool) -> None:
        self._inner, self._size, self._grayscale = space, (height, width), grayscale
        self.has_image = False
        self.space = _map_space(space, self._shrunk_space)

    def observe(self, obs: Any) -> Any:
        return _map_leaves(self._inner, self._shrunk, obs)

    def observe_rows(self, rows: np.ndarray, obs: Any) -> Any:
        return _map_leaves(self._inner, lambda leaf, value: self._shrunk(leaf, value, 1), obs)

    def _is_image(self, leaf: Space[Any]) -> bool:
        axes = len(leaf.shape) if isinstance(leaf, spaces.Box) else 0
        return axes == 3 or (axes == 2 and leaf is self._inner)

    def _shrunk_space(self, leaf: Any) -> Space[Any]:
        if not self._is_image(leaf):
            return leaf
        self.has_image = True
        (height, width), channels = self._size, leaf.shape[2:]
        if height > leaf.shape[0] or width > leaf.shape[1]:
            raise ConfigError(
                f"Downsample cannot grow an image of {leaf.shape} to {height} x {width}; "
                "it reads shapes as (height, width, channels)"
            )
        if self._grayscale:
            if channels != (3,):
                raise ConfigError(f"grayscale needs 3 channels, but the image is {leaf.shape}")
            channels = (1,)
        shape = (height, width, *channels)
        low, high = (np.full(shape, end, leaf.dtype) for end in (leaf.low.min(), leaf.high.max()))
        return spaces.Box(low, high, dtype=leaf.dtype.type)

    def _shrunk(self, leaf: Any, value: Any, row_axes: int = 0) -> Any:
        if not self._is_image(leaf):
            return value
        image = np.asarray(value)
        if image.shape[row_axes:] != leaf.shape:
            raise ValueError(f"the game gave an image of {image.shape} for a space of {leaf.shape}")
        given = image.dtype
        for axis, size in enumerate(self._size, row_axes):
            edges = np.arange(size + 1) * image.shape[axis] // size
            counts = np.diff(edges).reshape(-1, *[1] * (image.ndim - axis - 1))
            image = np.add.reduceat(image, edges[:-1], axis, np.float64) / counts
        if self._grayscale:
            image = (image @ _LUMA)[..., None]
        if given.kind == "f" and (leaf.dtype.kind == "f" or np.any(np.mod(value, 1))):
            # Fractions in an integer space are left for the runner to refuse.
            return image.astype(given)
        return (image if leaf.dtype.kind == "f" else np.rint(image)).astype(leaf.dtype)


class Recaller(Appender):
    """Adds the last action and the rewards since, for `PreviousStep`."""

    def __init__(
        self, space: Space[Any], action_space: Space[Any], action: bool, reward: bool
    ) -> None:
        self._action_space = action_space
        self._action = np.zeros(spaces.flatdim(action_space), np.float32)
        self._reward = np.zeros(1, np.float32)
        # A continuous action may lie outside its bounds.
        low, high = (0, 1) if isinstance(action_space, spaces.Discrete) else (-np.inf, np.inf)
        added, values = {}, []
        if action:
            added["previous_action"] = spaces.Box(low, high, self._action.shape)
            values.append(self._action)
        if reward:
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

    def forget_rows(self, rows: np.ndarray) -> None:
        for key in self._rows:
            self._rows[key][rows] = 0

    def remember_rows(
        self, rows: np.ndarray, acted: np.ndarray, actions: Any, rewards: np.ndarray
    ) -> None:
        self.forget_rows(rows[acted])
        if (previous := self._rows.get("previous_action")) is not None:
            flat = flatten_rows(self._action_space, actions, rows.shape, np.float64)
            previous[rows[acted]] = flat[acted]
        if (previous := self._rows.get("previous_reward")) is not None:
            previous[rows, 0] += rewards


def _map_space(space: Space[Any], change: Callable[[Space[Any]], Space[Any]]) -> Space[Any]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _map_space(part, change)) for key, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_map_space(part, change) for part in space.spaces])
    return space if is_object(space) else change(space)


def _map_leaves(space: Space[Any], change: Callable[..., Any], *values: Any) -> Any:
    """`change(leaf space, *leaf values)` for each leaf of some values of `space`.

    A leaf that is no array, such as text, keeps the last of the values.
    """
    if isinstance(space, spaces.Dict):
        return {
            key: _map_leaves(part, change, *(value[key] for value in values))
            for key, part in space.spaces.items()
        }
    if isinstance(space, spaces.Tuple):
        return tuple(
            _map_leaves(part, change, *parts)
            for part, *parts in zip(space.spaces, *values, strict=True)
        )
    return values[-1] if is_object(space) else change(space, *values)
