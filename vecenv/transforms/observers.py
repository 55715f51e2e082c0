"""What the transforms do to one agent's observations, whether in one env or in many at once."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector.utils import batch_space

from vecenv.errors import ConfigError
from vecenv.spec.conversion import ONE_ELEMENT
from vecenv.spec.groups import OBSERVATION_KEY
from vecenv.spec.spaces import array_leaves, is_object, leaves, nester, pick
from vecenv.transforms.flattening import Flattener

_LUMA = np.array([0.299, 0.587, 0.114])


class Past:
    """The arrays that an observer keeps about one agent. They are replaced, never edited.

    Attributes:
        lead: The axes that come first in these arrays, and in all that the observer is given. One
            game has none, and a batch has one for its rows.
    """

    lead: tuple[int, ...] = ()

    def __init__(self, blank: list[np.ndarray]) -> None:
        self._blank = self._values = blank

    def recall(self) -> list[np.ndarray]:
        return self._values

    def keep(self, values: list[np.ndarray]) -> None:
        self._values = values

    def keep_if_blank(self, values: list[np.ndarray]) -> None:
        if self._values is self._blank:
            self._values = values

    def forget(self) -> None:
        self._values = self._blank


class Observer(abc.ABC):
    """Turns one agent's observations, without their mask, into values of `space`.

    Attributes:
        blank: The agent's past when its episode begins.
        remembers: Whether it keeps a past, which must be forgotten when the agent leaves.
        hears_steps: Whether `acted` and `earned` are called on each step, before `observe`.
    """

    remembers = hears_steps = False

    def __init__(self, space: Space[Any], blank: Sequence[np.ndarray] = ()) -> None:
        self.space, self.blank = space, list(blank)

    @abc.abstractmethod
    def observe(self, past: Past, obs: Any) -> Any:
        """`obs` may be the game's own array, which it will overwrite."""

    def acted(self, past: Past, action: Any) -> None: ...  # noqa: B027 - optional

    def earned(self, past: Past, reward: Any) -> None:  # noqa: B027 - optional
        """`reward` is a number for one game, and a column for a batch."""


class StatePart(Observer):
    """Flattens an observation, for `StateFromObservations`."""

    def __init__(self, space: Space[Any]) -> None:
        array_leaves(space, "the observation", "cannot be flattened into a state")
        self._flattener = Flattener(space)
        self._dtype: Any = np.uint8 if space.dtype == np.uint8 else np.float32
        low, high = (0, 255) if space.dtype == np.uint8 else (-np.inf, np.inf)
        super().__init__(spaces.Box(low, high, (self._flattener.width,), self._dtype))

    def observe(self, past: Past, obs: Any) -> Any:
        return self._flattener.flatten(obs, past.lead, self._dtype)


class Appender(Observer):
    """Adds named vectors to an observation. They are the agent's past, which begins as `values`."""

    def __init__(
        self, space: Space[Any], added: Mapping[str, spaces.Box], values: Sequence[np.ndarray]
    ) -> None:
        self._keys = list(added)
        self._is_dict = isinstance(space, spaces.Dict)
        self._is_vector, self._may_be_number = False, space.shape == ONE_ELEMENT
        if isinstance(space, spaces.Box) and len(space.shape) == 1:
            self._is_vector = True
            dtype: Any = np.float64 if space.dtype == np.float64 else np.float32
            low = np.concatenate([box.low for box in (space, *added.values())]).astype(dtype)
            high = np.concatenate([box.high for box in (space, *added.values())]).astype(dtype)
            super().__init__(spaces.Box(low, high, dtype=dtype), values)
            return
        entries = space.spaces if isinstance(space, spaces.Dict) else {OBSERVATION_KEY: space}
        if taken := set(entries) & set(added):
            raise ConfigError(f"the observation has {sorted(taken)} already; drop that transform")
        super().__init__(spaces.Dict([*entries.items(), *added.items()]), values)

    def observe(self, past: Past, obs: Any) -> Any:
        if self._is_vector:
            obs = np.atleast_1d(obs) if self._may_be_number else obs
            return np.concatenate([obs, *past.recall()], axis=-1, dtype=self.space.dtype)
        added = {key: value.copy() for key, value in zip(self._keys, past.recall(), strict=True)}
        return {**(obs if self._is_dict else {OBSERVATION_KEY: obs}), **added}


class Stacker(Observer):
    """Keeps the last few observations, for `FrameStack`. The past has their arrays in a row."""

    remembers = True

    def __init__(self, space: Space[Any], frames: int, join: bool) -> None:
        self._frames, self._join = frames, join
        self._leaves, self._nest = leaves(space), nester(space)
        self._arrays = [leaf for leaf in self._leaves if not leaf.dtype.hasobject]
        self._singles = [i for i, leaf in enumerate(self._arrays) if leaf.shape == ONE_ELEMENT]
        blank = [np.zeros(leaf.shape, leaf.dtype) for leaf in self._arrays]
        super().__init__(_map_space(space, self._stacked), blank * (frames - 1))

    def _stacked(self, leaf: Space[Any]) -> Space[Any]:
        if not self._join:
            return batch_space(leaf, self._frames)
        if not isinstance(leaf, spaces.Box) or not leaf.shape:
            raise ConfigError(f"FrameStack cannot join {leaf} along its last axis; drop join")
        low, high = (np.tile(bound, self._frames) for bound in (leaf.low, leaf.high))
        return spaces.Box(low, high, dtype=leaf.dtype.type)

    def observe(self, past: Past, obs: Any) -> Any:
        newest = [np.array(pick(obs, leaf.path)) for leaf in self._arrays]
        for place in self._singles:
            if not newest[place].ndim:
                newest[place] = newest[place].reshape(ONE_ELEMENT)
        past.keep_if_blank(newest * (self._frames - 1))
        kept, count = past.recall() + newest, len(newest)
        past.keep(kept[count:])
        parts, place = [], 0
        for leaf in self._leaves:
            if leaf.dtype.hasobject:
                parts.append(pick(obs, leaf.path))
                continue
            frames, place = kept[place::count], place + 1
            if self._join:
                parts.append(np.concatenate(frames, axis=-1))
            else:
                parts.append(np.array(frames).swapaxes(0, len(past.lead)))
        return self._nest(parts)


class Shrinker(Observer):
    """Averages the pixels of each image, for `Downsample`."""

    def __init__(self, space: Space[Any], height: int, width: int, grayscale: bool) -> None:
        self._inner, self._size, self._grayscale = space, (height, width), grayscale
        self._leaves, self._nest = leaves(space), nester(space)
        self.has_image = False
        super().__init__(_map_space(space, self._shrunk_space))

    def observe(self, past: Past, obs: Any) -> Any:
        axes = len(past.lead)
        return self._nest([self._shrunk(x.space, pick(obs, x.path), axes) for x in self._leaves])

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

    def _shrunk(self, leaf: Any, value: Any, row_axes: int) -> Any:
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

    remembers = hears_steps = True

    def __init__(
        self, space: Space[Any], action_space: Space[Any], action: bool, reward: bool
    ) -> None:
        self._flattener = Flattener(action_space)
        self._shows_action, self._shows_reward = action, reward
        # A continuous action may lie outside its bounds.
        low, high = (0, 1) if isinstance(action_space, spaces.Discrete) else (-np.inf, np.inf)
        added = {}
        if action:
            added["previous_action"] = spaces.Box(low, high, (self._flattener.width,))
        if reward:
            added["previous_reward"] = spaces.Box(-np.inf, np.inf, (1,))
        super().__init__(space, added, [np.zeros(box.shape, np.float32) for box in added.values()])

    def acted(self, past: Past, action: Any) -> None:
        values = self.blank.copy()
        if self._shows_action:
            values[0] = self._flattener.flatten(action, past.lead)
        past.keep(values)

    def earned(self, past: Past, reward: Any) -> None:
        if self._shows_reward:
            values = past.recall().copy()
            values[-1] = (values[-1] + reward).astype(np.float32)
            past.keep(values)


def _map_space(space: Space[Any], change: Callable[[Space[Any]], Space[Any]]) -> Space[Any]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, _map_space(part, change)) for key, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([_map_space(part, change) for part in space.spaces])
    return space if is_object(space) else change(space)
