"""Turns dicts by agent into timesteps, for the envs in which whoever is observed acts next."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from vecenv.errors import ConfigError, FailureCode
from vecenv.games.common.agent_dicts import AgentDicts
from vecenv.games.common.global_state import GlobalState
from vecenv.spec.game import Timestep
from vecenv.spec.nested import own_arrays, to_array
from vecenv.supervisor.env_context import time_limit

ALL = "__all__"


class DictSteps:
    """Reads one env's steps. A reward or a flag is a dict by agent, or one for all.

    Args:
        core: The env under its wrappers, whose `agents` may list some who wait for their turn.

    Attributes:
        alive: The agents who play on after the latest step.
        gone: Those who have been flagged in this episode, whether or not they have come back.
    """

    def __init__(self, dicts: AgentDicts, state: GlobalState, core: Any) -> None:
        self._dicts, self._state, self._core = dicts, state, core
        self.alive: set[Any] = set()
        self.gone: set[Any] = set()
        self._latest: dict[Any, Any] = {}  # each agent's observation
        self._steps, self._limit = 0, math.inf

    def first(self, obs: Any, infos: Any) -> Timestep:
        self.alive, self.gone = set(), set()
        self._latest, self._steps, self._limit = {}, -1, time_limit() or math.inf
        return self.read(obs, {}, {}, {}, infos)

    def read(self, obs: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any) -> Timestep:
        self._steps += 1
        agents = self._dicts.agents
        if strangers := set(obs).difference(agents):
            raise ConfigError(
                f"{strangers} have observations, but are not in possible_agents",
                code=FailureCode.MISSING_AGENT,
            )
        listed = _named(getattr(self._core, "agents", ()))
        if hasattr(rewards, "items"):
            listed.update(agent for agent, reward in rewards.items() if reward)
            rewards = self._dicts.rewards_in(rewards, obs)
        alive = self.alive | set(obs) | (listed - self.gone)
        terminated, truncated = _by_agent(terminated, agents), _by_agent(truncated, agents)
        over, cut = bool(terminated.get(ALL)), bool(truncated.get(ALL))
        ends = [bool(terminated.get(a) or (over and not truncated.get(a))) for a in agents]
        cuts = [bool(truncated.get(a) or (cut and not terminated.get(a))) for a in agents]
        leaving = {a for a, end, stop in zip(agents, ends, cuts, strict=True) if end or stop}
        self.alive, self.gone = alive - leaving, self.gone | leaving
        seen, waiting = self._dicts.listed(obs, None), len(self.gone.union(obs)) < len(agents)
        for index, agent in enumerate(agents):
            if seen[index] is not None:
                # A game with turns may build every agent's observation in one array.
                self._latest[agent] = own_arrays(seen[index]) if waiting else seen[index]
            elif agent in alive and not ends[index] and (cuts[index] or self._steps >= self._limit):
                seen[index] = self._latest.get(agent)  # as in RLlib: the env cannot be asked
        done = over or cut if ALL in terminated or ALL in truncated else None
        return Timestep(
            obs=seen,
            rewards=rewards,
            terminated=ends,
            truncated=cuts,
            state=self._state.read(self.alive.isdisjoint(agents) if done is None else done),
            avail_actions=self._dicts.masks_in(infos),
            alive=[agent in alive for agent in agents],
            acting=[agent in obs for agent in agents],
            info=infos,
            done=done,
        )


def _named(agents: Any) -> set[Any]:
    """Outside RLlib, an attribute `agents` may be a number, or hold objects of any kind."""
    try:
        return {*agents}
    except TypeError:
        return set()


def _by_agent(flags: Any, agents: Sequence[Any]) -> Any:
    if hasattr(flags, "get"):
        return flags
    if isinstance(flags, bool) or (flags := to_array(flags).ravel()).size == 1:
        return {ALL: True} if flags else {}
    return dict(zip(agents, flags, strict=True))
