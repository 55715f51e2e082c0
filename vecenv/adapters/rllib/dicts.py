"""Translates batches into RLlib's dicts by agent, and its actions back. RLlib is not needed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from vecenv.adapters.common.by_agent import ActionStacker
from vecenv.adapters.common.masks import FloatMasks
from vecenv.adapters.common.terminal_first import Shown, TerminalFirst
from vecenv.core.errors import ActionError, ConfigError
from vecenv.core.nested import at
from vecenv.core.seeding import Seed
from vecenv.core.spaces import zeros
from vecenv.core.spec import GroupSpec
from vecenv.runner import adapter_access
from vecenv.runner.runner import Runner

ByAgent = dict[Any, Any]


class DictStep(NamedTuple):
    """One env's five dicts, and the agents that are in its game or in those dicts."""

    obs: ByAgent
    rewards: ByAgent
    terminated: ByAgent
    truncated: ByAgent
    infos: ByAgent
    present: list[Any]


class AgentDicts:
    """RLlib asks an action of whoever has an observation, so only the acting and leaving do."""

    def __init__(self, runner: Runner, masks: bool, state: bool) -> None:
        self._cursor = TerminalFirst(runner)
        self.runner = runner
        self.ended = self._cursor.ended
        self._stacker = ActionStacker(runner.spec)
        self._masks, self._state = masks, state
        groups = runner.spec.groups.values()
        made = {group.name: FloatMasks(group.action_space) for group in groups if masks}
        self._group_masks = {name: each for name, each in made.items() if each.space is not None}
        if masks and not self._group_masks:
            raise ConfigError(
                "masks=True needs Discrete, MultiDiscrete or MultiBinary actions, and this game "
                "has none"
            )
        if state and runner.spec.state_space is None:
            raise ConfigError("state=True needs a global state, and this game has none")
        found = {agent: (group, at) for group in groups for at, agent in enumerate(group.agents)}
        self._places = [found[agent] for agent in runner.agents]
        self.observation_spaces, self.action_spaces = common = self._spaces(groups)
        own = {env: self._spaces(each) for env, each in adapter_access.own_groups(runner).items()}
        self.spaces_by_env = [own.get(env, common) for env in range(runner.num_envs)]
        self._idle_actions = {one: zeros(space) for one, space in self.action_spaces.items()}
        self._acting: list[list[Any]] = [[] for _ in range(runner.num_envs)]
        adapter_access.keep_every_info(runner)

    def _spaces(self, groups: Iterable[GroupSpec]) -> tuple[ByAgent, ByAgent]:
        """Those of observations, and those of actions."""
        found = {}
        for group in groups:
            pair = self._observation_space(group), group.action_space
            found.update(dict.fromkeys(group.agents, pair))
        agents = self.runner.agents
        return {one: found[one][0] for one in agents}, {one: found[one][1] for one in agents}

    def _observation_space(self, group: GroupSpec) -> Space[Any]:
        if not (self._masks or self._state):
            return group.observation_space
        parts: dict[str, Any] = {"observations": group.observation_space}
        if self._masks and (masks := FloatMasks(group.action_space).space) is not None:
            parts["action_mask"] = masks
        if self._state:
            parts["state"] = self.runner.spec.state_space
        return spaces.Dict(parts)

    def begin(
        self, env_ids: Sequence[int], seed: Seed = None, options: Mapping[str, Any] | None = None
    ) -> list[DictStep]:
        shown = self._cursor.begin(env_ids, seed, options)
        rewards = np.zeros(shown.alive.shape)
        never = rewards.astype(bool)
        return self._translate(shown, rewards, never, never)

    def step(self, actions: Sequence[ByAgent], env_ids: Sequence[int]) -> list[DictStep]:
        filled = []
        for env, given in zip(env_ids, actions, strict=True):
            if missing := [agent for agent in self._acting[env] if agent not in given]:
                raise ActionError(f"env {env} needs an action for {missing}, whose turn it is")
            filled.append({**self._idle_actions, **given})
        shown, batch = self._cursor.step(self._stacker.stack(filled), env_ids)
        return self._translate(shown, batch.rewards, batch.terminated, batch.truncated)

    def _translate(self, shown: Shown, *results: np.ndarray) -> list[DictStep]:
        columns = [array.tolist() for array in (shown.alive, shown.acting, *results)]
        return [
            self._one(shown, row, *lists) for row, lists in enumerate(zip(*columns, strict=True))
        ]

    def _one(
        self,
        shown: Shown,
        row: int,
        alive: list[bool],
        acting: list[bool],
        rewards: list[float],
        ends: list[bool],
        cuts: list[bool],
    ) -> DictStep:
        step, env = DictStep({}, {}, {}, {}, {}, []), shown.env_ids[row]
        info = dict(shown.infos[row])
        self._acting[env] = []
        for index, agent in enumerate(self.runner.agents):
            own_info = info.pop(agent) if isinstance(info.get(agent), dict) else {}
            if acting[index]:
                self._acting[env].append(agent)
            if acting[index] or ends[index] or cuts[index]:
                step.obs[agent] = self._observation(shown, row, index)
                step.terminated[agent], step.truncated[agent] = ends[index], cuts[index]
                step.infos[agent] = own_info
            if agent in step.obs or rewards[index]:
                step.rewards[agent] = rewards[index]
            if agent in step.rewards or alive[index]:
                step.present.append(agent)
        done = bool(self.ended[env])
        step.terminated["__all__"] = done and not any(cuts)
        step.truncated["__all__"] = done and any(cuts)
        if info:
            step.infos["__common__"] = info
        return step

    def _observation(self, shown: Shown, row: int, index: int) -> Any:
        group, member = self._places[index]
        obs = at(shown.obs[group.name], (row, member))
        if not (self._masks or self._state):
            return obs
        parts = {"observations": obs}
        if (masks := self._group_masks.get(group.name)) is not None:
            parts["action_mask"] = masks.at(shown.masks[group.name], (row, member))
        if self._state:
            parts["state"] = at(shown.state, row)
        return parts
