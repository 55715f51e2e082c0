"""Gymnasium envs: one agent, or a tuple of agents as in lbforaging and rware."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gymnasium import spaces

from vecenv.games.common.foreign_game import ForeignGame, any_limit, declared_limit
from vecenv.games.common.global_state import GlobalState
from vecenv.games.common.introspection import has_methods
from vecenv.games.common.old_interfaces import OldInterface
from vecenv.games.gymnasium.steps import SingleAgentSteps, TupleSteps
from vecenv.spec.game import Game, GameSpec, Timestep
from vecenv.spec.groups import idle_action
from vecenv.spec.masks import has_masks
from vecenv.spec.spaces import from_gym
from vecenv.spec.wrappers import owner
from vecenv.supervisor.env_context import wants_state


def adapt(env: Any) -> Game | None:
    observation, action = (
        getattr(env, f"{kind}_space", None) for kind in ("observation", "action")
    )
    if not has_methods(env, "reset", "step") or observation is None or action is None:
        return None
    observation, action = from_gym(observation), from_gym(action)
    if _is_by_agent(env, observation, action):
        return TupleGame(env, observation, action)
    return SingleAgentGame(env, observation, action)


def _is_by_agent(env: Any, observation: Any, action: Any) -> bool:
    tuples = isinstance(observation, spaces.Tuple) and isinstance(action, spaces.Tuple)
    if not tuples or len(observation) != len(action):
        return False
    return _declared_agents(env) in (None, len(action))


def _declared_agents(env: Any) -> Any:
    for name in ("n_agents", "num_agents"):
        for layer in (getattr(env, "unwrapped", env), owner(env, name)):
            if hasattr(layer, name):
                return getattr(layer, name)
    return None


class _GymnasiumGame(ForeignGame):
    """Reads an env's declarations. Its subclasses take `first` and `step` from steps.py."""

    first: Callable[[Any, Any], Timestep]
    old: OldInterface

    def __init__(self, env: Any, observations: Sequence[Any], actions: Sequence[Any]) -> None:
        super().__init__(env)
        registration = getattr(env, "spec", None)
        name = getattr(registration, "id", None)
        state = getattr(owner(env, "state"), "state", None)
        state_space = getattr(owner(env, "state_space"), "state_space", None)
        if not callable(state) or state_space is None or not wants_state():
            state = state_space = None
        self.global_state, self.has_state = GlobalState(state), state is not None
        masks = getattr(owner(env, "action_masks"), "action_masks", None)
        self.mask_method = masks if callable(masks) else None
        self.has_masks = any(map(has_masks, actions))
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
        return self.first(*self.old.first(self.reset_env(seed, options)))


class SingleAgentGame(SingleAgentSteps, _GymnasiumGame):
    """An ordinary Gymnasium env, as a game of one agent."""

    def __init__(self, env: Any, observation: Any, action: Any) -> None:
        _GymnasiumGame.__init__(self, env, [observation], [action])
        self.old = OldInterface(any_limit(self.core), observation)


class TupleGame(TupleSteps, _GymnasiumGame):
    """An env whose observations and actions are tuples with an entry per agent."""

    def __init__(self, env: Any, observations: Any, actions: Any) -> None:
        _GymnasiumGame.__init__(self, env, observations, actions)
        # `TupleSteps.step` judges `own_limit` itself, since a game may be solved on its last step.
        self.old = OldInterface(None if self.own_limit else any_limit(self.core), observations)
        self.idle_actions = [idle_action(self.spec, space) for space in actions]
        self.may_be_one_agent = len(actions) > 1 and _declared_agents(env) is None
