"""PettingZoo's parallel and turn-based (AEC) envs."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.errors import ConfigError
from vecenv.games.common.agent_dicts import AgentDicts
from vecenv.games.common.foreign_game import (
    ForeignGame,
    any_limit,
    declared_limit,
)
from vecenv.games.common.global_state import GlobalState
from vecenv.games.common.introspection import has_methods
from vecenv.games.common.old_interfaces import OldInterface
from vecenv.games.common.probing import FOR_THE_STATE, probing_state
from vecenv.games.pettingzoo.parallel_steps import ParallelSteps
from vecenv.games.pettingzoo.turns import Turns
from vecenv.spec.game import GameSpec, Timestep
from vecenv.spec.nested import to_array
from vecenv.spec.spaces import from_gym
from vecenv.supervisor.env_context import wants_state


def _spaces(env: Any, kind: str) -> list[Any]:
    """Each agent's space. The earliest releases have dicts of spaces instead of methods."""
    if has_methods(env, f"{kind}_space"):
        return list(map(getattr(env, f"{kind}_space"), env.possible_agents))
    return [getattr(env, f"{kind}_spaces")[agent] for agent in env.possible_agents]


class _PettingZooGame(ForeignGame):
    def __init__(self, env: Any, limit: int | None) -> None:
        super().__init__(env)
        if not hasattr(env, "possible_agents"):
            raise ConfigError("it must list everyone who can appear in possible_agents")
        self.agents = agents = tuple(env.possible_agents)
        self._dicts = AgentDicts(agents)
        observations, actions = _spaces(env, "observation"), _spaces(env, "action")
        self.spec = GameSpec(agents, observations, actions, None, limit, truncates_itself=True)
        with probing_state(env):
            self.spec = dataclasses.replace(self.spec, state_space=self._find_state_space())
        state_space = self.spec.state_space
        self._state = GlobalState(None if state_space is None else env.state, state_space)

    def _find_state_space(self) -> Space[Any] | None:
        if not wants_state():
            return None
        method = getattr(type(self.core), "state", None)
        inherited = getattr(method, "__qualname__", "") in ("AECEnv.state", "ParallelEnv.state")
        declared = getattr(self.env, "state_space", None)
        if not callable(getattr(self.env, "state", None)) or (inherited and declared is None):
            return None
        state = None
        try:
            # Most games have no state before their first reset.
            try:
                state = self.env.state()
            except NotImplementedError:
                raise
            except Exception:
                pass
            if state is None and declared is None:
                self.reset_early(FOR_THE_STATE)
                state, declared = self.env.state(), getattr(self.env, "state_space", None)
        except NotImplementedError:
            return None
        if declared is not None or state is None:
            return None if declared is None else from_gym(declared)
        return spaces.Box(-np.inf, np.inf, to_array(state).shape, np.float32)


def _rounds(env: Any) -> int | None:
    """The env's own time limit."""
    core = getattr(env, "unwrapped", env)
    limit = declared_limit(core, "max_cycles", "max_episode_steps")
    return limit or declared_limit(getattr(core, "env", None), "max_cycles")


class ParallelGame(_PettingZooGame):
    """All who are in the env's `agents` act at once."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, _rounds(env))
        self._steps = ParallelSteps(self._dicts, self._state)
        self._old = OldInterface(self.spec.max_episode_steps or any_limit(self.core))

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        obs, infos = self._old.first(self.reset_env(seed, options))
        return self._steps.read_first(getattr(self.env, "agents", obs), obs, infos)

    def step(self, actions: Sequence[Any]) -> Timestep:
        result = self.env.step(self._dicts.acting(actions))
        if type(result) is not tuple or len(result) != 5:
            result = self._old.step(result)
        return self._steps.read(getattr(self.env, "agents", result[0]), result)


class TurnBasedGame(_PettingZooGame):
    """One step is one move."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, None)  # max_cycles counts rounds, not moves
        self._turns = Turns(env, self._dicts, self._state)
        self._most_moves = (_rounds(env) or 0) * len(self.agents) or None

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        self.reset_env(seed, options)
        has_two_flags = hasattr(self.env, "terminations")
        return self._turns.first(None if has_two_flags else OldInterface(self._most_moves))

    def step(self, actions: Sequence[Any]) -> Timestep:
        return self._turns.play(actions)
