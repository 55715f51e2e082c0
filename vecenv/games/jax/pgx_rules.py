"""A Pgx game as a turn-based one: a step is a move, and only the mover is shown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pgx
from gymnasium import spaces

from vecenv.errors import ConfigError, pip_install
from vecenv.games.common.introspection import takes
from vecenv.games.jax.rules import Result, Rules, View, box_like
from vecenv.spec.game import GameSpec
from vecenv.supervisor.env_context import time_limit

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
        if not takes(getattr(self.env, "_observe", None), "player_id"):
            raise ConfigError(
                f"Pgx {pgx.__version__} cannot show a position to a player who is not to move; "
                f"run: {pip_install('pgx==2.6.0')}"
            )
        self._players = self.env.num_players
        limit = time_limit()
        self._cut_at = None if limit is None else min(limit, np.iinfo(np.int32).max)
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
        """At an end, the game's or the runner's, everyone sees the position from their own side."""
        players = jnp.arange(self._players)
        acting = (players == world.current_player) | over
        shown = acting if self._cut_at is None else acting | (world._step_count >= self._cut_at)

        def seen_by(player: Any, is_shown: Any) -> Any:
            # The public `observe` is to lose its parameter for the player.
            own = self.env._observe(world, player)
            if self.env.id == "backgammon":  # Pgx gives both the mover's board
                own = jnp.where(player == world.current_player, own, _turned_round(own))
            return jnp.where(is_shown, own, jnp.zeros_like(own))

        obs = jax.vmap(seen_by)(players, shown)
        return View(obs, jnp.tile(world.legal_action_mask, (self._players, 1)), acting=acting)

    def draw(self, world: Any) -> np.ndarray:
        raise ConfigError(f"{self.spec.name} has no pictures: Pgx draws SVG, not pixels")


def _turned_round(seen: Any) -> Any:
    """Backgammon's 24 points, 2 bars and 2 trays from the other side. One's own count above 0."""
    points, bars, trays, dice = jnp.split(seen, [24, 26, 28])
    return jnp.concatenate([-points[::-1], -bars[::-1], -trays[::-1], dice])


def _unseen(world: Any) -> Any:
    """No step reads the observation, which is the largest part of a world to carry along."""
    return world.replace(observation=None)
