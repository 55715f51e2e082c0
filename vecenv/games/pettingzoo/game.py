"""PettingZoo's parallel and turn-based (AEC) envs."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.core.errors import ConfigError
from vecenv.core.game import Game, GameSpec, Timestep
from vecenv.games.common.agent_dicts import AgentDicts
from vecenv.games.common.foreign_game import (
    ForeignGame,
    declared_limit,
    unpack,
)
from vecenv.games.common.introspection import has_methods, takes
from vecenv.games.pettingzoo.parallel_steps import ParallelSteps
from vecenv.games.pettingzoo.turns import Turns


def adapt(env: Any) -> Game | None:
    if not has_methods(env, "reset", "step", "observation_space", "action_space"):
        return None
    if not hasattr(env, "possible_agents"):
        raise ConfigError("a PettingZoo env must list everyone who can appear in possible_agents")
    return TurnBasedGame(env) if _takes_turns(env) else ParallelGame(env)


def _takes_turns(env: Any) -> bool:
    """A parallel env may have an `observe` of its own, so that alone does not decide."""
    bases = {kind.__name__ for kind in type(env).__mro__}
    if bases & {"AECEnv", "ParallelEnv"}:
        return "AECEnv" in bases
    return has_methods(env, "observe") and not takes(env.step, "actions")


class _PettingZooGame(ForeignGame):
    def __init__(self, env: Any, limit: int | None) -> None:
        super().__init__(env)
        self.agents = agents = tuple(env.possible_agents)
        self._dicts = AgentDicts(agents)
        self.spec = GameSpec(
            agents,
            [env.observation_space(agent) for agent in agents],
            [env.action_space(agent) for agent in agents],
            self._find_state_space(),
            limit,
            truncates_itself=True,
        )
        self._state: Any = None if self.spec.state_space is None else env.state
        world = getattr(self.core, "env", None)
        if type(world).__name__ == "MultiWalkerEnv" and self.spec.state_space is not None:
            self._state = functools.partial(_multiwalker_state, env, world)

    def _find_state_space(self) -> Space[Any] | None:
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
                self.reset_early()
                state = self.env.state()
        except NotImplementedError:
            return None
        if declared is not None or state is None:
            return declared
        return spaces.Box(-np.inf, np.inf, np.shape(state), np.float32)


def _multiwalker_state(env: Any, world: Any) -> Any:
    """multiwalker's own `state()` raises once a walker has fallen. Here its part is zeros."""
    if all(walker.hull is not None for walker in world.walkers):
        return env.state()
    package = [*world.package.position, world.package.angle]
    size = (env.state_space.shape[0] - len(package)) // len(world.walkers)
    parts = [np.zeros(size) if w.hull is None else w.get_observation() for w in world.walkers]
    return np.concatenate([*parts, package])


class ParallelGame(_PettingZooGame):
    """All who are in the env's `agents` act at once."""

    def __init__(self, env: Any) -> None:
        core = getattr(env, "unwrapped", env)
        limit = declared_limit(core, "max_cycles", "max_episode_steps")
        super().__init__(env, limit or declared_limit(getattr(core, "env", None), "max_cycles"))
        self._steps = ParallelSteps(self._dicts, self._state)

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        obs, infos = unpack(self.reset_env(seed, options), 2, "reset")
        return self._steps.read_first(getattr(self.env, "agents", obs), obs, infos)

    def step(self, actions: Sequence[Any]) -> Timestep:
        result = unpack(self.env.step(self._dicts.acting(actions)), 5, "step")
        return self._steps.read(getattr(self.env, "agents", result[0]), result)


class TurnBasedGame(_PettingZooGame):
    """One step is one move."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, None)  # max_cycles counts rounds, not moves
        self._turns = Turns(env, self._dicts, self._state)

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        self.reset_env(seed, options)
        return self._turns.first()

    def step(self, actions: Sequence[Any]) -> Timestep:
        return self._turns.play(actions)
