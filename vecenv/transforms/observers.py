"""What the transforms share: a wrapper that passes each agent's observations through an object."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.core.errors import ConfigError
from vecenv.core.game import Game, GameWrapper, Timestep
from vecenv.core.spec import MASK_KEY, OBSERVATION_KEY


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
        if self._is_vector:
            return np.concatenate([obs, *self._values.values()], dtype=self.space.dtype)
        added = {key: value.copy() for key, value in self._values.items()}
        return {**(obs if self._is_dict else {OBSERVATION_KEY: obs}), **added}


class ObserverGame(GameWrapper):
    """Passes each agent's observations through an `Observer` of its own."""

    def __init__(self, game: Game, make: Callable[[int, Space[Any]], Observer]) -> None:
        super().__init__(checked(game))
        self._observers, self._picks, outer = [], [], []
        self._masked = [_has_mask(space) for space in game.spec.observation_spaces]
        for agent, space in enumerate(game.spec.observation_spaces):
            body, pick = split_space(space)
            observer = make(agent, body)
            self._observers.append(observer)
            self._picks.append(pick)
            outer.append(_with_mask(observer.space, space))
        self.spec = dataclasses.replace(game.spec, observation_space=outer)
        self._agents = len(outer)
        self._present = [False] * self._agents

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        for observer in self._observers:
            observer.forget()
        self._present = [False] * self._agents
        return self._show(self.game.reset(seed, options))

    def step(self, actions: Sequence[Any]) -> Timestep:
        shown = self.game.step(actions)
        rewards = self._each(shown.rewards)
        for agent, observer in enumerate(self._observers):
            if self._present[agent]:
                observer.remember(actions[agent], rewards[agent])
        return self._show(shown)

    def _show(self, shown: Timestep) -> Timestep:
        if len(shown.obs) != self._agents:
            raise ValueError(
                f"the game gave {len(shown.obs)} observations for {self._agents} agents"
            )
        terminated, truncated = self._each(shown.terminated), self._each(shown.truncated)
        result = []
        for agent, (observer, obs) in enumerate(zip(self._observers, shown.obs, strict=True)):
            alive = obs is not None if shown.alive is None else bool(shown.alive[agent])
            result.append(None if obs is None else self._observe(agent, obs))
            self._present[agent] = alive and not (terminated[agent] or truncated[agent])
            if not self._present[agent]:
                observer.forget()
        return shown._replace(obs=result)

    def _observe(self, agent: int, obs: Any) -> Any:
        observer = self._observers[agent]
        body = observer.observe(self._picks[agent](obs))
        if not self._masked[agent]:
            return body
        entries = body if isinstance(observer.space, spaces.Dict) else {OBSERVATION_KEY: body}
        return {**entries, MASK_KEY: obs[MASK_KEY]}

    def _each(self, value: Any) -> Sequence[Any]:
        return value if np.ndim(value) else [value] * self._agents


def checked(game: Game) -> Game:
    if not isinstance(game, Game):
        raise ConfigError(
            f"a transform wraps one vecenv Game at a time, not a {type(game).__name__}; pass it "
            "as make(..., transforms=[...]), and have a BatchedGame write what it needs itself"
        )
    return game


def split_space(space: Space[Any]) -> tuple[Space[Any], Callable[[Any], Any]]:
    """An observation space without its mask, as a batch shows it; and how to pick that part."""
    if not isinstance(space, spaces.Dict) or not _has_mask(space):
        return space, lambda obs: obs
    rest = {key: part for key, part in space.spaces.items() if key != MASK_KEY}
    if list(rest) == [OBSERVATION_KEY]:
        return rest[OBSERVATION_KEY], lambda obs: obs[OBSERVATION_KEY]
    return spaces.Dict(list(rest.items())), lambda obs: {key: obs[key] for key in rest}


def map_space(space: Space[Any], change: Callable[[Space[Any]], Space[Any]]) -> Space[Any]:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, map_space(part, change)) for key, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple([map_space(part, change) for part in space.spaces])
    if space.shape is None:
        raise ConfigError(f"{space} has no fixed shape, so it cannot be transformed or batched")
    return change(space)


def map_leaves(space: Space[Any], change: Callable[..., Any], *values: Any) -> Any:
    """`change(leaf space, *leaf values)` for each leaf of some values of `space`."""
    if isinstance(space, spaces.Dict):
        return {
            key: map_leaves(part, change, *(value[key] for value in values))
            for key, part in space.spaces.items()
        }
    if isinstance(space, spaces.Tuple):
        return tuple(
            map_leaves(part, change, *parts)
            for part, *parts in zip(space.spaces, *values, strict=True)
        )
    return change(space, *values)


def _has_mask(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Dict) and MASK_KEY in space.spaces


def _with_mask(body: Space[Any], original: Any) -> Space[Any]:
    if not _has_mask(original):
        return body
    entries = body.spaces if isinstance(body, spaces.Dict) else {OBSERVATION_KEY: body}
    return spaces.Dict([*entries.items(), (MASK_KEY, original[MASK_KEY])])
