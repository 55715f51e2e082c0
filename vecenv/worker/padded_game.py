"""Shows a game in the roster and the spaces of a `JoinedSpec`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.spec.conversion import (
    SpaceMismatch,
    convert,
    describe_value,
    is_one_number,
    not_one_per_agent,
)
from vecenv.spec.game import Game, GameSpec, GameWrapper, Timestep
from vecenv.spec.groups import carries_mask
from vecenv.spec.padding import corner
from vecenv.spec.spaces import Leaf, format_path, leaves, nester, pick


def _is_alike(own: Leaf, padded: Leaf) -> bool:
    return (own.shape, own.dtype) == (padded.shape, padded.dtype)


class _Resizer:
    """Between the values of a game's own space and those of the space that covers it."""

    def __init__(self, own: Space[Any], padded: Space[Any], what: str) -> None:
        by_path = {leaf.path: leaf for leaf in leaves(own)}
        self._pairs = [(by_path[leaf.path], leaf) for leaf in leaves(padded)]
        self._is_needed = not all(_is_alike(*pair) for pair in self._pairs)
        self._nest, self._what = nester(padded), what

    def pad(self, value: Any) -> Any:
        if value is None or not self._is_needed:
            return value
        parts = []
        for own, padded in self._pairs:
            name = f"{self._what}{format_path(own.path)}"
            try:
                part = pick(value, own.path)
            except (LookupError, TypeError):
                raise SpaceMismatch(f"{name} is missing from {describe_value(value)}") from None
            if not _is_alike(own, padded):
                given, part = part, np.zeros(padded.shape, padded.dtype)
                part[corner(own.shape)] = convert(given, own.shape, own.dtype, name)
            parts.append(part)
        return self._nest(parts)

    def cut(self, value: Any) -> Any:
        if value is None or not self._is_needed:
            return value
        parts = [(own, pick(value, own.path)) for own, _ in self._pairs]
        return self._nest([x[corner(own.shape)].copy() if own.shape else x for own, x in parts])


class _Seat:
    """One of the game's agents, at `place` in the joined roster."""

    def __init__(self, own: GameSpec, agent: int, joined: GameSpec) -> None:
        self.name = name = own.agents[agent]
        self.place = place = joined.agents.index(name)
        obs, self._action = own.observation_spaces[agent], own.action_spaces[agent]
        self._padded_action: Any = joined.action_spaces[place]
        self.obs = _Resizer(
            obs, joined.observation_spaces[place], f"agent {name!r}: the observation"
        )
        self._actions = _Resizer(self._action, self._padded_action, "")
        self._mask_is_in_obs = carries_mask(obs, self._action)

    def mask(self, given: Any) -> Any:
        is_left_to_obs = given is None and self._mask_is_in_obs
        if is_left_to_obs or not isinstance(self._action, spaces.Discrete):
            return given
        count, mask = int(self._action.n), np.zeros(self._padded_action.n, bool)
        what = f"agent {self.name!r}: the action mask"
        mask[:count] = True if given is None else convert(given, (count,), mask.dtype, what)
        return mask

    def action(self, actions: Sequence[Any]) -> Any:
        return self._actions.cut(actions[self.place])


class PaddedGame(GameWrapper):
    """`spec` stays the game's own, with its time limit. An agent that it lacks is never there."""

    def __init__(self, game: Game, joined: GameSpec) -> None:
        super().__init__(game)
        own = game.spec
        self._seats = [_Seat(own, agent, joined) for agent in range(len(own.agents))]
        self._size = len(joined.agents)
        self._state = None
        if own.state_space is not None and joined.state_space is not None:
            self._state = _Resizer(own.state_space, joined.state_space, "the state")

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        return self._padded(self.game.reset(seed, options))

    def step(self, actions: Sequence[Any]) -> Timestep:
        return self._padded(self.game.step([seat.action(actions) for seat in self._seats]))

    def _padded(self, timestep: Timestep) -> Any:
        """Return the padded timestep, or a `SpaceMismatch` for the packer to raise.

        Raised here, it would count as the game's exception, and `on_error` might restart the game.
        """
        if not isinstance(timestep, Timestep):
            return timestep  # to be refused as any game's is
        try:
            return self._in_joined_spaces(timestep)
        except SpaceMismatch as mismatch:
            return mismatch

    def _in_joined_spaces(self, timestep: Timestep) -> Timestep:
        masks = timestep.avail_actions
        obs = self._by_seat(timestep.obs, "observations")
        seated = self._by_seat([None] * len(obs) if masks is None else masks, "action masks")
        return timestep._replace(
            obs=self._spread([seat.obs.pad(value) for seat, value in obs], None),
            avail_actions=self._spread([seat.mask(value) for seat, value in seated], None),
            state=None if self._state is None else self._state.pad(timestep.state),
            rewards=self._numbers(timestep.rewards, "rewards", may_be_shared=True),
            terminated=self._numbers(timestep.terminated, "terminated", may_be_shared=True),
            truncated=self._numbers(timestep.truncated, "truncated", may_be_shared=True),
            alive=self._numbers(timestep.alive, "alive"),
            acting=self._numbers(timestep.acting, "acting"),
        )

    def _by_seat(self, values: Any, what: str) -> list[tuple[_Seat, Any]]:
        count = len(self._seats)
        sized = hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0
        if isinstance(values, dict) or not sized or len(values) != count:
            raise not_one_per_agent(values, count, what)
        return list(zip(self._seats, values, strict=True))

    def _numbers(self, values: Any, what: str, may_be_shared: bool = False) -> Any:
        if values is None or (may_be_shared and is_one_number(values)):
            return values
        return self._spread([value for _, value in self._by_seat(values, what)], False)

    def _spread(self, values: Sequence[Any], absent: Any) -> list[Any]:
        spread = [absent] * self._size
        for seat, value in zip(self._seats, values, strict=True):
            spread[seat.place] = value
        return spread
