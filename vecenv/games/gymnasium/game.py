"""Gymnasium envs: one agent, or several in tuples (lbforaging, rware) or in dicts (multigrid)."""

from __future__ import annotations

import copy
import functools
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.errors import GameFault
from vecenv.games.common.agent_dicts import AgentDicts
from vecenv.games.common.dict_steps import DictSteps
from vecenv.games.common.foreign_game import ForeignGame, any_limit, declared_limit
from vecenv.games.common.global_state import GlobalState
from vecenv.games.common.introspection import declared_agents
from vecenv.games.common.naming import agent_names
from vecenv.games.common.old_interfaces import OldInterface
from vecenv.games.common.probing import declared_state, probing
from vecenv.games.common.seeding import building_seed
from vecenv.games.gymnasium.steps import SingleAgentSteps, TupleSteps
from vecenv.spec.game import Game, GameSpec, Timestep
from vecenv.spec.groups import MASK_KEY, idle_action
from vecenv.spec.masks import MaskReader, branch_offsets, branch_sizes, has_masks
from vecenv.spec.spaces import choices, from_gym, leaves, nest
from vecenv.spec.wrappers import owner


class _GymnasiumGame(ForeignGame):
    """Reads an env's declarations. Its subclasses take `first` and `step` from steps.py."""

    first: Callable[[Any, Any], Timestep]
    old: OldInterface
    mask_method: Any

    def __init__(
        self,
        env: Any,
        observations: Sequence[Any],
        actions: Sequence[Any],
        agents: Sequence[Any] = (),
    ) -> None:
        super().__init__(env)
        registration = getattr(env, "spec", None)
        name = getattr(registration, "id", None)
        state, state_space = declared_state(env)
        self.global_state, self.has_state = GlobalState(state, state_space), state is not None
        masks = getattr(owner(env, "action_masks"), "action_masks", None)
        self.mask_method = functools.partial(self._first_masks, masks) if callable(masks) else None
        self.has_masks = any(map(has_masks, actions))
        self.own_limit = declared_limit(
            self.core, "_max_episode_steps", "max_episode_steps", "max_steps", "episode_limit"
        )
        wrapper_limit = declared_limit(owner(env, "_max_episode_steps"), "_max_episode_steps")
        self.spec = GameSpec(
            agents or agent_names(len(actions)),
            list(observations),
            list(actions),
            state_space,
            min(filter(None, (wrapper_limit, self.own_limit)), default=None),
            name=f"gym:{name}" if name else None,
            truncates_itself=True,
        )

    def _first_masks(self, method: Callable[[], Any]) -> Any:
        """A method of this name need not be meant for vecenv. Once it has worked, it is."""
        remedy = "To play without masks, set the env's action_masks to None in its factory"
        with probing(f"get the masks of {type(self.core).__name__} from action_masks()", remedy):
            masks = method()
        self.mask_method = method
        return masks

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        return self.first(*self.old.first(self.reset_env(seed, options)))


class SingleAgentGame(SingleAgentSteps, _GymnasiumGame):
    """An ordinary Gymnasium env, as a game of one agent."""

    def __init__(self, env: Any) -> None:
        observation, action = _spaces(env)
        _GymnasiumGame.__init__(self, env, [observation], [action])
        self.old = OldInterface(any_limit(self.core), observation)


class TupleGame(TupleSteps, _GymnasiumGame):
    """An env whose observations and actions are tuples with an entry per agent."""

    def __init__(self, env: Any, declared: tuple[Any, Any] | None = None) -> None:
        observations, actions = declared or _spaces(env)
        _GymnasiumGame.__init__(self, env, observations, actions)
        # `TupleSteps.step` judges `own_limit` itself, since a game may be solved on its last step.
        self.old = OldInterface(None if self.own_limit else any_limit(self.core), observations)
        self.idle_actions = [idle_action(self.spec, space) for space in actions]
        self.may_be_one_agent = len(actions) > 1 and declared_agents(env) is None
        self.pack = None


class DictGame(_GymnasiumGame):
    """An env whose observations, actions and rewards are dicts by agent."""

    def __init__(self, env: Any) -> None:
        observations, actions = _spaces(env)
        agents = list(actions.spaces)
        self._dicts = dicts = AgentDicts(agents)
        each = dicts.listed(observations.spaces, None), dicts.listed(actions.spaces, None)
        super().__init__(env, *each, agents)
        self.old = OldInterface(any_limit(self.core))
        self._steps = DictSteps(dicts, self.global_state, self.core)
        self._idle_actions = {agent: idle_action(self.spec, actions[agent]) for agent in agents}
        self._observers: Sequence[Any] = ()
        self._ended: set[Any] = set()  # and observed ever since

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        obs, info = self.old.first(self.reset_env(seed, options))
        self._ended = set()
        return self._completed(self._steps.first(obs, info), obs)

    def step(self, actions: Sequence[Any]) -> Timestep:
        chosen = self._dicts.acting(actions)
        if len(chosen) < len(self._observers):  # multigrid wants an action of those who have left
            chosen = {name: chosen.get(name, self._idle_actions[name]) for name in self._observers}
        obs, *results = self.old.step(self.env.step(chosen))
        ended = self._ended
        playing = {name: obs[name] for name in obs if name not in ended} if ended else obs
        timestep = self._steps.read(playing, *results)
        self._ended = self._steps.gone.intersection(obs) - self._steps.alive
        return self._completed(timestep, obs)

    def _completed(self, timestep: Timestep, obs: Any) -> Timestep:
        self._observers = tuple(obs)
        if timestep.avail_actions is not None or self.mask_method is None or not self.has_masks:
            return timestep
        masks = self.mask_method()
        by_agent = isinstance(masks, Mapping)
        return timestep._replace(
            avail_actions=self._dicts.listed(masks, None) if by_agent else masks
        )


def by_trial(env: Any) -> Game:
    """For Dict spaces with equal keys, which may be agents or the parts of one: a step tells."""
    generators = random.getstate(), np.random.get_state(legacy=False)
    try:
        game = DictGame(env)
        actions = _legal_actions(game.spec, game.reset(building_seed.get(), None))
        rewards_and_flags = env.step(actions)[1:-1]
    except GameFault:
        raise
    except Exception:  # if it has agents all the same, its first real step says so
        rewards_and_flags = ()
    random.setstate(generators[0])
    np.random.set_state(generators[1])
    has_agents = any(isinstance(each, Mapping) for each in rewards_and_flags)
    return DictGame(env) if has_agents else SingleAgentGame(env)


def _legal_actions(spec: GameSpec, first: Timestep) -> dict[Any, Any]:
    """For those who are observed: the first choices that their masks allow, and random numbers."""
    masks = [None] * len(spec.agents) if first.avail_actions is None else first.avail_actions
    actions = {}
    for agent, space, obs, mask in zip(
        spec.agents, copy.deepcopy(spec.action_spaces), first.obs, masks, strict=True
    ):
        if obs is None:
            continue
        if mask is None and isinstance(obs, Mapping):
            mask = obs.get(MASK_KEY)
        space.seed(0)
        allowed, values = iter(MaskReader(space).read(mask)), []
        for leaf in leaves(space):
            if (sizes := branch_sizes(leaf)) is None or (bounds := choices(leaf.space)) is None:
                values.append(leaf.space.sample())
                continue
            branches = np.split(next(allowed), branch_offsets(sizes)[1:])
            chosen = np.reshape([branch.argmax() for branch in branches], leaf.shape) + bounds[0]
            values.append(chosen.astype(leaf.dtype))
        actions[agent] = nest(space, values)
    return actions


def _spaces(env: Any) -> tuple[Any, Any]:
    return from_gym(env.observation_space), from_gym(env.action_space)
