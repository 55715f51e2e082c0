"""Gymnasium envs: one agent, or a tuple of agents as in lbforaging and rware."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.core.game import Game, GameSpec, Timestep
from vecenv.core.spaces import zeros
from vecenv.core.spec import MASK_KEY
from vecenv.core.wrappers import owner
from vecenv.games.common.foreign_game import ForeignGame, declared_limit, says_timed_out, unpack
from vecenv.games.common.introspection import has_methods


def adapt(env: Any) -> Game | None:
    observation, action = (
        getattr(env, f"{kind}_space", None) for kind in ("observation", "action")
    )
    if not has_methods(env, "reset", "step") or observation is None or action is None:
        return None
    by_agent = (
        isinstance(observation, spaces.Tuple)
        and isinstance(action, spaces.Tuple)
        and len(observation) == len(action)
        and getattr(getattr(env, "unwrapped", env), "n_agents", len(action)) == len(action)
    )
    return TupleGame(env) if by_agent else SingleAgentGame(env)


class _GymnasiumGame(ForeignGame):
    def __init__(self, env: Any, observations: Sequence[Any], actions: Sequence[Any]) -> None:
        super().__init__(env)
        registration = getattr(env, "spec", None)
        name = getattr(registration, "id", None)
        self._state = getattr(owner(env, "state"), "state", None)
        state_space = getattr(owner(env, "state_space"), "state_space", None)
        if not callable(self._state) or state_space is None:
            self._state = state_space = None
        self._masks = getattr(owner(env, "action_masks"), "action_masks", None)
        self._own_limit = declared_limit(
            self.core, "_max_episode_steps", "max_episode_steps", "max_steps", "episode_limit"
        )
        wrapper_limit = declared_limit(owner(env, "_max_episode_steps"), "_max_episode_steps")
        self.spec = GameSpec(
            [f"agent_{index}" for index in range(len(actions))],
            list(observations),
            list(actions),
            state_space,
            min(filter(None, (wrapper_limit, self._own_limit)), default=None),
            name=f"gym:{name}" if name else None,
            truncates_itself=True,
        )
        self._discrete = any(isinstance(space, spaces.Discrete) for space in actions)

    def _mask(self, info: Any) -> Any:
        if not self._discrete:
            return None
        if isinstance(info, Mapping) and MASK_KEY in info:
            return info[MASK_KEY]
        return self._masks() if callable(self._masks) else None


class SingleAgentGame(_GymnasiumGame):
    def __init__(self, env: Any) -> None:
        super().__init__(env, [env.observation_space], [env.action_space])

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        obs, info = unpack(self.reset_env(seed, options), 2, "reset")
        return self._show(obs, 0.0, False, False, info)

    def step(self, actions: Sequence[Any]) -> Timestep:
        return self._show(*unpack(self.env.step(actions[0]), 5, "step"))

    def _show(self, obs: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Timestep:
        if obs is None:
            raise ValueError("the env returned None as its observation")
        if terminated and says_timed_out(info):
            terminated, truncated = False, True
        mask = self._mask(info)
        return Timestep(
            (obs,),
            reward,
            bool(terminated),
            bool(truncated),
            self._state and self._state(),
            None if mask is None else (mask,),
            info=info,
        )


class TupleGame(_GymnasiumGame):
    def __init__(self, env: Any) -> None:
        super().__init__(env, env.observation_space, env.action_space)
        # The env wants a whole tuple, even when an agent has left.
        self._idle_actions = [_idle_action(space) for space in env.action_space]
        self._steps = 0

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        obs, info = unpack(self.reset_env(seed, options), 2, "reset")
        self._steps = 0
        state = self._state and self._state()
        return Timestep(obs, state=state, avail_actions=self._mask(info), info=info)

    def step(self, actions: Sequence[Any]) -> Timestep:
        pairs = zip(actions, self._idle_actions, strict=True)
        chosen = tuple([idle if action is None else action for action, idle in pairs])
        obs, rewards, terminated, truncated, info = unpack(self.env.step(chosen), 5, "step")
        self._steps += 1
        if self._steps == self._own_limit and np.all(terminated) and not self._solved():
            terminated, truncated = False, True  # these games report their limit as terminated
        state = self._state and self._state()
        return Timestep(obs, rewards, terminated, truncated, state, self._mask(info), info=info)

    def _solved(self) -> bool:
        """In lbforaging, the last food can be taken on the very last step."""
        field = getattr(self.core, "field", None)
        return isinstance(field, np.ndarray) and not field.any()


def _idle_action(space: Any) -> Any:
    if isinstance(space, spaces.Discrete):
        return int(space.start)
    return zeros(space)
