"""Envs with the interface of RLlib's `MultiAgentEnv`. Ray is not needed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from vecenv.errors import ConfigError, FailureCode
from vecenv.games.common.agent_dicts import AgentDicts
from vecenv.games.common.foreign_game import ForeignGame, any_limit
from vecenv.games.common.global_state import GlobalState
from vecenv.games.common.introspection import has_methods
from vecenv.games.common.old_interfaces import OldInterface
from vecenv.spec.game import Game, GameSpec, Timestep
from vecenv.spec.nested import own_arrays
from vecenv.supervisor.env_context import time_limit, wants_state

_ALL = "__all__"


def adapt(env: Any) -> Game | None:
    if not has_methods(env, "reset", "step"):
        return None
    core = getattr(env, "unwrapped", env)
    marks = ("observation_spaces", "possible_agents", "_agent_ids")
    values = [getattr(core, mark, None) for mark in marks]  # sumo-rl has a method of such a name
    if any(value and not callable(value) for value in values) or any(
        kind.__name__ == "MultiAgentEnv" for kind in type(core).__mro__
    ):
        return RllibGame(env)
    agents, space = getattr(core, "agents", None), getattr(env, "observation_space", None)
    if not isinstance(space, Mapping) or not isinstance(agents, (list, tuple)):
        return None
    return RllibGame(env) if sorted(map(str, agents)) == sorted(map(str, space)) else None


class RllibGame(ForeignGame):
    """Whoever gets an observation acts next, so turn-based games work too."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._old = OldInterface(any_limit(self.core))
        self.agents = agents = self._roster()
        has_state = has_methods(env, "state") and wants_state()
        state_space = getattr(env, "state_space", None) if has_state else None
        self._state = GlobalState(None if state_space is None else env.state)
        self.spec = GameSpec(
            agents, self._spaces("observation"), self._spaces("action"), state_space
        )
        self._dicts = AgentDicts(agents)
        self._alive: set[Any] = set()
        self._gone: set[Any] = set()
        self._latest: dict[Any, Any] = {}  # each agent's observation

    def _roster(self) -> tuple[Any, ...]:
        """An older env may declare none, and its `agents` is often a list of envs."""
        core = self.core
        return tuple(
            getattr(core, "possible_agents", None)
            or getattr(core, "observation_spaces", None)
            or [name for name in getattr(core, "agents", None) or () if not hasattr(name, "step")]
            or sorted(getattr(core, "_agent_ids", ()))
            or self._old.first(self.reset_early())[0]
        )

    def _spaces(self, kind: str) -> list[Any]:
        declared = getattr(self.core, f"{kind}_spaces", None)
        if not declared:
            declared = getattr(self.env, f"{kind}_space", None)
        by_key: Any = getattr(declared, "spaces", declared)  # old gym's Dict is no Mapping
        if isinstance(by_key, Mapping) and set(self.agents) <= set(by_key):
            return [by_key[agent] for agent in self.agents]
        if has_methods(self.core, f"get_{kind}_space"):
            return list(map(getattr(self.core, f"get_{kind}_space"), self.agents))
        return [declared] * len(self.agents)

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        obs, infos = self._old.first(self.reset_env(seed, options))
        self._alive, self._gone = set(), set()
        self._latest, self._steps, self._limit = {}, 0, time_limit() or math.inf
        return self._show(obs, {}, {}, {}, infos)

    def step(self, actions: Sequence[Any]) -> Timestep:
        self._steps += 1
        return self._show(*self._old.step(self.env.step(self._dicts.acting(actions))))

    def _show(
        self, obs: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> Timestep:
        agents = self.agents
        if strangers := set(obs).difference(agents):
            raise ConfigError(
                f"{strangers} have observations, but are not in possible_agents",
                code=FailureCode.MISSING_AGENT,
            )
        listed = {*(getattr(self.core, "agents", None) or ())}
        listed.update(agent for agent, reward in rewards.items() if reward)
        alive = self._alive | set(obs) | (listed - self._gone)
        over, cut = bool(terminated.get(_ALL)), bool(truncated.get(_ALL))
        ends = [bool(terminated.get(a) or (over and not truncated.get(a))) for a in agents]
        cuts = [bool(truncated.get(a) or (cut and not terminated.get(a))) for a in agents]
        leaving = {a for a, end, stop in zip(agents, ends, cuts, strict=True) if end or stop}
        self._alive, self._gone = alive - leaving, self._gone | leaving
        seen, waiting = self._dicts.listed(obs, None), len(self._gone.union(obs)) < len(agents)
        for index, agent in enumerate(agents):
            if seen[index] is not None:
                # A game with turns may build every agent's observation in one array.
                self._latest[agent] = own_arrays(seen[index]) if waiting else seen[index]
            elif agent in alive and not ends[index] and (cuts[index] or self._steps >= self._limit):
                seen[index] = self._latest.get(agent)  # as in RLlib: the env cannot be asked
        done = over or cut if _ALL in terminated or _ALL in truncated else None
        return Timestep(
            obs=seen,
            rewards=self._dicts.rewards_in(rewards, obs),
            terminated=ends,
            truncated=cuts,
            state=self._state.read(not self._alive if done is None else done),
            avail_actions=self._dicts.masks_in(infos),
            alive=[agent in alive for agent in agents],
            acting=[agent in obs for agent in agents],
            info=infos,
            done=done,
        )
