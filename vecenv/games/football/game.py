"""Plays objects that have gfootball's interface."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.errors import ConfigError
from vecenv.games.common.introspection import (
    action_counts,
    close_env,
    has_methods,
    options_for,
    render_rgb,
    reset_takes_seed,
)
from vecenv.games.common.old_interfaces import says_timed_out
from vecenv.games.common.seeding import Seeding
from vecenv.games.football import observations
from vecenv.games.football.drawing import draw
from vecenv.spec.game import Game, GameSpec, Timestep
from vecenv.spec.nested import to_array
from vecenv.spec.spaces import from_gym
from vecenv.spec.wrappers import layers

_TEAM_ORDER = "reverse_team_processing"


class _Engine:
    """The parts of the real engine that have no public interface."""

    def __init__(self, core: Any) -> None:
        self._core, self._config = core, core._config
        self._first_episode = self._config["episode_number"]
        self._random = random.Random()
        # The config takes the user's options, then the episode's number, then what it derives.
        keys = list(self._config.serialize())
        self._derives_order = _TEAM_ORDER not in keys[: keys.index("episode_number")]

    def seed_next_episode(self, seed: int | None) -> int:
        # `env.seed()` does nothing, and a seed in the config holds for every episode after it.
        if seed is None:
            episode_seed = self._random.randrange(2**31)
        else:
            self._random.seed(int(seed))
            episode_seed = int(seed) % 2**31
            # Full matches change ends with the episode's number.
            self._config["episode_number"] = self._first_episode
        self._config["game_engine_random_seed"] = episode_seed
        if self._derives_order and not self._config.ScenarioConfig().deterministic:
            # The engine derives this from its first seed only, and it changes the outcome.
            self._config[_TEAM_ORDER] = episode_seed % 2 == 1
        return episode_seed

    def left_agents(self, agents: int) -> int:
        left: int = self._core._agent.num_controlled_left_players()
        right: int = self._core._agent.num_controlled_right_players()
        # Some scenarios hand over a whole team for each agent.
        return left if left + right == agents else min(left, 1)

    @property
    def goal_ends_episode(self) -> bool:
        return bool(self._config.ScenarioConfig().end_episode_on_score)

    @property
    def renders(self) -> bool:
        return bool(self._core._env._env.game_config.render)


class FootballGame(Game):
    """`reset` gives observations alone, and `step` gives (observations, rewards, done, info)."""

    def __init__(self, env: Any, name: str | None = None, *, raw_in_info: bool = False) -> None:
        self._env, self._core = env, getattr(env, "unwrapped", env)
        counts = action_counts(env)
        self._agents = agents = len(counts)
        real = all(hasattr(self._core, part) for part in ("_config", "_agent", "_env"))
        self._engine = _Engine(self._core) if real else None
        self.one_per_process = _draws_pictures(env)
        _keep_pixels_coming(env)
        self._seedable = not real and reset_takes_seed(env)
        self._seeding = Seeding(env)
        self._engine_seed: int | None = None
        left = self._engine.left_agents(agents) if self._engine else agents
        self._only_right = left == 0

        first = self._peek()
        self._limit = int(first["steps_left"]) if first and first.get("steps_left", 0) > 0 else None
        self._has_state = (
            first is not None and bool(self._limit) and observations.is_complete(first)
        )
        declared = getattr(env, "observation_space", None)
        self._gives_raw = declared is None
        self._raw_in_info = raw_in_info or self._gives_raw
        self.spec = GameSpec(
            agents=[f"left_{i}" if i < left else f"right_{i - left}" for i in range(agents)],
            observation_space=self._one_players_space(declared),
            action_space=[spaces.Discrete(count) for count in counts],
            state_space=_floats(observations.STATE_SIZE) if self._has_state else None,
            max_episode_steps=self._limit,
            family="football",
            name=name,
        )

    @property
    def source(self) -> Any:
        return self._env

    def reset(self, seed: int | None, options: Mapping[str, Any] | None) -> Timestep:
        if self._engine:
            self._engine_seed = self._engine.seed_next_episode(seed)
        elif seed is not None:
            self._seeding.give(seed, self._seedable)
        seeding = {"seed": seed} if self._seedable and seed is not None else {}
        obs = self._env.reset(**options_for(self._env, options), **seeding)
        return self._show(obs, self._raw(), {})

    def step(self, actions: Sequence[Any]) -> Timestep:
        obs, reward, done, info = self._env.step(list(actions) if self._agents > 1 else actions[0])
        raw = self._raw()
        rewards = to_array(reward).ravel()
        if raw and len(rewards) == len(raw) > self._agents:
            rewards = rewards[[seen["active"] == seen["designated"] for seen in raw]]
        if self._only_right:
            info = {**info, "score_reward": -info["score_reward"]}
        timed_out = bool(done) and says_timed_out(info)
        if done and (raw[0] if raw else info).get("steps_left", 1) <= 0:
            goal_ends = self._engine is None or self._engine.goal_ends_episode
            timed_out = not (goal_ends and info.get("score_reward"))
        return self._show(obs, raw, info)._replace(
            rewards=rewards if len(rewards) > 1 else float(rewards[0]),
            terminated=bool(done) and not timed_out,
            truncated=timed_out,
        )

    def render(self) -> Any:
        # The engine's renderer takes seconds a frame, and a second one in a process loses its game.
        if self._engine and not self._engine.renders:
            return draw(self._core.observation()[0])
        return render_rgb(self._env)

    def close(self) -> None:
        close_env(self._env)

    def _show(self, obs: Any, raw: Sequence[observations.Raw], info: Mapping[str, Any]) -> Timestep:
        if self._raw_in_info:
            info = {**info, "raw_obs": obs if self._gives_raw else raw}
        if self._engine:
            info = {**info, "engine_seed": self._engine_seed}
        if self._gives_raw:
            obs = observations.vectors(obs)
        elif self._agents == 1:
            obs = [obs]
        state = observations.global_state(raw[0], self._limit or 1) if self._has_state else None
        return Timestep(obs=obs, state=state, info=info)

    def _raw(self) -> Sequence[observations.Raw]:
        return self._core.observation() if has_methods(self._core, "observation") else ()

    def _peek(self) -> observations.Raw | None:
        """The engine can be observed before its first reset; a stand-in need not allow that."""
        try:
            return self._raw()[0]
        except Exception:
            if self._engine:
                raise
            return None

    def _one_players_space(self, declared: Any) -> spaces.Space[Any]:
        if declared is None:
            return _floats(observations.VECTOR_SIZE)
        space = from_gym(declared)
        if self._agents == 1:
            return space
        if not isinstance(space, spaces.Box) or space.shape[:1] != (self._agents,):
            raise ConfigError(
                f"a Football env of {self._agents} players needs a Box with a row for each, "
                f"but its observation space is {space}"
            )
        return spaces.Box(space.low[0], space.high[0], dtype=space.dtype.type)


def _draws_pictures(env: Any) -> bool:
    """Whether its engine renders, or will do so in the episodes that a wrapper dumps."""
    stack = layers(env)
    config = getattr(getattr(getattr(stack[-1], "_env", None), "_env", None), "game_config", None)
    writers = [layer for layer in stack if type(layer).__name__ == "PeriodicDumpWriter"]
    return bool(getattr(config, "render", False)) or any(getattr(w, "_render", 0) for w in writers)


def _keep_pixels_coming(env: Any) -> None:
    """With `dump_frequency` above 1, gfootball renders only the episodes that it dumps."""
    wrappers = {type(layer).__name__: layer for layer in layers(env)}
    writer: Any = wrappers.get("PeriodicDumpWriter")
    if "PixelsStateWrapper" in wrappers and getattr(writer, "_render", False):
        writer._render = False
        writer.env.render()


def _floats(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)
