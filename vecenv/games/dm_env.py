"""Envs with dm_env's interface, for one player or a list of them. dm_env is not needed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.errors import ConfigError, FailureCode
from vecenv.games.common.foreign_game import ForeignGame
from vecenv.games.common.introspection import declared_agents, has_methods, reset_takes_seed
from vecenv.spec.game import GameSpec, Timestep
from vecenv.spec.groups import idle_action
from vecenv.spec.nested import to_array
from vecenv.spec.spaces import OpaqueSpace
from vecenv.supervisor.env_context import wants_state

_LAST = 2  # StepType.LAST
_WORLD, _PICTURE = "WORLD.", "WORLD.RGB"
_MOST_CHOICES = 1 << 16  # a `Discrete` action has a mask, which takes a byte for each
_SEQUENCES = (list, tuple)


class DmEnvGame(ForeignGame):
    """A last step terminates if its discount is 0, and otherwise truncates.

    Melting Pot repeats the whole world's entries, `WORLD.*`, in each player's observation. They
    are taken out, and are the state.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        observations, actions = env.observation_spec(), env.action_spec()
        is_listed = _lists_players(env, observations, actions)
        self._is_guessed = is_listed is None and len(actions) > 1
        self._is_listed = is_listed is not False
        if not self._is_listed:
            observations, actions = [observations], [actions]
        self._world_keys = _world_keys(observations) if self._is_listed else []
        self._has_state = bool(self._world_keys) and wants_state()
        role = "player" if self._is_listed else "agent"
        self.spec = GameSpec(
            [f"{role}_{index}" for index in range(len(actions))],
            [_space(own) for own in self._without_world(observations)],
            [_space(own, is_action=True) for own in actions],
            _space(self._state(observations)) if self._has_state else None,
            _frame_limit(env),
            truncates_itself=True,
        )
        self._casts = list(map(_cast_for, actions))
        self._idle_actions = [idle_action(self.spec, space) for space in self.spec.action_spaces]
        self._picture: Any = None
        self._steps = 0

    def accepts_seed(self) -> bool:
        return reset_takes_seed(self.env)  # its wrappers' **kwargs lead to a reset without any

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        obs, state = self._frame(self.reset_env(seed, options).observation)
        self._steps = 0
        return Timestep(obs, state=state)

    def step(self, actions: Sequence[Any]) -> Timestep:
        chosen = [
            cast(idle if action is None else action)
            for cast, action, idle in zip(self._casts, actions, self._idle_actions, strict=True)
        ]
        result = self.env.step(chosen if self._is_listed else chosen[0])
        self._steps += 1
        obs, state = self._frame(result.observation)
        rewards, discount = self._rewards(result.reward), result.discount
        if result.step_type != _LAST:
            return Timestep(obs, rewards, state=state, info=_kept(discount, usual=(1,)))
        ends = _numbers(0 if discount is None else discount) == 0
        if len(ends) != len(chosen):
            ends = np.full(len(chosen), ends.all())
        if self._steps == self.spec.max_episode_steps:  # Lab2D gives every end the discount 0
            ends[:] = False
        return Timestep(obs, rewards, ends, ~ends, state, info=_kept(discount, usual=(0, 1)))

    def render(self) -> Any:
        if self._picture is not None:
            return self._picture
        physics = getattr(self.env, "physics", None)  # dm_control's
        if has_methods(physics, "render") and not has_methods(self.env, "render"):
            return physics.render()  # type: ignore[union-attr]
        return super().render()

    def _frame(self, observation: Any) -> tuple[Any, Any]:
        """The observations by agent, and the state."""
        if not self._world_keys:
            return (observation if self._is_listed else (observation,)), None
        self._picture = observation[0].get(_PICTURE)
        return self._without_world(observation), self._state(
            observation
        ) if self._has_state else None

    def _without_world(self, by_player: Sequence[Any]) -> Sequence[Any]:
        if not self._world_keys:
            return by_player
        own = [dict(each) for each in by_player]
        for each in own:
            for key in self._world_keys:
                del each[key]
        return own

    def _state(self, by_player: Sequence[Any]) -> Any:
        keys, first = self._world_keys, by_player[0]
        return first[keys[0]] if len(keys) == 1 else {key: first[key] for key in keys}

    def _rewards(self, reward: Any) -> Any:
        if self._is_guessed and reward is not None:
            if len(_numbers(reward)) == 1:
                raise ConfigError(
                    f"the game's specs are lists of {len(self._casts)} equal entries, but a step "
                    "gives one reward, so it could be one player or a team. In the env's class or "
                    f"its factory, set the attribute n_agents = 1 or n_agents = {len(self._casts)}",
                    code=FailureCode.PROBE,
                )
            self._is_guessed = False
        if isinstance(reward, float):
            return reward
        if self._is_listed and isinstance(reward, _SEQUENCES):
            return [0.0 if each is None else _one_number(each) for each in reward]
        if not self._is_listed and reward is not None and len(_numbers(reward)) != 1:
            raise ConfigError(
                "vecenv took the game for one player, who has one reward, but its step gives "
                f"{reward!r}. If it has several, let its specs be lists with an entry for each, "
                "reward_spec() too, or set its n_agents. Otherwise wrap it to give one number",
                code=FailureCode.PROBE,
            )
        return 0.0 if reward is None else reward if self._is_listed else _numbers(reward)[0]


def _lists_players(env: Any, observations: Any, actions: Any) -> bool | None:
    """One player's specs may be nested in lists too, but it does not get a list of rewards.

    Returns:
        `None` if they look like players, but only a step's rewards can tell.
    """
    if not all(type(each) in _SEQUENCES for each in (observations, actions)):
        return False
    if len(observations) != (count := len(actions)):
        return False
    if (declared := declared_agents(env)) is not None:
        return bool((declared() if callable(declared) else declared) == count)
    rewards: Any = env.reward_spec() if has_methods(env, "reward_spec") else None
    if isinstance(rewards, _SEQUENCES):
        return len(rewards) == count
    shape = getattr(rewards, "shape", None)
    # dm_env's default says nothing. It is known by its value, which a wrapper passes on.
    if rewards is not None and (shape, getattr(rewards, "name", None)) != ((), "reward"):
        return shape == (count,)
    # Players are usually alike, and the parts of one seldom are.
    pairs = [(_space(seen), _space(act)) for seen, act in zip(observations, actions, strict=True)]
    return None if all(pair == pairs[0] for pair in pairs) else False


def _frame_limit(env: Any) -> int | None:
    """Melting Pot's time limit."""
    if not has_methods(env, "read_property"):
        return None
    try:
        return int(env.read_property("settings.maxEpisodeLengthFrames"))
    except (KeyError, ValueError):  # another Lab2D level
        return None


def _world_keys(by_player: Sequence[Any]) -> list[str]:
    if not all(isinstance(own, Mapping) for own in by_player):
        return []
    keys = sorted(key for key in by_player[0] if str(key).startswith(_WORLD))
    has_more = all(set(keys) < set(own) for own in by_player)
    return keys if has_more else []


def _space(spec: Any, is_action: bool = False) -> Space[Any]:
    """The space of a spec or of a nest of specs."""
    if isinstance(spec, Mapping):
        # Sorted, since Melting Pot's keys come from a set, whose order differs between processes.
        return spaces.Dict([(key, _space(spec[key], is_action)) for key in sorted(spec, key=str)])
    if isinstance(spec, _SEQUENCES):
        return spaces.Tuple([_space(part, is_action) for part in spec])
    if not (hasattr(spec, "shape") and hasattr(spec, "dtype")):
        raise ConfigError(f"{spec!r} is no dm_env spec, nor a dict, list or tuple of them")
    dtype, shape = np.dtype(spec.dtype), tuple(spec.shape)
    if dtype.kind not in "biuf" or any(size is None or size < 0 for size in shape):
        return OpaqueSpace(type(spec).__name__)
    if not shape and hasattr(spec, "num_values"):
        return spaces.Discrete(int(spec.num_values))
    low, high = _widest(dtype)
    low = np.broadcast_to(getattr(spec, "minimum", low), shape).astype(dtype)
    high = np.broadcast_to(getattr(spec, "maximum", high), shape).astype(dtype)
    is_choice = is_action and not shape and dtype.kind in "iu" and hasattr(spec, "minimum")
    if is_choice and (count := int(high) - int(low) + 1) <= _MOST_CHOICES:
        return spaces.Discrete(count, start=int(low))
    return spaces.Box(low, high, shape, dtype.type)


def _widest(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)


def _cast_for(spec: Any) -> Callable[[Any], Any]:
    """What gives an action the containers and dtypes that its spec's `validate` asks for."""
    if isinstance(spec, Mapping):
        by_key = {key: _cast_for(part) for key, part in spec.items()}
        return lambda action: {key: cast(action[key]) for key, cast in by_key.items()}
    if isinstance(spec, _SEQUENCES):
        casts, kind = list(map(_cast_for, spec)), getattr(type(spec), "_make", type(spec))
        return lambda action: kind(cast(part) for cast, part in zip(casts, action, strict=True))
    dtype = np.dtype(spec.dtype)
    return functools.partial(np.asarray, dtype=dtype) if tuple(spec.shape) else dtype.type


def _kept(discount: Any, usual: tuple[int, ...]) -> dict[str, Any] | None:
    """An info for a discount that says more than the flags do."""
    if discount is None or (isinstance(discount, float) and discount in usual):
        return None
    return None if set(_numbers(discount).tolist()) <= set(usual) else {"discount": discount}


def _numbers(nest: Any) -> np.ndarray:
    if isinstance(nest, Mapping):
        nest = list(nest.values())
    return to_array(nest).ravel()


def _one_number(reward: Any) -> Any:
    """Melting Pot's are arrays without axes, of which a list is slow to read."""
    return reward.item() if type(reward) is np.ndarray and reward.size == 1 else reward
