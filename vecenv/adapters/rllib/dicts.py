"""Translates batches into RLlib's dicts by agent, and its actions back. RLlib is not needed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from vecenv.adapters.common.by_agent import ActionStacker
from vecenv.adapters.common.masks import NO_MASKS, FloatMasks
from vecenv.adapters.common.runners import own_groups
from vecenv.adapters.common.terminal_first import Shown, TerminalFirst
from vecenv.errors import ActionError, ConfigError
from vecenv.runner.runner import Runner, engine_of
from vecenv.spec.groups import GroupSpec
from vecenv.spec.nested import at
from vecenv.spec.seeding import Seed
from vecenv.spec.spaces import zeros

ByAgent = dict[Any, Any]


class DictStep(NamedTuple):
    """One env's five dicts, and the agents that are in its game or in those dicts."""

    obs: ByAgent
    rewards: ByAgent
    terminated: ByAgent
    truncated: ByAgent
    infos: ByAgent
    present: list[Any]


class DictRunner:
    """Steps a runner with RLlib's dicts by agent.

    RLlib asks for an action from every agent that has an observation. So an agent gets one only
    when it acts next, or when its episode ends.
    """

    def __init__(self, runner: Runner, masks: bool, state: bool) -> None:
        self._terminal_first = TerminalFirst(runner)
        self.runner = runner
        self.ended = self._terminal_first.ended
        self._stacker = ActionStacker(runner.spec)
        self._has_state, self._has_extras = state, masks or state
        groups = runner.spec.groups.values()
        # By agent, since an env with other bounds has the same masks but may have other groups.
        self._masks: dict[Any, FloatMasks] = {}
        for group in groups:
            if masks and (floats := FloatMasks(group.action_space)).space is not None:
                self._masks.update(dict.fromkeys(group.agents, floats))
        if masks and not self._masks:
            raise ConfigError(NO_MASKS)
        if state and runner.spec.state_space is None:
            raise ConfigError("state=True needs a global state, and this game has none")
        found = {agent: (group, i) for group in groups for i, agent in enumerate(group.agents)}
        self._places = [found[agent] for agent in runner.agents]
        self.observation_spaces, self.action_spaces = common = self._spaces(groups)
        own = {env: self._spaces(each) for env, each in own_groups(runner).items()}
        self.spaces_by_env = [own.get(env, common) for env in range(runner.num_envs)]
        self._idle_actions = {one: zeros(space) for one, space in self.action_spaces.items()}
        self._acting: list[list[Any]] = [[] for _ in range(runner.num_envs)]
        engine_of(runner).keep_every_info()

    def _spaces(self, groups: Iterable[GroupSpec]) -> tuple[ByAgent, ByAgent]:
        """The observation spaces and the action spaces, each by agent in roster order."""
        found = {}
        for group in groups:
            pair = self._observation_space(group), group.action_space
            found.update(dict.fromkeys(group.agents, pair))
        agents = self.runner.agents
        return {one: found[one][0] for one in agents}, {one: found[one][1] for one in agents}

    def _observation_space(self, group: GroupSpec) -> Space[Any]:
        if not self._has_extras:
            return group.observation_space
        parts: dict[str, Any] = {"observations": group.observation_space}
        if (masks := self._masks.get(group.agents[0])) is not None:
            parts["action_mask"] = masks.space
        if self._has_state:
            parts["state"] = self.runner.spec.state_space
        return spaces.Dict(parts)

    def begin(
        self, env_ids: Sequence[int], seed: Seed = None, options: Mapping[str, Any] | None = None
    ) -> list[DictStep]:
        shown = self._terminal_first.begin(env_ids, seed, options)
        rewards = np.zeros(shown.alive.shape)
        never = rewards.astype(bool)
        return self._translate(shown, rewards, never, never)

    def step(self, actions: Sequence[ByAgent], env_ids: Sequence[int]) -> list[DictStep]:
        filled = []
        for env, given in zip(env_ids, actions, strict=True):
            if missing := [agent for agent in self._acting[env] if agent not in given]:
                raise ActionError(f"env {env} needs an action for {missing}, whose turn it is")
            filled.append({**self._idle_actions, **given})
        shown, batch = self._terminal_first.step(self._stacker.stack(filled), env_ids)
        return self._translate(shown, batch.rewards, batch.terminated, batch.truncated)

    def _translate(self, shown: Shown, *results: np.ndarray) -> list[DictStep]:
        columns = [array.tolist() for array in (shown.alive, shown.acting, *results)]
        return [
            self._env_step(shown, row, *lists)
            for row, lists in enumerate(zip(*columns, strict=True))
        ]

    def _env_step(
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
        if not self._has_extras:
            return obs
        parts = {"observations": obs}
        if (masks := self._masks.get(group.agents[member])) is not None:
            parts["action_mask"] = masks.at(shown.masks[group.name], (row, member))
        if self._has_state:
            parts["state"] = at(shown.state, row)
        return parts
