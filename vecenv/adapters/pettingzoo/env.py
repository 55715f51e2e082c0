"""Turns a runner's batches into dicts by agent."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.adapters.common.agent_infos import Info, has_infos, split_infos
from vecenv.adapters.common.by_agent import ActionStacker
from vecenv.adapters.common.info_columns import InfoColumns
from vecenv.adapters.common.runners import all_or_reset, own_groups, owned, step_async_in_same_step
from vecenv.adapters.common.slot_games import SlotGames
from vecenv.errors import ConfigError, NotSteppingError
from vecenv.runner.batch import Batch
from vecenv.runner.runner import Runner, engine_of
from vecenv.runner.states import SAME_STEP
from vecenv.spec.groups import GroupSpec
from vecenv.spec.gymnasium_versions import batch_spaces
from vecenv.spec.nested import at
from vecenv.spec.seeding import Seed

ByAgent = dict[Any, Any]
Step = tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]
_NOT_RESET: Any = object()


class ParallelVectorEnv:
    """Every array has a row for each env, and is the caller's.

    Attributes:
        agents, possible_agents: The whole roster, at all times.
        single_state_space: The space of one env's state, or `None` if there is no state.
        runner: The runner behind it, for `stats`.
    """

    def __init__(self, envs: Runner) -> None:
        self.runner, self._engine = envs, engine_of(envs)
        self._engine.check_begins_episodes()
        self.num_envs = envs.num_envs
        self.agents, self.possible_agents = list(envs.agents), list(envs.agents)
        self.num_agents = self.max_num_agents = len(envs.agents)
        self.single_state_space = envs.spec.state_space
        self._roster, self._groups = tuple(envs.agents), list(envs.spec.groups.values())
        self._stacker = ActionStacker(envs.spec, envs.num_envs)
        self._columns = InfoColumns(envs.num_envs, envs.agents)
        self._batched: dict[tuple[str, Any], Space[Any]] = {}
        self._state = _NOT_RESET
        self._engine.cancel()
        games = SlotGames(envs)
        self.render_mode = games.about([0])[0]["render_mode"]
        (self.metadata,) = games.metadata([0])

    @property
    def unwrapped(self) -> ParallelVectorEnv:
        return self

    @property
    def closed(self) -> bool:
        return self.runner.closed

    def single_observation_space(self, agent: Any) -> Space[Any]:
        return _group_of(agent, self._groups).observation_space

    def single_action_space(self, agent: Any) -> Space[Any]:
        return _group_of(agent, self._groups).action_space

    def observation_space(self, agent: Any) -> Space[Any]:
        """With the env axis, and each env's own bounds."""
        return self._batched_space("observation_space", agent)

    def action_space(self, agent: Any) -> Space[Any]:
        """With the env axis, and each env's own bounds."""
        return self._batched_space("action_space", agent)

    @functools.cached_property
    def state_space(self) -> Space[Any] | None:
        """With the env axis."""
        single = self.single_state_space
        return None if single is None else batch_spaces([single] * self.num_envs)

    @all_or_reset
    def reset(
        self, seed: Seed = None, options: Mapping[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        """Observations and infos. The arguments are those of the runner's `reset`."""
        self._engine.cancel()
        batch = self.runner.reset(seed, options)
        return self._show(batch, batch.reset_infos if has_infos(batch) else [])

    @all_or_reset
    def step(self, actions: Mapping[Any, Any]) -> Step:
        """Observations, rewards, terminations, truncations and infos."""
        engine = self._engine
        return self._present(
            engine.step(self._stacker.stack([actions]), engine.everyone, SAME_STEP)
        )

    def step_async(self, actions: Mapping[Any, Any]) -> None:
        step_async_in_same_step(self.runner, self._stacker.stack([actions]))

    @all_or_reset
    def step_wait(self) -> Step:
        return self._present(self.runner.step_wait())

    def state(self) -> Any:
        """The global state that goes with the latest observations, or `None` if there is none."""
        if self._state is _NOT_RESET:
            raise NotSteppingError("there is no state yet; call reset() first")
        return self._state

    def render(self) -> list[Any]:
        """A picture per env."""
        return self.runner.render()

    def close(self) -> None:
        self.runner.close()

    def __enter__(self) -> ParallelVectorEnv:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _batched_space(self, kind: str, agent: Any) -> Space[Any]:
        """Made on demand, since a Box has bounds for every row."""
        if (kind, agent) not in self._batched:
            by_env = [getattr(_group_of(agent, self._groups), kind)] * self.num_envs
            for env, groups in own_groups(self.runner).items():
                by_env[env] = getattr(_group_of(agent, groups), kind)
            self._batched[kind, agent] = batch_spaces(by_env)
        return self._batched[kind, agent]

    def _present(self, batch: Batch) -> Step:
        results = batch.rewards, batch.terminated, batch.truncated
        rewards, terminated, truncated = owned(self.runner, results)
        if np.count_nonzero(batch.done):
            shown, final = split_infos(batch) if has_infos(batch) else ([], [])
            obs, infos = self._show(batch, shown)
            self._add_last_frames(infos, batch, final)
            # Trainers know an episode's end by everyone's flags, so absent agents need one too.
            terminated = terminated | (batch.done[:, None] & ~truncated)
        else:
            obs, infos = self._show(batch, batch.infos if has_infos(batch) else [])
        rewards, ends, cuts = [_by_agent(self._roster, x) for x in (rewards, terminated, truncated)]
        return obs, rewards, ends, cuts, infos

    def _show(self, batch: Batch, told: list[Info]) -> tuple[ByAgent, ByAgent]:
        fields = batch.state, batch.alive, batch.acting, batch.done, batch.faulted
        self._state, alive, acting, done, faulted = owned(self.runner, fields)
        infos = self._infos(told)
        for index, info in enumerate(infos.values()):
            info["alive"], info["acting"] = alive[:, index], acting[:, index]
            info["done"], info["faulted"] = done, faulted
        return self._read(batch, "", infos), infos

    def _add_last_frames(self, infos: ByAgent, batch: Batch, told: list[Info]) -> None:
        obs, final_infos = self._read(batch, "final_", infos), self._infos(told)
        state, alive = owned(self.runner, (batch.final_state, batch.final_alive))
        for index, (agent, info) in enumerate(infos.items()):
            info["final_obs"], info["final_state"] = obs[agent], state
            info["final_alive"], info["final_info"] = alive[:, index], final_infos[agent]

    def _read(self, batch: Batch, prefix: str, infos: ByAgent) -> ByAgent:
        """Give the present or the "final_" observations, and put their masks in `infos`."""
        by_agent = dict.fromkeys(self._roster)
        for group in self._groups:
            part = batch if len(self._groups) == 1 else batch.groups[group.name]
            obs = owned(self.runner, getattr(part, f"{prefix}obs"))
            masks = owned(self.runner, getattr(part, f"{prefix}action_masks"))
            masks = self._masks(group.action_space, masks)
            by_agent.update(_by_agent(group.agents, obs))
            if masks is not None:
                for agent, mask in _by_agent(group.agents, masks).items():
                    infos[agent][f"{prefix}action_mask"] = mask
        return by_agent

    def _masks(self, space: Space[Any], masks: Any) -> Any:
        """Trainers take Gymnasium's form for `MultiBinary`: 0 or 1 fixes a bit, and 2 frees it."""
        if masks is None or type(space) is not spaces.MultiBinary:
            return masks
        may_clear, may_set = masks[..., 0::2], masks[..., 1::2]
        return (may_set * (may_clear + np.int8(1))).reshape(*masks.shape[:2], *space.shape)

    def _infos(self, by_game: list[Info]) -> ByAgent:
        """A new dict for each agent, with columns for what the games have told."""
        if not (by_game and (columns := self._columns.of(by_game))):
            return {agent: {} for agent in self._roster}
        return {
            agent: at(columns, slice(index, None, len(self._roster)))
            for index, agent in enumerate(self._roster)
        }


def _by_agent(agents: tuple[Any, ...], value: Any) -> ByAgent:
    """Views of (E, A, ...) arrays."""
    if isinstance(value, np.ndarray):
        return {agent: value[:, index] for index, agent in enumerate(agents)}
    return {agent: at(value, (slice(None), index)) for index, agent in enumerate(agents)}


def _group_of(agent: Any, groups: list[GroupSpec]) -> GroupSpec:
    for group in groups:
        if agent in group.agents:
            return group
    agents = [each for group in groups for each in group.agents]
    raise ConfigError(f"there is no agent {agent!r}; the agents are {agents}")
