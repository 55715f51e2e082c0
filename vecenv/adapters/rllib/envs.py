"""The subclasses of RLlib's classes behind `vecenv.adapters.rllib`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.vector.vector_multi_agent_env import VectorMultiAgentEnv

from vecenv.adapters.common.runners import all_or_reset, closed_on_error
from vecenv.adapters.rllib.dicts import ByAgent, DictRunner, DictStep
from vecenv.errors import ActionError, ConfigError
from vecenv.factory import make
from vecenv.runner.runner import engine_of


class _OneEnv(MultiAgentEnv):
    """One env of a runner."""

    def __init__(self, dicts: DictRunner, env_id: int) -> None:
        self.runner = dicts.runner
        self.possible_agents = list(dicts.runner.agents)
        self.agents = list(self.possible_agents)
        self.observation_spaces, self.action_spaces = dicts.spaces_by_env[env_id]
        self._dicts = dicts
        self._env_id = env_id
        super().__init__()

    @all_or_reset
    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        (first,) = self._dicts.begin([self._env_id], seed, options)
        self.agents = first.present
        return first.obs, first.infos

    @all_or_reset
    def step(self, action_dict: ByAgent) -> tuple[ByAgent, ...]:
        (step,) = self._dicts.step([action_dict], [self._env_id])
        self.agents = step.present
        return step[:5]

    def render(self) -> Any:
        return self.runner.render(self._env_id)[0]


class GameEnv(_OneEnv):
    """One instance of any game, as an RLlib `MultiAgentEnv`.

    An agent has an observation when it acts next, and once more when its episode ends. After an
    episode's end, call `reset` to begin the next.

    Args:
        config: RLlib's `env_config`. It holds "game", any other arguments of `make`, and the
            `masks` and `state` of `wrap`.

    Raises:
        ConfigError: The config lacks "game", or has "num_envs" or "seed", which RLlib decides.
    """

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__(_start(config, 1), 0)

    def close(self) -> None:
        """Close the game and its runner. It is safe to repeat."""
        self.runner.close()


class VectorEnv(VectorMultiAgentEnv):
    """All the envs of a runner, as RLlib's `VectorMultiAgentEnv`."""

    def __init__(self, dicts: DictRunner) -> None:
        self.runner = dicts.runner
        self.num_envs = dicts.runner.num_envs
        self.envs = [_OneEnv(dicts, env) for env in range(self.num_envs)]
        self.metadata = {"autoreset_mode": "next_step"}
        self.single_observation_spaces = dicts.observation_spaces
        self.single_action_spaces = dicts.action_spaces
        self.single_observation_space = spaces.Dict(dicts.observation_spaces)
        self.single_action_space = spaces.Dict(dicts.action_spaces)
        self._dicts = dicts

    @all_or_reset
    def reset(
        self, *, seed: Any = None, options: Mapping[str, Any] | None = None
    ) -> tuple[list[ByAgent], list[ByAgent]]:
        steps = self._dicts.begin(range(self.num_envs), seed, options)
        obs, *_, infos = self._columns(steps)
        return obs, infos

    @all_or_reset
    def step(self, actions: Sequence[ByAgent]) -> tuple[list[ByAgent], ...]:
        if isinstance(actions, Mapping) or len(actions) != self.num_envs:
            raise ActionError(f"actions must be a list of {self.num_envs} dicts, one per env")
        ended = self._dicts.ended.copy()
        for env in np.flatnonzero(ended).tolist():
            if engine_of(self.runner).status(env).needs_reset:  # the caller never saw it end
                ended[env] = False
        resting, playing = np.flatnonzero(ended).tolist(), np.flatnonzero(~ended).tolist()
        steps: dict[int, DictStep] = {}
        if playing:
            played = self._dicts.step([actions[env] for env in playing], playing)
            steps.update(zip(playing, played, strict=True))
        if resting:
            steps.update(zip(resting, self._dicts.begin(resting), strict=True))
        return self._columns([steps[env] for env in range(self.num_envs)])

    def _columns(self, steps: Sequence[DictStep]) -> tuple[list[ByAgent], ...]:
        for env, step in zip(self.envs, steps, strict=True):
            env.agents = step.present
        return tuple(map(list, zip(*steps, strict=True)))[:5]

    def render(self) -> tuple[Any, ...]:
        return tuple(self.runner.render())

    def close_extras(self, **kwargs: Any) -> None:
        self.runner.close()


class EnvRunner(MultiAgentEnvRunner):
    """An RLlib env runner that steps all of its games in parallel, through one vecenv runner.

    Give it as `env_runner_cls`. It plays `num_envs_per_env_runner` instances, and reads
    `env_config` as `GameEnv` does.
    """

    env: Any

    def make_env(self) -> None:
        """Close any earlier games and start new ones from the config. RLlib calls this itself."""
        if self.env is not None:
            self.env.close()
        config = self.config
        context = EnvContext(
            config.env_config, self.worker_index or 0, num_workers=config.num_env_runners
        )
        self.env = VectorEnv(_start(context, config.num_envs_per_env_runner))
        self.num_envs = self.env.num_envs
        self._needs_initial_reset = True
        make_callback(
            "on_environment_created",
            callbacks_objects=self._callbacks,
            callbacks_functions=config.callbacks_on_environment_created,
            kwargs={
                "env_runner": self,
                "metrics_logger": self.metrics,
                "env": self.env,
                "env_context": context,
            },
        )


def _start(config: Mapping[str, Any], num_envs: int) -> DictRunner:
    settings = dict(config)
    if "game" not in settings or "num_envs" in settings:
        raise ConfigError(
            f"env_config needs 'game' and must not have 'num_envs', but has {list(config)}; "
            "pass something like {'game': 'mock:battle'}, and set num_envs_per_env_runner"
        )
    if "seed" in settings:
        raise ConfigError(
            "a seed in env_config would give all of RLlib's copies the same games; "
            "use config.debugging(seed=...), or reset(seed=...)"
        )
    masks, state = settings.pop("masks", False), settings.pop("state", False)
    runner = make(num_envs=num_envs, **settings)
    with closed_on_error(runner):
        return DictRunner(runner, masks, state)
