"""PettingZoo's vector form as flat tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from skrl.envs.wrappers.torch import MultiAgentEnvWrapper

from vecenv.adapters.common.masks import NO_MASKS
from vecenv.adapters.common.runners import all_or_reset
from vecenv.adapters.pettingzoo.env import ByAgent, ParallelVectorEnv, Step
from vecenv.adapters.skrl import bootstrapping
from vecenv.adapters.skrl.flat import FlatActions, FlatView
from vecenv.errors import ActionError, ConfigError
from vecenv.runner.link import find_device
from vecenv.runner.runner import Runner


class _WithFlags(ParallelVectorEnv):
    def _masks(self, space: Space[Any], masks: Any) -> Any:
        """A flag for each logit, also for `MultiBinary`."""
        return masks


class RunnerWrapper(MultiAgentEnvWrapper):
    """`agents` is never empty, so the trainer leaves resetting to the runner even with one env.

    Attributes:
        runner: The runner behind it, for `stats`.
    """

    def __init__(self, envs: Runner, masks: bool, bootstrap: bool, device: Any) -> None:
        env = _WithFlags(envs)
        super().__init__(env)
        if device is not None:
            self._device = find_device(device)
        self._is_on_cpu = self._device.type == "cpu"
        self.runner, self._rows, self._bootstraps = envs, envs.num_envs, bootstrap
        self._shows_masks, self._views, self._actions = masks, {}, {}
        for agent in envs.agents:
            seen, action = env.single_observation_space(agent), env.single_action_space(agent)
            self._views[agent] = FlatView(seen, action if masks else None)
            self._actions[agent] = FlatActions(agent, action, envs.num_envs)
        if masks and not any(view.has_masks for view in self._views.values()):
            raise ConfigError(NO_MASKS)
        # MAPPO's critic needs a state, so a game without one gets all observations side by side.
        self._joins = (state := env.single_state_space) is None
        joined = spaces.Tuple(map(env.single_observation_space, envs.agents))
        self._state_view = FlatView(joined if state is None else state)
        self._obs: ByAgent = {}
        if bootstrap:
            bootstrapping.install()

    @property
    def observation_spaces(self) -> dict[Any, Space[Any]]:
        return {agent: view.space for agent, view in self._views.items()}

    @property
    def action_spaces(self) -> dict[Any, Space[Any]]:
        return {agent: reader.space for agent, reader in self._actions.items()}

    @property
    def state_spaces(self) -> dict[Any, Space[Any]]:
        return dict.fromkeys(self._views, self._state_view.space)

    @all_or_reset
    def reset(self) -> tuple[ByAgent, ByAgent]:
        self._obs, infos = self._env.reset()
        return self._tensors(self._flat_obs(self._obs, infos, "action_mask")), infos

    @all_or_reset
    def step(self, actions: Mapping[Any, Any]) -> Step:
        try:
            self._obs, rewards, terminated, truncated, infos = self._env.step(self._read(actions))
        except ActionError as error:
            if self._shows_masks or " is masked;" not in str(error):
                raise
            fact = str(error).partition(";")[0]
            raise ActionError(f"{fact}; pass masks=True to wrap(), and apply them") from None
        obs = self._flat_obs(self._obs, infos, "action_mask")
        ends = _stacked(terminated)
        cuts = _stacked(truncated) & ~ends  # or skrl would bootstrap past the end
        if self._bootstraps:
            outcome = self._outcome(obs, infos) if np.count_nonzero(cuts) else {}
            infos[bootstrapping.OUTCOME_KEY] = outcome
        columns = self._columns(_stacked(rewards)), self._columns(ends), self._columns(cuts)
        return self._tensors(obs), *columns, infos

    def state(self) -> ByAgent:
        """The same tensor for every agent."""
        return self._shared(self._flat_state(self._env.state(), self._obs))

    def render(self, *args: Any, **kwargs: Any) -> Any:
        """A trainer calls this on every step by default, so it needs the games' `render_mode`."""
        return self._env.render() if self._env.render_mode else None

    def close(self) -> None:
        self._env.close()

    def _read(self, actions: Mapping[Any, Any]) -> ByAgent:
        try:
            return {agent: reader.read(actions[agent]) for agent, reader in self._actions.items()}
        except (LookupError, TypeError, ValueError) as error:
            raise ActionError(
                f"actions cannot be read: {error!r}. Give a dict that has a tensor with a row for "
                f"each of the {self._rows} envs for {list(self._actions)}"
            ) from error

    def _outcome(self, obs: ByAgent, infos: ByAgent) -> dict[str, Any]:
        """What the actions led to: the last frame where an episode has ended, else the present."""
        common = next(iter(infos.values()))
        if not (done := common["done"][:, None]).any():  # those who left show their last frame now
            return {}
        final = {agent: info["final_obs"] for agent, info in infos.items()}
        last = self._flat_obs(final, infos, "final_action_mask")
        state = self._flat_state(self._env.state(), self._obs)
        last_state = self._flat_state(common["final_state"], final)
        return {
            "next_observations": self._tensors(
                {agent: np.where(done, last[agent], obs[agent]) for agent in obs}
            ),
            "next_states": self._shared(np.where(done, last_state, state)),
        }

    def _flat_obs(self, obs: ByAgent, infos: ByAgent, mask_key: str) -> ByAgent:
        return {
            agent: view.of(obs[agent], self._rows, infos[agent].get(mask_key))
            for agent, view in self._views.items()
        }

    def _flat_state(self, state: Any, obs: ByAgent) -> np.ndarray:
        return self._state_view.of(tuple(obs.values()) if self._joins else state, self._rows)

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        """The array is new, so it needs none of `to_tensor`'s checks, which slow a small step."""
        tensor = torch.from_numpy(array)
        return tensor if self._is_on_cpu else tensor.to(self._device)

    def _tensors(self, arrays: ByAgent) -> ByAgent:
        return {agent: self._tensor(array) for agent, array in arrays.items()}

    def _shared(self, array: np.ndarray) -> ByAgent:
        return dict.fromkeys(self._views, self._tensor(array))

    def _columns(self, stacked: np.ndarray) -> ByAgent:
        return dict(zip(self._views, self._tensor(stacked).unbind(), strict=True))


def _stacked(by_agent: ByAgent) -> np.ndarray:
    """(A, E, 1), which reaches a device in one transfer."""
    return np.array(list(by_agent.values()))[..., None]
