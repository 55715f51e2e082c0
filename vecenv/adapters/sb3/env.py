"""The class behind `vecenv.adapters.sb3`, apart because it needs SB3 to be defined at all."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv

from vecenv.adapters.common.agent_slots import Slots, from_zero
from vecenv.core.errors import ConfigError
from vecenv.runner import control
from vecenv.runner.runner import Runner

_MASKS = "action_masks"


class AgentVecEnv(VecEnv):
    """Sub-env `env * A + agent`. The sub-envs of one game end their episodes together.

    Attributes:
        runner: The runner behind it, for `stats`.
    """

    def __init__(self, envs: Runner) -> None:
        self.runner = envs
        self._slots = Slots(envs)
        action_space, self._first_action = from_zero(envs.spec.action_space)
        self._has_masks = isinstance(action_space, spaces.Discrete)
        super().__init__(self._slots.count, envs.spec.observation_space, action_space)

    def reset(self) -> Any:
        width = self._slots.width
        options = [given or None for given in self._options[::width]]
        games = range(self.runner.num_envs)
        batch, self.reset_infos = self._slots.reset(games, self._seeds[::width], options)
        self._reset_seeds()
        self._reset_options()
        return self._slots.flat(batch.obs)

    def step_async(self, actions: np.ndarray) -> None:
        chosen = self._slots.actions(actions)
        self.runner.step_async(
            chosen if self._first_action is None else chosen + self._first_action
        )

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        slots = self._slots
        batch = control.begin_next_episodes(self.runner, self.runner.step_wait())
        terminated, truncated = slots.flags(batch)
        infos = slots.infos(batch.infos)
        for info, timed_out in zip(infos, (truncated & ~terminated).tolist(), strict=True):
            info["TimeLimit.truncated"] = timed_out
        if batch.done.any():
            reset_infos = slots.infos(batch.reset_infos)
            for slot, obs in slots.final_obs(batch).items():
                infos[slot]["terminal_observation"] = obs
                self.reset_infos[slot] = reset_infos[slot]
        for episode in batch.episodes:
            for slot, earned in enumerate(episode.returns, episode.env * slots.width):
                infos[slot]["episode"] = {"r": earned, "l": episode.length}
        return slots.flat(batch.obs), batch.rewards.flatten(), terminated | truncated, infos

    def action_masks(self) -> np.ndarray:
        """(num_envs, n) bool, for the current observations."""
        if not self._has_masks:
            raise ConfigError(f"only Discrete actions have masks, not {self.action_space}")
        return self._slots.flat(self.runner.observe().avail_actions)

    def has_attr(self, attr_name: str) -> bool:
        return self._has_masks if attr_name == _MASKS else super().has_attr(attr_name)

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        chosen = self._chosen(indices)
        if attr_name == "render_mode":
            return ["rgb_array"] * len(chosen)
        if attr_name == _MASKS and self._has_masks:  # for callers that probe with get_attr
            return [self.action_masks] * len(chosen)
        return self._slots.get_attr(attr_name, chosen)

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        self.runner.set_attr(attr_name, value, self._slots.games(self._chosen(indices)))

    def env_method(
        self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any
    ) -> list[Any]:
        """Call a method once in each game, and give its result for each sub-env asked for."""
        chosen = self._chosen(indices)
        if method_name == _MASKS:
            return list(self.action_masks()[chosen])
        games = self._slots.games(chosen)
        results = self.runner.call(method_name, *method_args, env_ids=games, **method_kwargs)
        return self._slots.spread(results, chosen)

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        # The infos carry Monitor's records. Saying so makes evaluate_policy count only those,
        # which leaves out the episodes that a fault cut short.
        return [wrapper_class is Monitor] * len(self._chosen(indices))

    def get_images(self) -> list[Any]:
        """A picture per game."""
        return self.runner.render()

    def close(self) -> None:
        self.runner.close()

    def _chosen(self, indices: Any) -> list[int]:
        return np.atleast_1d(np.arange(self.num_envs)[self._get_indices(indices),]).tolist()
