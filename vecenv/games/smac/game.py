"""Plays objects that have the interface of SMAC, SMACv2 or SMAClite."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.games.common.global_state import GlobalState
from vecenv.games.common.introspection import (
    close_env,
    has_methods,
    options_for,
    render_rgb,
    reset_takes_seed,
)
from vecenv.games.common.naming import agent_names
from vecenv.games.common.seeding import Seeding, report_dropped_seed, smacv2_distributions
from vecenv.games.common.smac_guard import guard_client
from vecenv.games.smac.steps import MaskReader, SmacSteps
from vecenv.spec.game import Game, GameSpec, Timestep
from vecenv.spec.nested import to_array
from vecenv.spec.wrappers import layers
from vecenv.supervisor.env_context import wants_state


class SmacGame(SmacSteps, Game):
    """SMAC and SMACv2: `step` gives (reward, over, info), and getters give the rest."""

    def __init__(self, env: Any, name: str | None = None) -> None:
        self._guard = guard_client(env)
        sizes = _sizes(env, self._guard.client if self._guard else env)
        limit = int(sizes.get("episode_limit") or 0) or None
        masks = MaskReader(int(sizes["n_agents"]), int(sizes["n_actions"]))
        super().__init__(env, masks, limit, _state_space(sizes["state_shape"]))
        self.spec = GameSpec(
            agents=agent_names(sizes["n_agents"]),
            observation_space=_floats(sizes["obs_shape"]),
            action_space=spaces.Discrete(sizes["n_actions"]),
            state_space=self.state_space,
            max_episode_steps=limit,
            family="smac",
            name=name,
        )
        self._seedable, self._seeding = reset_takes_seed(env), Seeding(env)
        self._draws_battles = bool(smacv2_distributions(layers(env)))
        self._options: Mapping[str, Any] | None = None

    @property
    def source(self) -> Any:
        return self.env

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        env, arguments = self.env, options_for(self.env, options)
        reseed = seed is not None and self._give_seed(seed)
        if reseed and self._seedable:
            arguments["seed"] = seed
        if reseed or not self._has_unplayed_battle(options):
            # The result is of no use: SMACv2's is None whenever it had to try again.
            env.reset(**arguments)
            self.steps, self._options = 0, options
        masks, alive = self.masks.read(env.get_avail_actions())
        obs, state = env.get_obs(), self.global_state.read(False)
        return Timestep(obs=obs, state=state, avail_actions=masks, alive=alive)

    def _has_unplayed_battle(self, options: Mapping[str, Any] | None) -> bool:
        """Whether the last reset had these options, and its battle has not begun.

        This counts its own steps, since an env that only has SMAC's interface has no guard.
        """
        is_stale = self._guard is not None and self._guard.is_stale
        return self.steps == 0 and not is_stale and (options or None) == (self._options or None)

    def _give_seed(self, seed: int) -> bool:
        """Return whether the seed has a way into the game at this reset."""
        if self._draws_battles and getattr(self.env, "stochastic_attack", False):
            report_dropped_seed(
                'with "attack" in its capability_config, SMACv2 draws fresh entropy for each shot, '
                "so its episodes will not repeat"
            )
        return self._seeding.give(seed, self._seedable) or self._draws_battles

    def render(self) -> Any:
        return render_rgb(self.env)

    def close(self) -> None:
        close_env(self.env)


class SmacLiteGame(Game):
    """SMAClite: a Gymnasium env with one team reward, and SMAC's getters on `unwrapped`."""

    def __init__(self, env: Any, name: str | None = None, limit: int | None = None) -> None:
        self._env, self._core = env, env.unwrapped
        # Healers declare fewer actions than the others, but every mask has the same width.
        widest = max(space.n for space in env.action_space)
        state_size = getattr(self._core, "state_size", None)
        if state_size is None:
            env.reset()
            state_size = to_array(self._core.get_state()).shape
        actions = int(getattr(self._core, "n_actions", widest))
        self._masks = MaskReader(len(env.action_space), actions)
        self.spec = GameSpec(
            agents=agent_names(len(env.action_space)),
            observation_space=list(env.observation_space),
            action_space=spaces.Discrete(actions),
            state_space=_state_space(state_size),
            max_episode_steps=limit or getattr(env.spec, "max_episode_steps", None),
            family="smac",
            name=name,
        )
        self._state = GlobalState(None if self.spec.state_space is None else self._core.get_state)

    @property
    def source(self) -> Any:
        return self._env

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        if hasattr(self._core, "last_actions"):  # part of the state, and its reset leaves them
            self._core.last_actions = np.zeros_like(self._core.last_actions)
        obs, info = self._env.reset(seed=seed, options=options)
        masks, alive = self._masks.read(self._core.get_avail_actions())
        state = self._state.read(False)
        return Timestep(obs=obs, state=state, avail_actions=masks, alive=alive, info=info)

    def step(self, actions: Sequence[Any]) -> Timestep:
        core = self._core
        obs, reward, terminated, truncated, info = self._env.step([a or 0 for a in actions])
        masks, alive = self._masks.read(core.get_avail_actions())
        done = bool(terminated or truncated)
        losses = {"dead_allies": len(alive) - int(alive.sum())}
        if hasattr(core, "n_enemies") and hasattr(core, "enemies"):
            losses["dead_enemies"] = core.n_enemies - len(core.enemies)
        return Timestep(
            obs=obs,
            rewards=reward,
            terminated=bool(terminated),
            truncated=bool(truncated and not terminated),
            state=self._state.read(done),
            avail_actions=masks,
            alive=alive,
            info={**losses, **info},
            done=done,
        )

    def render(self) -> Any:
        # Its default mode opens a window.
        return self._env.render() if self._env.render_mode == "rgb_array" else None

    def close(self) -> None:
        self._env.close()


def _sizes(env: Any, client: Any) -> dict[str, Any]:
    """`get_env_info()`, with the sizes that observations and states really have."""
    sizes = dict(env.get_env_info())
    if _appends_uncounted_timestep(client) and sizes["obs_shape"] == client.get_obs_size():
        sizes["obs_shape"] += 1
        if client.obs_instead_of_state:
            sizes["state_shape"] += sizes["n_agents"]
    return sizes


def _appends_uncounted_timestep(client: Any) -> bool:
    """Whether the client's observations are one longer than it says, because of the timestep.

    SMAC counts a slot for it among a unit's own features, but appends it instead. SMACv2 has no
    such slot, and counts right.
    """
    if not getattr(client, "obs_timestep_number", False):
        return False
    if not has_methods(client, "get_obs_own_feats_size"):
        return False
    with_timestep = client.get_obs_own_feats_size()
    client.obs_timestep_number = False
    without = client.get_obs_own_feats_size()
    client.obs_timestep_number = True
    return bool(with_timestep > without)


def _state_space(shape: Any) -> spaces.Box | None:
    return _floats(shape) if wants_state() else None


def _floats(shape: Any) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, tuple(np.ravel(shape).tolist()), np.float32)
