"""JaxMARL's games. Its `step` resets and drops the last observation, so these use `step_env`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces
from jaxmarl import environments

from vecenv.errors import ConfigError
from vecenv.games.common.drawing import Sketch
from vecenv.games.jax.jaxmarl_options import build_env
from vecenv.games.jax.rules import Result, Rules, View, box_like
from vecenv.spec.game import GameSpec

_PICTURE_SIDE = 400
_GROUND, _ALLY, _ENEMY = (250, 250, 250), (50, 110, 220), (215, 60, 50)


def rules_for(name: str, class_name: str, options: Mapping[str, Any]) -> Rules:
    env = build_env(name, class_name, options)
    if isinstance(env, environments.SMAX | environments.HeuristicEnemySMAX):
        return _Smax(name, env)
    if isinstance(env, environments.SimpleMPE):
        return _Particles(name, env)
    if isinstance(env, environments.Hanabi):
        return _Hanabi(name, env)
    return _Timed(name, env, env.max_steps)


class _Timed(Rules):
    """A game that only its time limit ends, as Overcooked. `declared` goes into the spec."""

    def __init__(self, name: str, env: Any, limit: int | None, **declared: Any) -> None:
        self.env = env
        first = jax.eval_shape(lambda: self.begin(jax.random.key(0))[1])
        self.spec = GameSpec(
            env.agents,
            [box_like(obs) for obs in first.obs],
            [_action_space(env.action_space(agent)) for agent in env.agents],
            None if first.state is None else box_like(first.state),
            limit,
            name=name,
            truncates_itself=True,
            **declared,
        )

    def begin(self, key: Any) -> tuple[Any, View]:
        obs, world = self.env.reset(key)
        return world, self._view(world, obs)

    def advance(self, key: Any, world: Any, actions: Sequence[Any]) -> tuple[Any, View, Result]:
        by_agent = dict(zip(self.env.agents, actions, strict=True))
        obs, world, rewards, dones, info = self.env.step_env(key, world, by_agent)
        earned = jnp.stack([jnp.reshape(reward, ()) for reward in self._listed(rewards)])
        decided, figures = self._judge(world)
        over = dones["__all__"]
        result = Result(earned, over & decided, over & jnp.logical_not(decided), info | figures)
        return world, self._view(world, obs), result

    def _listed(self, by_agent: Mapping[str, Any]) -> list[Any]:
        return [by_agent[agent] for agent in self.env.agents]

    def _view(self, world: Any, obs: Mapping[str, Any]) -> View:
        return View(self._listed(obs))

    def _judge(self, world: Any) -> tuple[Any, dict[str, Any]]:
        """Whether an end here is the game's own rather than the clock's, and figures to add."""
        return False, {}

    def draw(self, world: Any) -> np.ndarray:
        raise ConfigError(
            f"{self.spec.name} has no pictures; of JaxMARL's games, only SMAX and MPE are drawn"
        )


class _Particles(_Timed):
    def __init__(self, name: str, env: Any) -> None:
        super().__init__(name, env, env.max_steps + 1)  # it looks at the clock before it counts

    def draw(self, world: Any) -> np.ndarray:
        half, radii = _PICTURE_SIDE / 2, np.asarray(self.env.rad)
        scale = half / (max(1.0, np.abs(world.p_pos).max()) + 0.2)
        sketch = Sketch(_PICTURE_SIDE, _PICTURE_SIDE, _GROUND)
        for body in np.argsort(-radii):
            x, y = scale * world.p_pos[body]
            colour = self.env.colour[body][:3]
            sketch.disc((half + x, half - y), scale * radii[body], colour)
        return sketch.pixels


class _Smax(_Timed):
    """The agents are the first units: the allies, and with no scripted enemy the enemies too."""

    def __init__(self, name: str, env: Any) -> None:
        self._discrete = env.action_type == "discrete"
        super().__init__(
            name,
            env,
            env.max_steps + 1,  # it looks at the clock before it counts
            family="smac",
            idle_action=env.num_movement_actions - 1 if self._discrete else None,
            keeps_survivors=True,
        )

    def _units(self, world: Any) -> Any:
        return world if isinstance(self.env, environments.SMAX) else world.state

    def _view(self, world: Any, obs: Mapping[str, Any]) -> View:
        masks = self._listed(self.env.get_avail_actions(world)) if self._discrete else None
        alive = self._units(world).unit_alive[: len(self.env.agents)]
        return View(self._listed(obs), masks, obs["world_state"], alive)

    def _judge(self, world: Any) -> tuple[Any, dict[str, Any]]:
        allies, enemies = jnp.split(~self._units(world).unit_alive, [self.env.num_allies])
        return allies.all() | enemies.all(), {
            "battle_won": enemies.all() & ~allies.all(),
            "dead_allies": allies.sum(),
            "dead_enemies": enemies.sum(),
        }

    def draw(self, world: Any) -> np.ndarray:
        """From above. A unit's ring fills with its health."""
        env, units = self.env, self._units(world)
        scale = _PICTURE_SIDE / max(env.map_width, env.map_height)
        radii = scale * np.asarray(env.unit_type_radiuses)[units.unit_types]
        health = units.unit_health / np.asarray(env.unit_type_health)[units.unit_types]
        sketch = Sketch(round(scale * env.map_width), round(scale * env.map_height), _GROUND)
        for unit in np.flatnonzero(units.unit_alive):
            x, y = units.unit_positions[unit]
            colour = _ALLY if unit < env.num_allies else _ENEMY
            hole = (radii[unit] - 1) * (1 - health[unit])
            sketch.disc((scale * x, scale * (env.map_height - y)), radii[unit], colour, hole=hole)
        return sketch.pixels


class _Hanabi(_Timed):
    """Turn-based. Its last action is for waiting, and is legal only for those who wait."""

    def __init__(self, name: str, env: Any) -> None:
        super().__init__(name, env, None, idle_action=int(env.num_moves) - 1)

    def _view(self, world: Any, obs: Mapping[str, Any]) -> View:
        masks = self._listed(self.env.get_legal_moves(world))
        return View(self._listed(obs), masks, acting=jnp.stack(masks)[:, -1] == 0)

    def _judge(self, world: Any) -> tuple[Any, dict[str, Any]]:
        return True, {}


def _action_space(space: Any) -> Space[Any]:
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    return spaces.Box(float(space.low), float(space.high), space.shape)
