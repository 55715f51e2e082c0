"""Envs written for on-policy (MAPPO) and HARL, whose spaces and results are lists by agent.

In the usual form `reset` gives (obs, share_obs, available_actions), and `step` six values. In the
short form, that of on-policy's particle games and Football, they give obs and four values.
That is Gymnasium's tuple of agents, but for the form of the actions, and for the state.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.arguments import is_list
from vecenv.errors import ConfigError
from vecenv.games.common.foreign_game import any_limit, declared_limit
from vecenv.games.common.introspection import attribute, class_names, takes
from vecenv.games.common.old_interfaces import says_timed_out
from vecenv.games.common.probing import FOR_THE_STATE, check_state, probing_state
from vecenv.games.gymnasium.game import TupleGame
from vecenv.spec.family import Family
from vecenv.spec.game import Timestep
from vecenv.spec.nested import to_array
from vecenv.spec.spaces import from_gym
from vecenv.supervisor.env_context import wants_state

_TIMED_OUT = "bad_transition"


class OnPolicyGame(TupleGame):
    """In the usual form, an agent that is done early is dead, and still shares in the rewards."""

    def __init__(self, env: Any) -> None:
        if takes(env.reset, "choose"):
            raise ConfigError("its players take turns, as in on-policy's Hanabi")
        self._actions = list(map(_space, env.action_space))
        observations = spaces.Tuple(map(_space, env.observation_space))
        super().__init__(env, (observations, self._actions))
        self.own_limit = self.own_limit or declared_limit(self.core, "world_length")
        self.may_be_one_agent = False
        self.spec = dataclasses.replace(
            self.spec,
            max_episode_steps=self.spec.max_episode_steps or any_limit(self.core) or self.own_limit,
            family=None if attribute(env, "battles_won") is None else Family("smac", outcome="won"),
        )
        self._are_discrete = all(isinstance(space, spaces.Discrete) for space in self._actions)
        self._takes_one_hot = attribute(env, "discrete_action_input") not in (None, True)
        self._has_one_state = attribute(env, "state_type") == "EP"
        self._is_short = False
        self._avail: Any = None
        self._alive: list[bool] = []
        self._played = 0
        if wants_state():
            with probing_state(env):
                self.spec = dataclasses.replace(self.spec, state_space=self._find_state_space())

    def _find_state_space(self) -> Space[Any] | None:
        """Only a reset shows which form the env has. Its values decide nothing: they vary."""
        declared = list(map(_space, self.env.share_observation_space))
        space, result = declared[0], self.reset_early(FOR_THE_STATE)
        if not self._has_three_parts(result):  # its runner lays the observations side by side
            sizes = [math.prod(each.shape or (0,)) for each in self.spec.observation_spaces]
            fits = not self.has_state and space.shape == (sum(sizes),)
            return space if fits else self.spec.state_space
        obs, shared, _ = result
        if self._has_one_state:
            shared = shared[0]
        elif isinstance(space, spaces.Box) and all(each == space for each in declared):
            low, high = (np.stack([bound] * len(obs)) for bound in (space.low, space.high))
            space = spaces.Box(low, high, dtype=space.dtype.type)
        else:
            space = spaces.Tuple(declared)
        check_state(shared, space)
        return space

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        result = self.reset_env(seed, options)
        self._is_short = not self._has_three_parts(result)
        if self._is_short:
            obs, info = self.old.first(result)
            # A reset that gives an info is Gymnasium's, as are nested actions: both mean a tuple.
            is_theirs = obs is result and all(each.shape is not None for each in self._actions)
            self.pack = self._joined if is_theirs else None
            return self._completed(self.first(obs, info))
        obs, shared, self._avail = result
        self._played, self._alive = 0, [True] * len(self._actions)
        return Timestep(obs, state=self._state(shared), avail_actions=self._avail)

    def _has_three_parts(self, result: Any) -> bool:
        """Rather than being the observations of three agents."""
        if not isinstance(result, (list, tuple)) or len(result) != 3:
            return False
        if len(self._actions) != 3:
            return True
        if isinstance(first := result[0], Mapping) or not hasattr(first, "__len__"):
            return False
        return np.ndim(first[0]) == len(self.spec.observation_spaces[0].shape or ())

    def step(self, actions: Sequence[Any]) -> Timestep:
        if self._is_short:
            return self._completed(super().step(actions))
        if not all(self._alive):
            actions = [self._idle(at) if each is None else each for at, each in enumerate(actions)]
        result = self.env.step(self._joined(actions))
        self._played += 1
        if len(result) != 6:
            raise ConfigError(
                "step() must return (obs, share_obs, rewards, dones, infos, available_actions), or "
                f"(obs, rewards, dones, infos) if reset() gives only obs, not {len(result)} values"
            )
        obs, shared, rewards, dones, infos, self._avail = result
        count, dones = len(actions), to_array(dones).ravel().tolist()
        is_over = all(dones)
        ends: Any = False
        cut = is_over and self._timed_out(infos)
        if not is_over:
            self._alive = [not done for done in dones] * (count if len(dones) == 1 else 1)
        elif not cut:
            ends = [True] * count
        state, earned = self._state(shared), to_array(rewards).ravel()
        return Timestep(
            obs,
            earned,
            ends,
            cut,
            state,
            self._avail,
            self._alive,
            None,
            self._keyed(infos),
            is_over,
        )

    def _completed(self, timestep: Timestep) -> Timestep:
        """A timestep of the short form, with its state and with infos by agent."""
        state = timestep.state
        if self.spec.state_space is not None and not self.has_state:
            state = np.concatenate(timestep.obs, axis=None)
        return timestep._replace(state=state, info=self._keyed(timestep.info))

    def _keyed(self, infos: Any) -> Any:
        if infos is None or isinstance(infos, Mapping):
            return infos
        return dict(zip(self.spec.agents, infos, strict=False))

    def _joined(self, actions: Sequence[Any]) -> Any:
        """The actions as the env's own runner sends them."""
        if self._takes_one_hot:
            actions = list(map(_one_hot, self._actions, actions))
        elif self._are_discrete:
            return np.array(actions) if self._is_short else np.array(actions)[:, None]
        rows = [np.atleast_1d(action) for action in actions]
        return np.array(rows) if len({row.shape for row in rows}) == 1 else rows

    def _idle(self, agent: int) -> Any:
        """These envs want a legal action of the dead too."""
        mask = None if self._avail is None else self._avail[agent]
        if mask is not None and isinstance(self._actions[agent], spaces.Discrete):
            return int(np.argmax(mask))
        return self.idle_actions[agent]

    def _timed_out(self, infos: Any) -> bool:
        info = infos if infos is None or isinstance(infos, Mapping) else next(iter(infos), None)
        if isinstance(info, Mapping) and _TIMED_OUT in info:
            return bool(info[_TIMED_OUT])
        return says_timed_out(info) or self._played == self.spec.max_episode_steps

    def _state(self, shared: Any) -> Any:
        if self.spec.state_space is None:
            return None
        return shared[0] if self._has_one_state else shared

    def render(self) -> Any:
        pictures = super().render()  # the particle games draw one for each viewer
        return pictures[0] if isinstance(pictures, list) and pictures else pictures


def _space(declared: Any) -> Space[Any]:
    """Their SMAC declares a list instead: a size, and then how its features are laid out."""
    if is_list(declared) and len(declared) and isinstance(declared[0], Integral):
        shape = declared if isinstance(declared[-1], Integral) else declared[:1]
        return spaces.Box(-np.inf, np.inf, tuple(map(int, shape)), np.float32)
    if "MultiDiscrete" in class_names(declared) and not hasattr(declared, "nvec"):
        return spaces.MultiDiscrete(declared.high - declared.low + 1)  # the particle games' own
    return from_gym(declared)


def _one_hot(space: Space[Any], action: Any) -> Any:
    if isinstance(space, spaces.MultiDiscrete):
        return np.concatenate(
            [np.eye(size)[at] for size, at in zip(space.nvec, action, strict=True)]
        )
    if not isinstance(space, spaces.Discrete):
        return action
    row = np.zeros(space.n)
    row[action] = 1
    return row
