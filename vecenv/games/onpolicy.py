"""Envs written for on-policy (MAPPO) and HARL, whose spaces and results are lists by agent.

In the usual form `reset` gives (obs, share_obs, available_actions), and `step` six values. In the
short form, that of on-policy's particle games and Football, they give obs and four values.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.errors import ConfigError
from vecenv.games.common.foreign_game import ForeignGame, any_limit, declared_limit
from vecenv.games.common.introspection import class_names, reset_takes_seed, takes
from vecenv.games.common.old_interfaces import OldInterface, says_timed_out
from vecenv.games.common.probing import check_state, probing_state
from vecenv.spec.family import Family
from vecenv.spec.game import GameSpec, Timestep
from vecenv.spec.groups import idle_action
from vecenv.spec.nested import to_array
from vecenv.spec.spaces import from_gym
from vecenv.supervisor.env_context import notify, wants_state

_TIMED_OUT = "bad_transition"


class OnPolicyGame(ForeignGame):
    """An agent that is done before the others is dead: it still shares in the team's rewards."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        if takes(env.reset, "choose"):
            raise ConfigError("its players take turns, as in on-policy's Hanabi")
        self._actions = list(map(_space, env.action_space))
        self.spec = GameSpec(
            [f"agent_{index}" for index in range(len(self._actions))],
            list(map(_space, env.observation_space)),
            self._actions,
            max_episode_steps=any_limit(self.core) or declared_limit(self.core, "world_length"),
            family=Family("smac", outcome="won") if hasattr(env, "battles_won") else None,
            truncates_itself=True,
        )
        self._old = OldInterface(None, spaces.Tuple(self.spec.observation_spaces))
        self._idle_actions = [idle_action(self.spec, space) for space in self._actions]
        self._are_discrete = all(isinstance(space, spaces.Discrete) for space in self._actions)
        self._takes_one_hot = not getattr(env, "discrete_action_input", True)
        self._is_short = self._has_one_state = False
        self._masks: Any = None
        self._alive: list[bool] = []
        self._steps = 0
        if wants_state():
            with probing_state(env):
                self.spec = dataclasses.replace(self.spec, state_space=self._find_state_space())

    def _find_state_space(self) -> Space[Any] | None:
        """Only a reset shows which form the env has, and whether its agents share one state."""
        declared = list(map(_space, self.env.share_observation_space))
        obs, shared, _ = self._read_first(self.reset_early())
        if self._is_short:  # its runner lays the observations side by side
            sizes = [math.prod(space.shape or (0,)) for space in self.spec.observation_spaces]
            return declared[0] if declared[0].shape == (sum(sizes),) else None
        space = declared[0]
        self._has_one_state = _are_alike(shared)
        if self._has_one_state:
            shared = shared[0]
        elif isinstance(space, spaces.Box) and all(each == space for each in declared):
            low, high = (np.stack([bound] * len(obs)) for bound in (space.low, space.high))
            space = spaces.Box(low, high, dtype=space.dtype.type)
        else:
            space = spaces.Tuple(declared)
        check_state(shared, space)
        return space

    def accepts_seed(self) -> bool:
        return reset_takes_seed(self.env)

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        obs, shared, self._masks = self._read_first(self.reset_env(seed, options))
        self._steps, self._alive = 0, [True] * len(self._actions)
        return Timestep(obs, state=self._state(obs, shared), avail_actions=self._masks)

    def _read_first(self, result: Any) -> tuple[Any, Any, Any]:
        self._is_short = not self._has_three_parts(result)
        return (self._old.first(result)[0], None, None) if self._is_short else tuple(result)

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
        result = self.env.step(self._joined(actions))
        self._steps += 1
        if len(result) != (4 if self._is_short else 6):
            raise ConfigError(
                "step() must return (obs, share_obs, rewards, dones, infos, available_actions), or "
                f"(obs, rewards, dones, infos) if reset() gives only obs, not {len(result)} values"
            )
        if self._is_short:
            (obs, rewards, dones, infos), shared = result, None
        else:
            obs, shared, rewards, dones, infos, self._masks = result
        count, dones = len(actions), to_array(dones).ravel().tolist()
        is_over = all(dones)
        ends: Any = False
        cut = is_over and self._timed_out(infos)
        if not is_over:
            self._alive = [not done for done in dones] * (count if len(dones) == 1 else 1)
        elif not cut:
            ends = [True] * count
        if infos is not None and not isinstance(infos, dict):
            infos = dict(zip(self.spec.agents, infos, strict=False))
        state, earned = self._state(obs, shared), to_array(rewards).ravel()
        return Timestep(
            obs, earned, ends, cut, state, self._masks, self._alive, None, infos, is_over
        )

    def _joined(self, actions: Sequence[Any]) -> Any:
        """The actions as the env's own runner sends them."""
        if not all(self._alive):
            actions = [self._idle(at) if each is None else each for at, each in enumerate(actions)]
        if self._takes_one_hot:
            actions = list(map(_one_hot, self._actions, actions))
        elif self._are_discrete:
            return np.array(actions) if self._is_short else np.array(actions)[:, None]
        rows = [np.atleast_1d(action) for action in actions]
        return np.array(rows) if len({row.shape for row in rows}) == 1 else rows

    def _idle(self, agent: int) -> Any:
        """These envs want a legal action of the dead too."""
        mask = None if self._masks is None else self._masks[agent]
        if mask is not None and isinstance(self._actions[agent], spaces.Discrete):
            return int(np.argmax(mask))
        return self._idle_actions[agent]

    def _timed_out(self, infos: Any) -> bool:
        info = infos if infos is None or isinstance(infos, Mapping) else next(iter(infos), None)
        if isinstance(info, Mapping) and _TIMED_OUT in info:
            return bool(info[_TIMED_OUT])
        return says_timed_out(info) or self._steps == self.spec.max_episode_steps

    def _state(self, obs: Any, shared: Any) -> Any:
        if self.spec.state_space is None:
            return None
        if self._is_short:
            return np.concatenate(obs, axis=None)
        if not self._has_one_state:
            return shared
        if not _are_alike(shared):
            notify(
                "share_obs",
                "the agents' share_obs were equal in the first frame but now differ, and the state "
                "holds only the first agent's",
            )
        return shared[0]

    def render(self) -> Any:
        pictures = super().render()  # the particle games draw one for each viewer
        return pictures[0] if isinstance(pictures, list) and pictures else pictures


def _space(declared: Any) -> Space[Any]:
    """Their SMAC declares a list instead: a size, and then how its features are laid out."""
    if isinstance(declared, (list, tuple)) and declared and isinstance(declared[0], Integral):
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


def _are_alike(by_agent: Any) -> bool:
    first = by_agent[0]
    if type(by_agent) is np.ndarray and not by_agent.dtype.hasobject:
        return by_agent.tobytes() == first.tobytes() * len(by_agent)
    return all(each is first or np.array_equal(each, first) for each in by_agent)
