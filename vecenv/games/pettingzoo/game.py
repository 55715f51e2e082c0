"""PettingZoo's parallel and turn-based (AEC) envs."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.core.errors import ConfigError
from vecenv.core.game import Game, GameSpec, Timestep
from vecenv.core.speedups import native
from vecenv.games.common.foreign_game import (
    ForeignGame,
    declared_limit,
    in_order,
    masks_in,
    says_timed_out,
    unpack,
)
from vecenv.games.common.introspection import has_methods, takes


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

    def _check_known(self, present: Sequence[Any]) -> None:
        if strangers := set(present).difference(self.agents):
            raise ConfigError(f"{strangers} are in agents, but not in possible_agents")


def _multiwalker_state(env: Any, world: Any) -> Any:
    """multiwalker's own `state()` raises once a walker has fallen. Here its part is zeros."""
    if all(walker.hull is not None for walker in world.walkers):
        return env.state()
    package = [*world.package.position, world.package.angle]
    size = (env.state_space.shape[0] - len(package)) // len(world.walkers)
    parts = [np.zeros(size) if w.hull is None else w.get_observation() for w in world.walkers]
    return np.concatenate([*parts, package])


class ParallelGame(_PettingZooGame):
    def __init__(self, env: Any) -> None:
        core = getattr(env, "unwrapped", env)
        limit = declared_limit(core, "max_cycles", "max_episode_steps")
        super().__init__(env, limit or declared_limit(getattr(core, "env", None), "max_cycles"))
        self._in_order = in_order(self.agents)
        self._present: set[Any] = set()
        self._everyone = False
        self._roster = dict.fromkeys(self.agents)

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        obs, infos = unpack(self.reset_env(seed, options), 2, "reset")
        self._present = set()
        return self._changed(obs, {}, {}, {}, infos)

    def step(self, actions: Sequence[Any]) -> Timestep:
        env, agents = self.env, self.agents
        if not self._everyone:
            chosen = {a: x for a, x in zip(agents, actions, strict=True) if x is not None}
            return self._changed(*unpack(env.step(chosen), 5, "step"))
        keyed = native and native.key_by_agent(self._roster, actions)
        result = env.step(keyed or dict(zip(agents, actions)))  # noqa: B905 - the keyword is slow
        if len(getattr(env, "agents", ())) == len(agents):
            step = native and native.read_parallel_step(result, agents, Timestep, self._state)
            if step := step or self._unchanged(result):
                return step
        return self._changed(*unpack(result, 5, "step"))

    def _unchanged(self, result: Any) -> Timestep | None:
        """An ordinary step's timestep. For any other, `_changed` copes or says what is wrong."""
        try:
            obs, rewards, terminated, truncated, infos = result
            if any(terminated.values()) or any(truncated.values()):
                return None
            seen, earned = self._in_order(obs), self._in_order(rewards)
            masks = masks_in(infos, self.agents)
            if type(None) in map(type, seen):
                return None
        except (AttributeError, KeyError, TypeError, ValueError):
            return None
        state = self._state and self._state()
        return Timestep(seen, earned, False, False, state, masks, None, None, infos)

    def _changed(
        self, obs: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> Timestep:
        """The timestep of any step on which someone is absent, arrives or leaves."""
        agents = self.agents
        listed = set(getattr(self.env, "agents", obs))
        self._check_known(list(listed))
        flagged = {agent for agent in agents if terminated.get(agent) or truncated.get(agent)}
        vanished = self._present - listed - flagged
        self._present = listed - flagged
        self._everyone = len(self._present) == len(agents)
        if unseen := [agent for agent in self._present if obs.get(agent) is None]:
            raise ConfigError(f"agent {unseen[0]!r} is in agents, but has no observation")
        late = {a for a in flagged if infos and says_timed_out(infos.get(a))}
        return Timestep(
            obs=[obs.get(agent) for agent in agents],
            rewards=[rewards.get(agent, 0.0) for agent in agents],
            terminated=[
                (bool(terminated.get(a)) and a not in late) or a in vanished for a in agents
            ],
            truncated=[bool(truncated.get(agent)) or agent in late for agent in agents],
            state=self._state and self._state(),
            avail_actions=masks_in(infos, agents),
            alive=[agent in listed or (agent in flagged and agent in obs) for agent in agents],
            info=infos,
        )


class TurnBasedGame(_PettingZooGame):
    """One step is one move. The `step(None)` calls that remove finished agents are made here."""

    def __init__(self, env: Any) -> None:
        super().__init__(env, None)  # max_cycles counts rounds, not moves
        self._gone: set[Any] = set()

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        self.reset_env(seed, options)
        self._gone = set()
        return self._show({})

    def step(self, actions: Sequence[Any]) -> Timestep:
        self.env.step(actions[self._mover])
        return self._show(dict(self.env.rewards))

    def _show(self, rewards: Mapping[Any, float]) -> Timestep:
        env, agents = self.env, self.agents
        self._check_known(env.agents)
        terminated = {agent for agent in env.agents if env.terminations[agent]}
        truncated = {agent for agent in env.agents if env.truncations[agent]}
        present, leaving = set(env.agents), (terminated | truncated) - self._gone
        self._gone = terminated | truncated
        # Copied, because a game may build every agent's view in one array.
        obs = {agent: copy.deepcopy(env.observe(agent)) for agent in agents if agent in leaving}
        infos = dict(env.infos)
        if present - self._gone:
            for _ in range(len(self._gone)):
                if env.agent_selection in self._gone:
                    env.step(None)
            mover = env.agent_selection
            self._mover = agents.index(mover)
            obs[mover] = env.observe(mover)
            infos.update(env.infos)
        return Timestep(
            obs=[obs.get(agent) for agent in agents],
            rewards=[rewards.get(agent, 0.0) for agent in agents],
            terminated=[agent in terminated for agent in agents],
            truncated=[agent in truncated for agent in agents],
            state=self._state and self._state(),
            avail_actions=masks_in(infos, agents),
            alive=[agent in present for agent in agents],
            acting=[agent in obs for agent in agents],
            info=infos,
        )
