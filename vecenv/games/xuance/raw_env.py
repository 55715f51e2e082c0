"""Presents any game as xuance's `RawMultiAgentEnv`: nobody drops out of its dicts."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.games.registry.interfaces import is_xuance
from vecenv.games.xuance.game import read_env_info
from vecenv.spec.conversion import for_each_agent, not_one_per_agent
from vecenv.spec.game import Game, GameSpec, Timestep
from vecenv.spec.groups import MASK_KEY, OBSERVATION_KEY, carries_mask, group_agents, idle_column
from vecenv.spec.masks import MaskReader, has_masks
from vecenv.spec.nested import to_array
from vecenv.spec.spaces import children, is_object, zeros
from vecenv.spec.wrappers import layers

ByAgent = dict[Any, Any]


class RawEnv:
    """A `Game` behind xuance's interface. `seed` goes to the game's first reset."""

    def __init__(self, game: Game, seed: int | None) -> None:
        self.game = game
        self.env = game.source
        spec, groups = game.spec, group_agents(game.spec)
        shown = {agent: group.observation_space for group in groups for agent in group.agents}
        self.agents = list(spec.agents)
        self.num_agents = len(self.agents)
        self.agent_groups = [list(group.agents) for group in groups] if len(groups) > 1 else []
        self.observation_space = {agent: shown[agent] for agent in self.agents}
        self.action_space = dict(zip(self.agents, spec.action_spaces, strict=True))
        self.state_space = spec.state_space
        self.max_episode_steps = spec.max_episode_steps
        self._own_info: dict[str, Any] = {}
        if is_xuance(self.env):  # it is here only to pass through transforms
            self._own_info = read_env_info(self.env)
            self.agent_groups = getattr(self.env, "agent_groups", None) or []
        self._seed = seed
        self._limit = None if spec.truncates_itself else spec.max_episode_steps
        self._masks_in_obs = list(map(carries_mask, spec.observation_spaces, spec.action_spaces))
        self._mask_readers = [
            MaskReader(space) if has_masks(space) else None for space in spec.action_spaces
        ]

    def get_env_info(self) -> dict[str, Any]:
        names = ("state_space", "observation_space", "action_space", "agents", "num_agents")
        about = {name: getattr(self, name) for name in (*names, "max_episode_steps")}
        for layer in layers(self.env):
            if hasattr(layer, "n_enemies"):
                about["num_enemies"] = layer.n_enemies
        return {**self._own_info, **about}

    def get_groups_info(self) -> dict[str, Any]:
        return groups_info(self.agent_groups, self.get_env_info())

    def reset(self) -> tuple[ByAgent, dict[Any, Any]]:
        step, self._seed = self.game.reset(self._seed, None), None
        self._steps = 0
        self._gone = np.zeros(self.num_agents, bool)
        self._cut: ByAgent = {}  # the last observations of those who have been truncated
        return self._show(step, self._gone), dict(step.info or {})

    def step(self, actions: ByAgent) -> tuple[ByAgent, ByAgent, ByAgent, bool, dict[Any, Any]]:
        step = self.game.step([self._action(i, actions) for i in range(self.num_agents)])
        self._steps += 1
        ends, cuts = self._each(step.terminated, bool), self._each(step.truncated, bool)
        obs = self._show(step, ends | cuts)
        absent = self._gone & ~self._remains
        rewards = np.where(absent, 0.0, self._each(step.rewards, float))
        over = not self._remains.any() if step.done is None else step.done
        ends_cut = bool((cuts & ~absent).any() if over else self._steps == self._limit)
        # xuance has no flag for one agent's truncation. So one that is cut early stays
        # unterminated and goes on showing its last observation, and the episode ends truncated.
        for index in np.flatnonzero(cuts & ~ends & ~absent):
            self._cut[self.agents[index]] = obs[self.agents[index]]
        for index in np.flatnonzero(self._remains | (ends & ~absent)):
            self._cut.pop(self.agents[index], None)
        obs.update(self._cut)
        cut = ends_cut or bool(over and self._cut)
        self._gone = np.ones_like(absent) if over and not ends_cut else absent | ends | cuts
        terminated = {**self._by_agent(self._gone), **dict.fromkeys(self._cut, False)}
        return obs, self._by_agent(rewards), terminated, cut, dict(step.info or {})

    def state(self) -> Any:
        return self._state

    def agent_mask(self) -> ByAgent:
        return self._by_agent(self._alive)

    def avail_actions(self) -> ByAgent | None:
        return self._masks or None

    def render(self, *args: Any, **kwargs: Any) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _action(self, index: int, actions: ByAgent) -> Any:
        if not self._acting[index]:
            return None
        agent = self.agents[index]
        discrete = isinstance(self.action_space[agent], spaces.Discrete)
        return int(actions[agent]) if discrete else actions[agent]

    def _show(self, step: Timestep, flagged: np.ndarray) -> ByAgent:
        masks = step.avail_actions
        if masks is not None and (isinstance(masks, dict) or len(masks) != self.num_agents):
            raise not_one_per_agent(masks, self.num_agents, "action masks")
        seen = [item is not None for item in step.obs]
        # Some games go on listing an agent that has left, flag and all.
        listed_only = self._gone & flagged
        self._alive = np.array(seen if step.alive is None else step.alive, bool) & ~listed_only
        self._remains = self._acting = self._alive & ~flagged
        if step.acting is not None:
            self._acting = self._remains & np.array(step.acting, bool)
        self._state = None if step.state is None else _own(step.state, self.state_space)
        self._masks: ByAgent = {}
        obs = {}
        for index, (agent, item) in enumerate(zip(self.agents, step.obs, strict=True)):
            mask = None if masks is None else masks[index]
            if item is None or listed_only[index]:
                item = zeros(self.observation_space[agent])
            elif self._masks_in_obs[index]:
                mask = item[MASK_KEY] if mask is None else mask
                item = _without_mask(item)
            obs[agent] = _own(item, self.observation_space[agent])
            if isinstance(space := self.action_space[agent], spaces.Discrete):
                self._masks[agent] = _mask(mask, space, self._acting[index], self.game.spec)
            elif (reader := self._mask_readers[index]) is not None:
                if mask is None and isinstance(item, Mapping):
                    mask = item.get(MASK_KEY)
                self._masks[agent] = np.concatenate(
                    reader.read(mask if self._acting[index] else None)
                )
        return obs

    def _each(self, value: Any, dtype: type) -> np.ndarray:
        return for_each_agent(value, self.num_agents, dtype, "a reward or a flag")

    def _by_agent(self, values: np.ndarray) -> ByAgent:
        return dict(zip(self.agents, values.tolist(), strict=True))


def groups_info(groups: Sequence[Sequence[Any]], env_info: Mapping[str, Any]) -> dict[str, Any]:
    """The dict that xuance's envs return from `get_groups_info`."""
    about = {
        "num_groups": len(groups),
        "agent_groups": groups,
        "num_agents_groups": list(map(len, groups)),
    }
    for key in ("observation_space", "action_space"):
        about[f"{key}_groups"] = [{one: env_info[key][one] for one in group} for group in groups]
    return about


def _own(value: Any, space: Space[Any] | None) -> Any:
    """A copy, since a game may reuse its arrays before xuance's own vector envs copy them."""
    if space is None or is_object(space):
        return copy.deepcopy(value)
    if (parts := children(space)) is None:
        return to_array(value).copy()
    if isinstance(space, spaces.Dict):  # what is missing is for the runner to report
        return {key: _own(value[key], part) for key, part in parts if key in value}
    return tuple([_own(item, part) for item, (_, part) in zip(value, parts, strict=False)])


def _without_mask(obs: Mapping[str, Any]) -> Any:
    rest = {key: part for key, part in obs.items() if key != MASK_KEY}
    return rest[OBSERVATION_KEY] if list(rest) == [OBSERVATION_KEY] else rest


def _mask(given: Any, space: spaces.Discrete, acting: bool, spec: GameSpec) -> np.ndarray:
    mask = np.ones(space.n, bool) if given is None else to_array(given).astype(bool)
    if not acting and not mask.any():
        mask[idle_column(spec, space)] = True  # xuance's policies choose for everyone
    return mask
