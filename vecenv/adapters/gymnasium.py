"""A runner as a Gymnasium `VectorEnv`, with a sub-env for each agent of each game."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector.utils import batch_space

from vecenv.adapters.common.agent_slots import Slots, check_runner
from vecenv.core.arguments import mapping
from vecenv.core.errors import ConfigError
from vecenv.core.spec import Autoreset
from vecenv.runner.runner import Runner

__all__ = ["wrap"]


def wrap(envs: Runner) -> AgentVectorEnv:
    """Present `envs` in its own auto-reset mode. Closing the result closes `envs`."""
    check_runner(envs, "A Gymnasium VectorEnv", resets_itself=True)
    return AgentVectorEnv(envs)


class AgentVectorEnv(gymnasium.vector.VectorEnv):
    """Sub-env `env * A + agent`. The sub-envs of one game end their episodes together.

    Attributes:
        runner: The runner behind it, for `stats`, and for the state through `observe()`.
    """

    def __init__(self, envs: Runner) -> None:
        self.runner = envs
        self._slots = Slots(envs)
        self.num_envs = self._slots.count
        self.single_observation_space = envs.spec.observation_space
        self.single_action_space = envs.spec.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.render_mode = "rgb_array"
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 30}
        if modes := getattr(gymnasium.vector, "AutoresetMode", None):  # from Gymnasium 1.1
            self.metadata["autoreset_mode"] = modes[envs.autoreset.name]

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """An int seeds game i with `seed + i`; a list has an entry per game or per sub-env.

        `options["reset_mask"]` chooses sub-envs, and must take whole games.
        """
        count = self.runner.num_envs
        games: Sequence[int] = range(count)
        if options is not None and "reset_mask" in mapping("options", options):
            games = self._masked_games(options["reset_mask"])
            options = {key: value for key, value in options.items() if key != "reset_mask"} or None
        batch, infos = self._slots.reset(games, self._seeds(seed), [options] * count)
        return self._slots.flat(batch.obs), self._columns(infos)

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        slots = self._slots
        batch = self.runner.step(slots.actions(actions))
        if self.runner.autoreset is Autoreset.SAME_STEP and batch.done.any():
            rows = list(zip(batch.done, batch.infos, batch.reset_infos, strict=True))
            infos = self._columns(slots.infos(new if done else old for done, old, new in rows))
            final_infos = self._columns(slots.infos(old if done else {} for done, old, _ in rows))
            infos.update(self._objects("final_obs", slots.final_obs(batch)))
            infos.update(final_info=final_infos, _final_info=infos["_final_obs"].copy())
        else:
            infos = self._columns(slots.infos(batch.infos)) if any(batch.infos) else {}
        rewards = batch.rewards.astype(np.float64).ravel()
        return slots.flat(batch.obs), rewards, *slots.flags(batch), infos

    def action_masks(self) -> np.ndarray | None:
        """(num_envs, n) bool for the current observations; `None` unless actions are `Discrete`."""
        return self._slots.flat(self.runner.observe().avail_actions)

    def render(self) -> tuple[Any, ...]:
        return self._per_slot(self.runner.render())

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method once in each game, and give its result for each of the game's sub-envs."""
        return self._per_slot(self.runner.call(name, *args, **kwargs))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return tuple(self._slots.get_attr(name, range(self.num_envs)))

    def set_attr(self, name: str, values: Any) -> None:
        """A list or tuple has a value per game or per sub-env; anything else goes to all."""
        if not isinstance(values, (list, tuple)):
            self.runner.set_attr(name, values)
            return
        for game, value in enumerate(self._per_game("values", values)):
            self.runner.set_attr(name, value, game)

    def close_extras(self, **kwargs: Any) -> None:
        self.runner.close()

    def _per_slot(self, results: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(self._slots.spread(results, range(self.num_envs)))

    def _per_game(self, name: str, values: Sequence[Any]) -> Sequence[Any]:
        if len(values) == self.num_envs:
            return values[:: self._slots.width]
        if len(values) != self.runner.num_envs:
            raise ConfigError(
                f"got {len(values)} {name}; give one for each of the {self.runner.num_envs} games "
                f"or {self.num_envs} sub-envs"
            )
        return values

    def _seeds(self, seed: Any) -> Sequence[int | None]:
        if seed is None:
            return [None] * self.runner.num_envs
        if isinstance(seed, numbers.Integral):
            return [int(seed) + game for game in range(self.runner.num_envs)]
        if not isinstance(seed, (list, tuple, np.ndarray)):
            raise ConfigError(f"seed must be an int or a list, not {seed!r}")
        return self._per_game("seeds", list(seed))

    def _masked_games(self, given: Any) -> list[int]:
        mask = np.asarray(given)
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise ConfigError(
                f"reset_mask must hold a bool for each of the {self.num_envs} sub-envs, "
                f"not {mask.dtype} of shape {mask.shape}"
            )
        by_game = mask.reshape(-1, self._slots.width)
        if split := np.flatnonzero(by_game.any(axis=1) != by_game.all(axis=1)).tolist():
            raise ConfigError(
                f"reset_mask takes only some agents of env {split[0]}; a game resets as a whole, "
                f"so mark all {self._slots.width} of its sub-envs"
            )
        return np.flatnonzero(by_game[:, 0]).tolist()

    def _columns(self, infos: Sequence[Mapping[Any, Any]]) -> dict[str, Any]:
        """Gymnasium's layout: an array per key, and a mask of who has it under `_key`."""
        columns: dict[str, Any] = {}
        for key in dict.fromkeys(key for info in infos for key in info):
            values = {slot: info[key] for slot, info in enumerate(infos) if key in info}
            try:
                for slot, value in values.items():
                    self._add_info(columns, {key: value}, slot)
            except (TypeError, ValueError):  # padded agents may report arrays of unlike shapes
                columns.update(self._objects(key, values))
        return columns

    def _objects(self, key: str, values: Mapping[int, Any]) -> dict[str, np.ndarray]:
        column, present = np.full(self.num_envs, None, object), np.zeros(self.num_envs, bool)
        for slot, value in values.items():
            column[slot], present[slot] = value, True
        return {key: column, f"_{key}": present}
