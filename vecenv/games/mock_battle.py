"""`mock:battle`: marines against marines, behind SMAC's interface.

The units are plain Python numbers, because at these sizes a numpy call costs more than its loop.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from math import hypot
from typing import Any

import numpy as np

from vecenv.errors import ActionError, ConfigError, NotSteppingError
from vecenv.games.common.drawing import Sketch
from vecenv.games.common.naming import suggest

__all__ = ["Battle", "scripted_policy"]

_MAPS = {"3m": (3, 60), "8m": (8, 120)}  # units a side, episode limit
_SIDE = 32.0
_SIGHT, _RANGE = 9.0, 6.0
_HEALTH, _DAMAGE = 45, 6
_ENEMY_ACCURACY = 0.8
_STRIDE = 1.0
_NO_OP, _STOP, _NORTH, _SOUTH, _EAST, _WEST, _ATTACK = range(7)
_MOVES = {_NORTH: (0, _STRIDE), _SOUTH: (0, -_STRIDE), _EAST: (_STRIDE, 0), _WEST: (-_STRIDE, 0)}
_REWARD_KILL, _REWARD_WIN, _BEST_RETURN = 10, 200, 20


class _Unit:
    __slots__ = ("health", "target", "x", "y")

    def __init__(self, x: float, y: float) -> None:
        self.x, self.y = x, y
        self.health = _HEALTH
        self.target: _Unit | None = None  # whom it shot at on the last step


class Battle:
    """The mock `mock:battle`, in which each agent is a marine who fights a scripted team.

    The enemy has as many marines, who advance and shoot at the nearest agent. Observations, state,
    actions, rewards and infos are laid out as in SMAC's map of the same name. The methods are
    SMAC's too, except that `reset` also takes a seed. Arrays and lists that they return are yours.

    Args:
        map_name: "3m" has 3 marines a side and at most 60 steps; "8m" has 8 and at most 120.
        seed: Seeds the starting places and the enemy's aim.

    Raises:
        ConfigError: There is no such map.
    """

    def __init__(self, map_name: str = "3m", *, seed: int | None = None) -> None:
        if map_name not in _MAPS:
            raise ConfigError(
                f"mock:battle has no map {map_name!r}. {suggest(str(map_name), _MAPS)}"
            )
        self.map_name = map_name
        self.n_agents, self.episode_limit = _MAPS[map_name]
        self.n_enemies = self.n_agents
        self.n_actions = _ATTACK + self.n_enemies
        self.battles_game = self.battles_won = self.timeouts = 0
        self.max_reward = self.n_enemies * (_HEALTH + _REWARD_KILL) + _REWARD_WIN
        self._seed = seed
        self._random = _generator(seed)
        self._allies: list[_Unit] = []
        self._enemies: list[_Unit] = []
        self._last_actions: list[int] = []
        self._obs: list[float] = []
        self._masks: list[list[int]] = []
        self._steps = 0
        self._over = True

    def reset(self, *, seed: int | None = None) -> tuple[list[np.ndarray], np.ndarray]:
        """Begin a battle, seeded anew if `seed` is given. Return the observations and state."""
        if seed is not None:
            self._seed, self._random = seed, _generator(seed)
        self._allies, self._enemies = self._deploy(9.0), self._deploy(23.0)
        self._last_actions = []
        self._steps = 0
        self._over = False
        self._look()
        return self.get_obs(), self.get_state()

    def step(self, actions: Sequence[int]) -> tuple[float, bool, dict[str, Any]]:
        """Play one step, with an action for each agent.

        Returns:
            The team's reward, whether the battle is over (also by its time limit), and an info with
            `battle_won`, `dead_allies` and `dead_enemies`.

        Raises:
            ActionError: The number of actions is wrong, or one is not allowed.
            NotSteppingError: No battle is under way. Call `reset` first, and after each battle.
        """
        self._last_actions = self._checked(actions)
        self._command_enemies()
        for unit, action in zip(self._allies, self._last_actions, strict=True):
            unit.target = self._enemies[action - _ATTACK] if action >= _ATTACK else None
            if action in _MOVES:
                unit.x += _MOVES[action][0]
                unit.y += _MOVES[action][1]
        reward = self._exchange_fire()
        self._steps += 1
        self._look()

        dead_allies = [unit.health for unit in self._allies].count(0)
        dead_enemies = [unit.health for unit in self._enemies].count(0)
        decided = dead_allies == self.n_agents or dead_enemies == self.n_enemies
        won = decided and dead_allies < self.n_agents
        self._over = decided or self._steps >= self.episode_limit
        if self._over:
            self.battles_game += 1
            self.battles_won += won
            self.timeouts += not decided
        info = {"battle_won": won, "dead_allies": dead_allies, "dead_enemies": dead_enemies}
        return (reward + won * _REWARD_WIN) * _BEST_RETURN / self.max_reward, self._over, info

    def get_obs(self) -> list[np.ndarray]:
        """Return a float32 vector for each agent, which is all zeros if the agent is dead.

        It begins with four flags for the possible moves. Then each enemy and each other ally has
        five numbers: whether the enemy is in range or the ally is visible, its distance, dx, dy and
        health. The agent's own health comes last.
        """
        return list(np.array(self._obs, np.float32).reshape(self.n_agents, -1))

    def get_state(self) -> np.ndarray:
        """Return the global state as a float32 vector.

        It has each ally's health, whether it has just fired, x and y; then each enemy's health, x
        and y; and then each agent's last action, one-hot.
        """
        values: list[float] = []
        for unit in self._allies:
            x, y = unit.x / _SIDE - 0.5, unit.y / _SIDE - 0.5
            fired = unit.target is not None
            values += (unit.health / _HEALTH, fired, x, y) if unit.health else (0.0,) * 4
        for unit in self._enemies:
            x, y = unit.x / _SIDE - 0.5, unit.y / _SIDE - 0.5
            values += (unit.health / _HEALTH, x, y) if unit.health else (0.0,) * 3
        state = np.zeros(self.get_state_size(), np.float32)
        state[: len(values)] = values
        for agent, action in enumerate(self._last_actions):
            state[len(values) + agent * self.n_actions + action] = 1.0
        return state

    def get_avail_actions(self) -> list[list[int]]:
        """Return each agent's mask, as a list with 1 for an allowed action and 0 for another."""
        return [mask.copy() for mask in self._masks]

    def get_obs_agent(self, agent_id: int) -> np.ndarray:
        """Return one agent's entry of `get_obs`."""
        return self.get_obs()[agent_id]

    def get_avail_agent_actions(self, agent_id: int) -> list[int]:
        """Return one agent's entry of `get_avail_actions`."""
        return self._masks[agent_id].copy()

    def get_obs_size(self) -> int:
        """Return the length of one agent's observation."""
        return 4 + 5 * self.n_enemies + 5 * (self.n_agents - 1) + 1

    def get_state_size(self) -> int:
        """Return the length of the state."""
        return (4 + self.n_actions) * self.n_agents + 3 * self.n_enemies

    def get_total_actions(self) -> int:
        """Return the number of actions: no-op, stop, four moves, and an attack on each enemy."""
        return self.n_actions

    def get_env_info(self) -> dict[str, int]:
        """Return `state_shape`, `obs_shape`, `n_actions`, `n_agents` and `episode_limit`.

        They are ints in a dict, as in SMAC.
        """
        return {
            "state_shape": self.get_state_size(),
            "obs_shape": self.get_obs_size(),
            "n_actions": self.n_actions,
            "n_agents": self.n_agents,
            "episode_limit": self.episode_limit,
        }

    def get_stats(self) -> dict[str, float]:
        """Return this instance's totals under SMAC's keys, such as `battles_won` and `win_rate`."""
        return {
            "battles_won": self.battles_won,
            "battles_game": self.battles_game,
            "battles_draw": self.timeouts,
            "win_rate": self.battles_won / max(1, self.battles_game),
            "timeouts": self.timeouts,
            "restarts": 0,
        }

    def seed(self) -> int | None:
        """Return the seed that was last given, or `None`. As in SMAC, this sets nothing."""
        return self._seed

    def render(self, mode: str = "rgb_array") -> np.ndarray:
        """Return a (256, 256, 3) uint8 picture of the map from above, whatever the `mode`.

        Allies are blue, enemies are red, and shots are lines.
        """
        scale = 8
        sketch = Sketch(int(_SIDE) * scale, int(_SIDE) * scale, (38, 36, 44))

        def at(unit: _Unit) -> tuple[float, float]:
            return unit.x * scale, (_SIDE - unit.y) * scale

        teams = (self._allies, (80, 150, 255)), (self._enemies, (240, 90, 70))
        for team, colour in teams:
            for unit in team:
                if unit.target is not None:
                    sketch.line(at(unit), at(unit.target), colour)
                if not unit.health:
                    sketch.disc(at(unit), 4, (105, 105, 110), hole=2.5)
        for team, colour in teams:
            for unit in team:
                if unit.health:
                    x, y = at(unit)
                    sketch.disc((x, y), 4.5, colour)
                    sketch.box((x - 6, y - 8), 12, 2, (80, 80, 80))
                    sketch.box((x - 6, y - 8), 12 * unit.health / _HEALTH, 2, (110, 230, 110))
        return sketch.pixels

    def close(self) -> None:
        """End the battle that is under way. There is nothing to release."""
        self._over = True

    def _deploy(self, x: float) -> list[_Unit]:
        jitter = self._random.uniform
        first_y = _SIDE / 2 - (self.n_agents - 1) * 0.75 + jitter(-2, 2)
        return [
            _Unit(x + jitter(-1, 1), first_y + 1.5 * i + jitter(-0.2, 0.2))
            for i in range(self.n_agents)
        ]

    def _checked(self, actions: Sequence[int]) -> list[int]:
        if self._over:
            raise NotSteppingError("no battle is under way; call reset() first")
        chosen = [int(action) for action in actions]
        if len(chosen) != self.n_agents:
            raise ActionError(f"{len(chosen)} actions were given for {self.n_agents} agents")
        for agent, action in enumerate(chosen):
            if not (0 <= action < self.n_actions and self._masks[agent][action]):
                raise ActionError(
                    f"agent {agent} cannot take action {action}; see get_avail_actions()"
                )
        return chosen

    def _command_enemies(self) -> None:
        for unit in self._enemies:
            unit.target = None
            if not unit.health:
                continue
            nearest, least = unit, 2 * _SIDE
            for ally in self._allies:
                if ally.health and (distance := hypot(ally.x - unit.x, ally.y - unit.y)) < least:
                    nearest, least = ally, distance
            if least <= _RANGE - _STRIDE:
                unit.target = nearest
            else:
                share = 0.8 * _STRIDE / least
                unit.x += (nearest.x - unit.x) * share
                unit.y += (nearest.y - unit.y) * share

    def _exchange_fire(self) -> int:
        """Both sides shoot at once. Returns the damage dealt plus the bonus for kills."""
        reward = 0
        for unit in self._allies:
            if (target := unit.target) is not None and target.health:
                damage = min(_DAMAGE, target.health)
                target.health -= damage
                reward += damage if target.health else damage + _REWARD_KILL
        for unit in self._enemies:
            if (target := unit.target) is not None and self._random.random() < _ENEMY_ACCURACY:
                target.health = max(0, target.health - _DAMAGE)
        return reward

    def _look(self) -> None:
        obs: list[float] = []
        self._masks = []
        unseen = (0.0,) * 5
        for unit in self._allies:
            if not unit.health:
                obs += (0.0,) * self.get_obs_size()
                self._masks.append([1] + [0] * (self.n_actions - 1))
                continue
            x, y = unit.x, unit.y
            far = _SIDE - _STRIDE
            moves = [int(y <= far), int(y >= _STRIDE), int(x <= far), int(x >= _STRIDE)]
            obs += moves
            mask = [0, 1, *moves]
            for team in (self._enemies, self._allies):
                hostile = team is self._enemies
                for other in team:
                    if other is unit:
                        continue
                    dx, dy = (other.x - x) / _SIGHT, (other.y - y) / _SIGHT
                    distance = hypot(dx, dy)
                    seen = other.health > 0 and distance < 1
                    flag = 1
                    if hostile:
                        flag = 1 if seen and distance <= _RANGE / _SIGHT else 0
                        mask.append(flag)
                    obs += (flag, distance, dx, dy, other.health / _HEALTH) if seen else unseen
            obs.append(unit.health / _HEALTH)
            self._masks.append(mask)
        self._obs = obs


def _generator(seed: int | None) -> random.Random:
    return random.Random(None if seed is None else int(seed))


def scripted_policy(batch: Any) -> np.ndarray:
    """Return (E, A) actions for a batch of `mock:battle`, from its observations and masks.

    Each agent shoots at the weakest enemy in range, and waits if there is none.
    """
    masks = np.asarray(batch.avail_actions, bool)
    in_range = masks[..., _ATTACK:]
    health = np.asarray(batch.obs)[..., 8 : 4 + 5 * in_range.shape[-1] : 5]
    weakest = np.where(in_range, health, np.inf).argmin(-1)
    waiting = np.where(masks[..., _STOP], _STOP, _NO_OP)
    return np.where(in_range.any(-1), _ATTACK + weakest, waiting)
