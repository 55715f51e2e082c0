"""Plays an env from EPyMARL's registry, with the calls that its own workers make."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.games.common.naming import agent_names
from vecenv.games.common.seeding import report_dropped_seed
from vecenv.games.common.smac_guard import guard_client
from vecenv.spec.game import Game, GameSpec, Timestep


class RegisteredGame(Game):
    """Every agent acts until the episode ends, and a common reward goes to each."""

    def __init__(self, build: Callable[..., Any], arguments: Mapping[str, Any], seed: int) -> None:
        self._env = build(**{**arguments, "seed": seed})
        self._built_with: int | None = seed
        self._is_smac = guard_client(self._env) is not None
        sizes = self._env.get_env_info()
        self.spec = GameSpec(
            agents=agent_names(sizes["n_agents"]),
            observation_space=_floats(sizes["obs_shape"]),
            action_space=spaces.Discrete(sizes["n_actions"]),
            state_space=_floats(sizes["state_shape"]),
            max_episode_steps=int(sizes["episode_limit"]),
        )

    @property
    def source(self) -> Any:
        return self._env

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        # EPyMARL seeds an env as it builds it. Seeding it again would change its episodes.
        built_with, self._built_with = self._built_with, None
        if seed is None or seed == built_with:
            self._env.reset()
        elif self._is_smac:  # its wrapper would pass the seed to a method that takes none
            report_dropped_seed("SMAC takes a seed only as it is built")
            self._env.reset()
        else:
            self._env.reset(seed=seed)
        return self._show()

    def step(self, actions: Sequence[Any]) -> Timestep:
        _, reward, terminated, truncated, info = self._env.step(np.array(actions))
        ended, cut = bool(terminated), bool(truncated and not terminated)
        return self._show(rewards=reward, terminated=ended, truncated=cut, info=info)

    def _show(self, **results: Any) -> Timestep:
        env = self._env
        state, masks = env.get_state(), env.get_avail_actions()
        return Timestep(obs=env.get_obs(), state=state, avail_actions=masks, **results)

    def close(self) -> None:
        self._env.close()


def _floats(shape: Any) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, tuple(np.ravel(shape).tolist()), np.float32)
