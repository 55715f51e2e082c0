"""A runner as the share-vec-env that MAPPO's on-policy and HARL train on."""

from __future__ import annotations

from typing import Any

import numpy as np

from vecenv.adapters.common.actions import action_array, from_zero, shifted
from vecenv.adapters.common.agent_infos import Info, has_infos, slot_infos
from vecenv.adapters.common.endings import last_frames
from vecenv.adapters.common.float_views import FloatViews
from vecenv.adapters.common.object_parts import refuse_objects
from vecenv.adapters.common.runners import all_or_reset, check_runner, step_async_in_same_step
from vecenv.errors import ActionError
from vecenv.runner.batch import Batch, parts_of
from vecenv.runner.runner import Runner, engine_of
from vecenv.spec.family import Outcome
from vecenv.table.episodes import OUTCOMES

__all__ = ["wrap"]

_Views = tuple[np.ndarray, np.ndarray, np.ndarray]
_LAST_VIEWS = ("original_obs", "original_state", "original_avail_actions")
_WIN = OUTCOMES.index(Outcome.WIN)


def wrap(envs: Runner) -> ShareVecEnv:
    """Return the vector env that on-policy's SMAC runner and HARL train on.

    Its `reset` returns `obs` (E, A, n), `share_obs` (E, A, s) and `available_actions` (E, A, k).
    Its `step` returns `obs`, `share_obs`, `rewards` (E, A, 1), `dones` (E, A), `infos` and
    `available_actions`. Every array is yours. An env whose episode has ended already shows its next
    one, and agent 0's info has the last frame in `original_obs`, `original_state` and
    `original_avail_actions`. The result's `runner` is `envs`, and closing it closes `envs`.

    Raises:
        ConfigError: `envs` is not a runner, or shows something that is not made of numbers, such as
            `Text`.
        GroupError: The agents form several groups. Pass `pad=True` to `make`.
    """
    check_runner(envs, "The share-vec-env convention")
    refuse_objects(envs.spec, "on-policy and HARL keep what they see as floats")
    return ShareVecEnv(envs)


class ShareVecEnv:
    """Observations are float32 and flat, except for pictures. Every array is the caller's.

    The shared observation is the game's state or, where it has none, all observations side by side.

    Attributes:
        observation_space, share_observation_space, action_space: Lists by agent.
        runner: The runner behind it, for `stats`.
    """

    def __init__(self, envs: Runner) -> None:
        self.runner = envs
        self.num_envs = envs.num_envs
        self.n_agents = self.num_agents = count = len(envs.agents)
        self._floats = FloatViews(envs.spec, keep_pictures=True)
        action, self._first_action = from_zero(envs.spec.action_space)
        self.observation_space = [self._floats.observation_space] * count
        self.share_observation_space = [self._floats.state_space] * count
        self.action_space = [action] * count
        self._has_outcomes = "battles_game" in envs.stats.summary(0)
        engine_of(envs).keep_every_info()

    @all_or_reset
    def reset(self) -> _Views:
        """obs (E, A, n), share_obs (E, A, s) and available_actions (E, A, k).

        Unless actions are `Discrete`, available_actions holds `None` for each env: the trainers
        have no place for other masks, and fail on them.
        """
        engine_of(self.runner).cancel()
        batch = self.runner.reset()
        return self._views(self.num_envs, batch.obs, batch.state, batch.avail_actions)

    @all_or_reset
    def step(self, actions: Any) -> tuple[Any, ...]:
        """obs, share_obs, rewards (E, A, 1), dones (E, A), infos[env][agent], available_actions.

        `Discrete` actions are (E, A, 1) or (E, A). An ended env already shows its next episode.
        """
        self.step_async(actions)
        return self.step_wait()

    def step_async(self, actions: Any) -> None:
        lead, shape = (self.num_envs, self.n_agents), self.action_space[0].shape or ()
        try:
            chosen = action_array(actions, lead, shape)
        except ValueError as error:
            raise ActionError(f"actions cannot be read as an array: {error}") from error
        step_async_in_same_step(self.runner, shifted(chosen, self._first_action))

    @all_or_reset
    def step_wait(self) -> tuple[Any, ...]:
        batch = self.runner.step_wait()
        obs, shared, masks = self._views(self.num_envs, batch.obs, batch.state, batch.avail_actions)
        # The trainers take "all done" for the episode's end, so nothing else may look like it.
        absent = ~batch.alive & batch.alive.any(axis=1, keepdims=True)
        dones = absent | batch.done[:, None]
        return obs, shared, batch.rewards[..., None].copy(), dones, self._infos(batch), masks

    def render(self, mode: str = "rgb_array") -> list[Any]:
        """A picture per env."""
        return self.runner.render()

    def close(self) -> None:
        self.runner.close()

    def _views(self, count: int, obs: Any, state: Any, masks: np.ndarray | None) -> _Views:
        obs, state = self._floats.of(obs, state, count)
        shared = np.repeat(state[:, None], self.n_agents, axis=1)
        available = np.full(count, None) if masks is None else masks.astype(np.float32)
        return obs, shared, available

    def _infos(self, batch: Batch) -> list[list[Info]]:
        width, ended = self.n_agents, batch.done.nonzero()[0]
        told = batch.infos if has_infos(batch) else ()
        infos = slot_infos(told, self.runner.agents, self._env_entries(batch))
        cut = batch.truncated & ~batch.terminated
        if len(ended):
            cut[ended] = cut[ended].any(axis=1, keepdims=True)
            last = zip(*self._views(len(ended), *last_frames(batch)), strict=True)
            for env, views in zip(ended.tolist(), last, strict=True):
                infos[env * width].update(zip(_LAST_VIEWS, views, strict=True))
        for slot in cut.ravel().nonzero()[0].tolist():
            infos[slot]["bad_transition"] = True
        return [infos[first : first + width] for first in range(0, len(infos), width)]

    def _env_entries(self, batch: Batch) -> list[Info]:
        """For each env, what is added to all its agents' infos."""
        if not self._has_outcomes:
            return [{"bad_transition": False, "won": False}] * self.num_envs
        won = np.zeros(self.num_envs, bool)
        if (episodes := parts_of(batch).episodes) is not None:
            won[episodes.envs] = episodes.outcomes == _WIN
        totals = engine_of(self.runner).recorder.by_env.outcomes
        played = totals[:, 1:].sum(axis=1)  # the first column counts unknown outcomes
        return [
            {"bad_transition": False, "won": has_won, "battles_game": games, "battles_won": wins}
            for has_won, games, wins in zip(
                won.tolist(), played.tolist(), totals[:, _WIN].tolist(), strict=True
            )
        ]
