"""Brings in DI-engine-style envs: timestep tuples and `seed(seed, dynamic_seed)`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.errors import ConfigError, GameFault
from vecenv.games.common.introspection import close_env, options_for, render_rgb
from vecenv.games.common.naming import agent_names
from vecenv.spec.family import FAMILIES, Family
from vecenv.spec.game import Game, GameSpec, Timestep
from vecenv.spec.gymnasium_versions import discrete_space, starts
from vecenv.spec.nested import to_array
from vecenv.spec.spaces import from_gym

_RETURN = "eval_episode_return"
_TEAM_OBS, _STATE, _MASK = "agent_state", "global_state", "action_mask"


class DingGame(Game):
    """One agent; or a team, whose observation is `agent_state` with a row for each member."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._bits = np.random.MT19937()
        self._steps = 0

        # These envs often declare their spaces only on the first reset, and their dict spaces
        # seldom describe what they return. So anything but a Box is learnt from an observation.
        declared = _declared(env, "observation_space")
        sample: Any
        if isinstance(declared, spaces.Box) and _declared(env, "action_space") is not None:
            sample = np.zeros(declared.shape, declared.dtype)
        else:
            declared, sample = None, self._call(env.reset)
        action_space = _declared(env, "action_space")
        if action_space is None:
            raise ConfigError(f"{type(env).__name__} has no action_space, even after a reset")

        self._team = _team_size(sample, action_space)
        obs, state, _ = self._split(sample)
        if declared is not None and self._team:
            declared = spaces.Box(declared.low[0], declared.high[0], dtype=declared.dtype.type)
        limit = getattr(env, "episode_limit", None)
        self.spec = GameSpec(
            agents=agent_names(self._team or 1),
            observation_space=_space_of(obs[0]) if declared is None else declared,
            action_space=_each_members(action_space) if self._team else action_space,
            state_space=None if state is None else _space_of(state),
            max_episode_steps=int(limit) if limit else None,
            family=_family(env),
        )

    @property
    def source(self) -> Any:
        return self._env

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        if seed is not None:
            self._bits = np.random.MT19937(seed)
            self._call(self._env.seed, seed, dynamic_seed=True)
        self._steps = 0
        observed = self._call(self._env.reset, **options_for(self._env, options))
        obs, state, masks = self._split(observed)
        return Timestep(obs=obs, state=state, avail_actions=masks)

    def step(self, actions: Sequence[Any]) -> Timestep:
        action = actions[0]
        if self._team or isinstance(action, int):
            action = np.array(actions)  # so a lone discrete action has DI-engine's shape, (1,)
        observed, reward, done, info = self._call(self._env.step, action)
        info = info or {}
        if info.get("abnormal"):
            raise GameFault(f"the env marked its step as abnormal: {info}")
        self._steps += 1
        obs, state, masks = self._split(observed)
        rewards = to_array(reward).ravel()
        if _RETURN in info and (returns := to_array(info[_RETURN])).size > 1:
            info = {**info, _RETURN: float(returns.mean())}
        timed_out = bool(done) and self._timed_out(info)
        return Timestep(
            obs=obs,
            rewards=float(rewards[0]) if len(rewards) == 1 else rewards,
            terminated=bool(done) and not timed_out,
            truncated=timed_out,
            state=state,
            avail_actions=masks,
            info=info,
        )

    def render(self) -> Any:
        return render_rgb(self._env)

    def close(self) -> None:
        close_env(self._env)

    def _call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # They seed numpy's global generator and draw from it. With one of its own for each env,
        # a rollout does not depend on which envs share the process.
        outer = np.random.mtrand.get_bit_generator()
        np.random.mtrand.set_bit_generator(self._bits)
        try:
            return method(*args, **kwargs)
        finally:
            np.random.mtrand.set_bit_generator(outer)

    def _timed_out(self, info: Mapping[str, Any]) -> bool:
        if info.get("battle_won") or info.get("score_reward"):
            return False
        said = info.get("TimeLimit.truncated") or info.get("episode_limit")
        return bool(said) or self._steps == self.spec.max_episode_steps

    def _split(self, observed: Any) -> tuple[Any, Any, Any]:
        """Observations by agent, the global state, and masks by agent."""
        if not isinstance(observed, Mapping):
            return (observed if self._team else [observed]), None, None
        mask = observed.get(_MASK)
        if self._team:
            return observed[_TEAM_OBS], observed.get(_STATE), mask
        rest = {key: part for key, part in observed.items() if key != _MASK and part is not None}
        obs = rest["observation"] if list(rest) == ["observation"] else rest
        return [obs], None, None if mask is None else [mask]


def _declared(env: Any, name: str) -> spaces.Space[Any] | None:
    try:
        space = getattr(env, name, None)
    except NotImplementedError:
        return None
    return None if space is None else from_gym(space)


def _team_size(sample: Any, action_space: spaces.Space[Any]) -> int:
    """Zero for a single agent's env."""
    if isinstance(sample, Mapping):
        return len(sample[_TEAM_OBS]) if _TEAM_OBS in sample else 0
    by_row = isinstance(action_space, spaces.MultiDiscrete) and to_array(sample).ndim > 1
    return len(sample) if by_row and action_space.shape == (len(sample),) else 0


def _each_members(space: spaces.Space[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return list(space.spaces.values())
    if isinstance(space, spaces.Tuple):
        return list(space.spaces)
    if isinstance(space, spaces.MultiDiscrete):
        rows = zip(space.nvec, starts(space), strict=True)
        if space.nvec.ndim > 1:
            return [discrete_space(spaces.MultiDiscrete, n, start=first) for n, first in rows]
        return [spaces.Discrete(int(count), start=int(start)) for count, start in rows]
    if isinstance(space, spaces.Box) and len(space.shape) > 1:
        bounds = zip(space.low, space.high, strict=True)
        return [spaces.Box(low, high, dtype=space.dtype.type) for low, high in bounds]
    return space


def _space_of(value: Any) -> spaces.Space[Any]:
    if isinstance(value, Mapping):
        return spaces.Dict({key: _space_of(part) for key, part in value.items()})
    array = to_array(value)
    if array.dtype.kind not in "biuf":
        raise ConfigError(f"cannot batch {value!r} in an observation; return numbers and arrays")
    if array.dtype == np.uint8:
        return spaces.Box(0, 255, array.shape, np.uint8)
    # Not the sample's integer type: a 0 at the start may well be 0.5 later.
    return spaces.Box(-np.inf, np.inf, array.shape, np.float32)


def _family(env: Any) -> Family:
    """No info has been seen yet, so only the class's name can tell which game this is."""
    names = " ".join(f"{kind.__module__}.{kind.__name__}" for kind in type(env).__mro__).lower()
    base = next((FAMILIES[name] for name in ("football", "smac") if name in names), Family("ding"))
    return dataclasses.replace(base, last=(*base.last, _RETURN))
