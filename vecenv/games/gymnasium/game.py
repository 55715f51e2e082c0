"""Gymnasium envs: one agent, or a tuple of agents as in lbforaging and rware."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gymnasium import spaces

from vecenv.core.game import Game, GameSpec, Timestep
from vecenv.core.spaces import zeros
from vecenv.core.wrappers import owner
from vecenv.games.common.foreign_game import ForeignGame, declared_limit, unpack
from vecenv.games.common.introspection import has_methods
from vecenv.games.gymnasium.steps import SingleAgentSteps, TupleSteps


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
    """Reads an env's declarations. Its subclasses take `first` and `step` from steps.py."""

    first: Callable[[Any, Any], Timestep]

    def __init__(self, env: Any, observations: Sequence[Any], actions: Sequence[Any]) -> None:
        super().__init__(env)
        registration = getattr(env, "spec", None)
        name = getattr(registration, "id", None)
        self.state_method = getattr(owner(env, "state"), "state", None)
        state_space = getattr(owner(env, "state_space"), "state_space", None)
        if not callable(self.state_method) or state_space is None:
            self.state_method = state_space = None
        masks = getattr(owner(env, "action_masks"), "action_masks", None)
        self.mask_method = masks if callable(masks) else None
        self.has_masks = any(isinstance(space, spaces.Discrete) for space in actions)
        self.own_limit = declared_limit(
            self.core, "_max_episode_steps", "max_episode_steps", "max_steps", "episode_limit"
        )
        wrapper_limit = declared_limit(owner(env, "_max_episode_steps"), "_max_episode_steps")
        self.spec = GameSpec(
            [f"agent_{index}" for index in range(len(actions))],
            list(observations),
            list(actions),
            state_space,
            min(filter(None, (wrapper_limit, self.own_limit)), default=None),
            name=f"gym:{name}" if name else None,
            truncates_itself=True,
        )

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        return self.first(*unpack(self.reset_env(seed, options), 2, "reset"))


class SingleAgentGame(SingleAgentSteps, _GymnasiumGame):
    """An ordinary Gymnasium env, as a game of one agent."""

    def __init__(self, env: Any) -> None:
        _GymnasiumGame.__init__(self, env, [env.observation_space], [env.action_space])


class TupleGame(TupleSteps, _GymnasiumGame):
    """An env whose observations and actions are tuples with an entry per agent."""

    def __init__(self, env: Any) -> None:
        _GymnasiumGame.__init__(self, env, env.observation_space, env.action_space)
        self.idle_actions = [_idle_action(space) for space in env.action_space]


def _idle_action(space: Any) -> Any:
    if isinstance(space, spaces.Discrete):
        return int(space.start)
    return zeros(space)
