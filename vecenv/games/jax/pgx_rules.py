"""A Pgx game as a turn-based one: a step is a move, and only the mover is shown."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pgx
from gymnasium import spaces

from vecenv.core.errors import ConfigError
from vecenv.core.game import GameSpec
from vecenv.games.jax.rules import Result, Rules, View, box_like

# Pgx stops these games after so many moves, and calls that a termination. It stops Go too, but
# then scores the board.
_LIMITS = {
    "animal_shogi": 256,
    "chess": 512,
    "gardner_chess": 256,
    "minatar-freeway": 2501,
    "shogi": 512,
}


def rules_for(game_id: str) -> Rules:
    return _Turns(game_id)


class _Turns(Rules):
    def __init__(self, game_id: Any) -> None:
        self.env = pgx.make(game_id)
        self._players = self.env.num_players
        first = jax.eval_shape(lambda: self.env.init(jax.random.key(0)))
        self._seen = first.observation
        self.spec = GameSpec(
            [f"player_{player}" for player in range(self._players)],
            box_like(first.observation),
            spaces.Discrete(len(first.legal_action_mask)),
            max_episode_steps=_LIMITS.get(game_id),
            family="duel" if self._players == 2 else None,
            name=f"pgx:{game_id}",
            truncates_itself=True,
        )

    def begin(self, key: Any) -> tuple[Any, View]:
        world = self.env.init(key)
        return _unseen(world), self._view(world, False)

    def advance(self, key: Any, world: Any, actions: Sequence[Any]) -> tuple[Any, View, Result]:
        world = world.replace(observation=jnp.zeros_like(self._seen))
        world = self.env.step(world, jnp.stack(actions)[world.current_player], key)
        over, cut = world.terminated | world.truncated, world.truncated
        if (limit := self.spec.max_episode_steps) is not None:
            won = world.rewards.any() & (self._players > 1)
            cut |= over & (world._step_count >= limit) & ~won
        return _unseen(world), self._view(world, over), Result(world.rewards, over & ~cut, cut, {})

    def _view(self, world: Any, over: Any) -> View:
        """At the end, everyone sees the last position from their own side."""
        players = jnp.arange(self._players)
        shown = (players == world.current_player) | over

        def seen_by(player: Any, is_shown: Any) -> Any:
            own = self.env.observe(world, player)
            return jnp.where(is_shown, own, jnp.zeros_like(own))

        with warnings.catch_warnings():  # Pgx has no other way to ask for another player's view
            warnings.filterwarnings("ignore", ".*player_id", DeprecationWarning)
            obs = jax.vmap(seen_by)(players, shown)
        return View(obs, jnp.tile(world.legal_action_mask, (self._players, 1)), acting=shown)

    def draw(self, world: Any) -> np.ndarray:
        raise ConfigError(f"{self.spec.name} has no pictures: Pgx draws SVG, not pixels")


def _unseen(world: Any) -> Any:
    """No step reads the observation, which is the largest part of a world to carry along."""
    return world.replace(observation=None)
