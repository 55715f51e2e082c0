"""The class behind `vecenv.adapters.sb3`, apart because it needs SB3 to be defined at all."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import tile_images

from vecenv.adapters.common.actions import from_zero, shifted
from vecenv.adapters.common.agent_infos import has_infos, slot_infos
from vecenv.adapters.common.agent_slots import Slots
from vecenv.adapters.common.by_agent import unstack
from vecenv.adapters.common.runners import all_or_reset, step_async_in_same_step
from vecenv.adapters.common.slot_games import SlotGames, attribute_errors
from vecenv.errors import ConfigError
from vecenv.runner.batch import Batch
from vecenv.runner.runner import Runner, engine_of
from vecenv.spec.masks import has_masks
from vecenv.spec.nested import at
from vecenv.worker.reaching import PICTURES

_MASKS = "action_masks"
_TIMED_OUT = "TimeLimit.truncated"
# Every sub-env has these, whatever its game.
_DECLARED = ("render_mode", "metadata", "observation_space", "action_space")

Step = tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]


class AgentVecEnv(VecEnv):
    """Sub-env `env * A + agent`. The sub-envs of one game end their episodes together.

    Attributes:
        runner: The runner behind it, for `stats`.
    """

    def __init__(self, envs: Runner) -> None:
        self.runner = envs
        self._slots, self._games = Slots(envs), SlotGames(envs)
        self.num_envs = self._slots.count
        action_space, self._first_action = from_zero(envs.spec.action_space)
        self._has_masks = has_masks(action_space)
        engine_of(envs).cancel()
        engine_of(envs).keep_every_info()
        super().__init__(self.num_envs, envs.spec.observation_space, action_space)
        (self.metadata,) = self._games.metadata([0])

    @property
    def envs(self) -> list[Any]:
        """With `workers=0`, each sub-env's game."""
        return self._games.objects(range(self.num_envs))

    def seed(self, seed: int | None = None) -> Any:
        """A rank's sub-envs come after those of the ranks before it."""
        first = engine_of(self.runner).settings.rank * self.num_envs
        return super().seed(None if seed is None else seed + first)

    def reset(self) -> Any:
        obs = self._begin_episodes()
        # These are cleared last, so that a reset repeated after an interrupt still has them.
        self._reset_seeds()
        self._reset_options()
        return obs

    @all_or_reset
    def _begin_episodes(self) -> Any:
        width, games = self._slots.width, range(self.runner.num_envs)
        options = [given or None for given in self._options[::width]]
        try:
            obs, infos = self._slots.start_reset(games, self._seeds[::width], options)()
            self.reset_infos = slot_infos(infos, self.runner.agents)
        finally:  # SB3's options are for one reset
            if not self.runner.closed:
                self._forget_options([i for i in games if options[i]])
        return obs

    def _forget_options(self, games: list[int]) -> None:
        engine = engine_of(self.runner)
        for game in games:
            engine.envs.options[game] = None
        # A game that needs a reset will get its options with that reset.
        if playing := [game for game in games if not engine.status(game).needs_reset]:
            engine.set_options(engine.select(playing), None)

    def step_async(self, actions: Any) -> None:
        chosen = self._slots.actions(actions, lists_hold_rows=True)
        step_async_in_same_step(self.runner, shifted(chosen, self._first_action))

    @all_or_reset
    def step_wait(self) -> Step:
        return self.present(self.runner.step_wait())

    def present(self, batch: Batch) -> Step:
        terminated, truncated, slots, last = self._slots.endings.of(batch)
        agents, is_told = self.runner.agents, has_infos(batch)
        infos = slot_infos(
            batch.infos if is_told else (), agents, [{_TIMED_OUT: False}] * len(batch)
        )
        if ended := slots.tolist():
            games = batch.done.nonzero()[0].tolist()
            begun = slot_infos([batch.reset_infos[i] if is_told else {} for i in games], agents)
            timed_out = (truncated & ~terminated)[slots].tolist()
            rows = zip(ended, timed_out, unstack(last, len(ended)), begun, strict=True)
            for slot, is_cut, obs, first in rows:
                infos[slot][_TIMED_OUT], infos[slot]["terminal_observation"] = is_cut, obs
                self.reset_infos[slot] = first
        return self._slots.flat(batch.obs), batch.rewards.flatten(), terminated | truncated, infos

    def action_masks(self) -> Any:
        """As a batch's, with a row per sub-env, for the current observations."""
        if not self._has_masks:
            raise ConfigError(f"only actions with choices have masks, not {self.action_space}")
        return self._slots.masks()

    def has_attr(self, attr_name: str) -> bool:
        if attr_name in _DECLARED or (attr_name == _MASKS and self._has_masks):
            return True
        return self._games.have(attr_name)

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        chosen, games = self._chosen(indices), self._games
        if attr_name == "render_mode":
            return [about[attr_name] for about in games.about(chosen)]
        if attr_name == "metadata":
            return games.metadata(chosen)
        if attr_name == "observation_space":
            return [group.observation_space for group in games.groups(chosen)]
        if attr_name == "action_space":
            return [from_zero(group.action_space)[0] for group in games.groups(chosen)]
        if attr_name == _MASKS and self._has_masks:
            return [functools.partial(self._mask_of, slot) for slot in chosen]
        return games.get_attr(attr_name, chosen)

    def _mask_of(self, slot: int) -> Any:
        return at(self.action_masks(), slot)

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        self.runner.set_attr(attr_name, value, self._games.of(self._chosen(indices)))

    def env_method(
        self, method_name: str, *method_args: Any, indices: Any = None, **method_kwargs: Any
    ) -> list[Any]:
        """Call a method once in each game, and give its result for each sub-env asked for."""
        chosen = self._chosen(indices)
        if method_name == _MASKS and self._has_masks:
            masks = self.action_masks()
            if isinstance(masks, np.ndarray):  # MaskablePPO asks at every step
                return list(masks[chosen])
            return [at(masks, slot) for slot in chosen]
        games = self._games.of(chosen)
        with attribute_errors():
            results = self.runner.call(method_name, *method_args, env_ids=games, **method_kwargs)
        return self._games.spread(results, chosen)

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return self._games.are_wrapped(wrapper_class, self._chosen(indices))

    def get_images(self) -> list[Any]:
        """A picture per game."""
        return self.runner.render()

    def render(self, mode: str | None = None) -> Any:
        if self.render_mode is None and mode in (None, PICTURES):
            images = self.get_images()  # the runner can draw most games that have no mode
            if all(image is not None for image in images):
                return tile_images(images)
        return super().render(mode)

    def close(self) -> None:
        self.runner.close()

    def _chosen(self, indices: Any) -> list[int]:
        chosen = self._get_indices(indices)
        if isinstance(chosen, Iterable) and not hasattr(chosen, "__array__"):
            chosen = list(chosen)  # NumPy cannot index with a set or a generator
        return np.atleast_1d(np.arange(self.num_envs)[chosen,]).tolist()
