"""A runner as a Gymnasium `VectorEnv`, with a sub-env for each agent of each game."""

from __future__ import annotations

import multiprocessing
import numbers
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium.error import AlreadyPendingCallError, ClosedEnvironmentError, NoAsyncCallError

from vecenv.adapters.common.agent_infos import Info, has_infos, slot_infos, split_infos
from vecenv.adapters.common.agent_slots import Slots, is_same
from vecenv.adapters.common.by_agent import unstack
from vecenv.adapters.common.info_columns import InfoColumns
from vecenv.adapters.common.object_parts import has_objects, objects_as_tuples
from vecenv.adapters.common.runners import all_or_reset, check_runner
from vecenv.adapters.common.slot_games import SlotGames, attribute_errors
from vecenv.arguments import is_list, mapping, number, optional
from vecenv.errors import AlreadySteppingError, ConfigError, GameError, NotSteppingError
from vecenv.runner.batch import Batch
from vecenv.runner.runner import Runner, engine_of
from vecenv.spec.groups import Autoreset
from vecenv.spec.gymnasium_versions import (
    FINAL_OBS,
    LISTS_FINAL_INFOS,
    AutoresetMode,
    VectorEnv,
    batch_spaces,
)
from vecenv.spec.nested import put
from vecenv.worker.commands import Verb
from vecenv.worker.game_settings import callers_request

__all__ = ["wrap"]

_Step = tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]


def wrap(envs: Runner) -> AgentVectorEnv:
    """Return a Gymnasium `VectorEnv` with a sub-env for each agent of each env.

    Sub-env `env * A + agent` is that agent in that env, so arrays have `E * A` rows. The sub-envs
    of one env end their episodes together, in the runner's own auto-reset mode. A fault truncates
    them. The result's `action_masks()` gives the masks, its `runner` is `envs`, and closing it
    closes `envs`.

    Raises:
        ConfigError: `envs` is not a runner.
        GroupError: The agents form several groups. Pass `pad=True` to `make`.
    """
    check_runner(envs, "A Gymnasium VectorEnv")
    return AgentVectorEnv(envs)


# Programs catch either vecenv's errors or Gymnasium's.
class _Pending(AlreadySteppingError, AlreadyPendingCallError):
    pass


class _NotPending(NotSteppingError, NoAsyncCallError):
    pass


class _Closed(NotSteppingError, ClosedEnvironmentError):
    pass


class _NoFlags(ConfigError, TypeError):
    pass


class AgentVectorEnv(VectorEnv):
    """Sub-env `env * A + agent`. The sub-envs of one game end their episodes together.

    Attributes:
        runner: The runner behind it, for `stats`, and for the state through `observe()`.
    """

    def __init__(self, envs: Runner) -> None:
        self.runner = envs
        self._slots, self._games = Slots(envs), SlotGames(envs)
        self._columns = InfoColumns(envs.num_envs, envs.agents)
        self.num_envs = self._slots.count
        self._all = range(self.num_envs)
        # What an `_async` method has begun: its name, and the function that waits for it.
        self._pending: tuple[str, Callable[[], Any]] | None = None
        self.single_observation_space = envs.spec.observation_space
        self.single_action_space = envs.spec.action_space
        groups = self._games.groups(self._all)
        self.observation_space = batch_spaces([group.observation_space for group in groups])
        self.action_space = batch_spaces([group.action_space for group in groups])
        self._has_objects = has_objects(self.single_observation_space)
        engine_of(envs).cancel()
        engine_of(envs).keep_every_info()
        self.render_mode = self._games.about([0])[0]["render_mode"]
        (self.metadata,) = self._games.metadata([0])
        if AutoresetMode is not None:
            self.autoreset_mode = AutoresetMode[envs.autoreset.name]
            self.metadata["autoreset_mode"] = self.autoreset_mode

    @property
    def envs(self) -> list[Any]:
        """With `workers=0`, each sub-env's game."""
        return self._games.objects(self._all)

    @property
    def np_random_seed(self) -> tuple[int, ...]:  # type: ignore[override]
        """Each game's own, or else the seed that it was last given."""
        try:
            return self.get_attr("np_random_seed")
        except AttributeError:
            return self._per_slot(self.runner.seeds)

    @property  # type: ignore[misc]
    def np_random(self) -> tuple[np.random.Generator, ...]:  # type: ignore[override]
        return self.get_attr("np_random")

    @all_or_reset
    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """An int seeds game i with `seed + i`; a list has an entry per game or per sub-env.

        `options["reset_mask"]` chooses sub-envs, and must take whole games. Unlike `reset_async`,
        this drops whatever is pending, so that it always recovers from an interrupt.
        """
        self._pending = None
        self.reset_async(seed, options)
        return self.reset_wait()

    @all_or_reset
    def reset_async(self, seed: Any = None, options: dict[str, Any] | None = None) -> None:
        self._check_free("reset_async")
        count = self.runner.num_envs
        games: Sequence[int] = range(count)
        if options is not None and "reset_mask" in mapping("options", options):
            games = self._masked_games(options["reset_mask"])
            options = {key: value for key, value in options.items() if key != "reset_mask"} or None
        wait = self._slots.start_reset(games, self._seeds(seed), [options] * count)
        self._pending = "reset", wait

    @all_or_reset
    def reset_wait(
        self, timeout: float | None = None, seed: Any = None, options: Any = None
    ) -> tuple[Any, dict[str, Any]]:
        """Wrappers from before Gymnasium 1.0 repeat here what they gave to `reset_async`."""
        obs, infos = self._finish("reset", timeout)
        return objects_as_tuples(obs), self._columns.of(infos)

    @all_or_reset
    def step(self, actions: Any) -> _Step:
        self._check_free("step")
        return self._present(self.runner.step(self._slots.actions(actions, lists_hold_rows=False)))

    @all_or_reset
    def step_async(self, actions: Any) -> None:
        self._check_free("step_async")
        self.runner.step_async(self._slots.actions(actions, lists_hold_rows=False))
        self._pending = "step", self.runner.step_wait

    @all_or_reset
    def step_wait(self, timeout: float | None = None) -> _Step:
        return self._present(self._finish("step", timeout))

    def _present(self, batch: Batch) -> _Step:
        slots = self._slots
        ended = slots.endings.of(batch)
        obs, rewards = slots.flat(batch.obs), batch.rewards.astype(np.float64).ravel()
        if len(ended.slots) and self.runner.autoreset is Autoreset.SAME_STEP:
            shown, final = split_infos(batch) if has_infos(batch) else ([], [])
            infos, last = self._columns.of(shown), unstack(ended.obs, len(ended.slots))
            infos.update(self._columns.column(FINAL_OBS, ended.slots[:, None], last, object))
            infos["final_info"] = self._final_infos(final, ended.slots)
            infos["_final_info"] = infos[f"_{FINAL_OBS}"].copy()
        else:
            infos = self._columns.of(batch.infos) if has_infos(batch) else {}
            if len(ended.slots):  # the last frame is blank for an agent that left earlier
                put(obs, ended.slots, ended.obs)
        obs = objects_as_tuples(obs) if self._has_objects else obs
        return obs, rewards, ended.terminated, ended.truncated, infos

    def _final_infos(self, by_game: Sequence[Info], ended: np.ndarray) -> Any:
        if not LISTS_FINAL_INFOS:
            return self._columns.of(by_game)
        by_slot = slot_infos(by_game or [{}] * self.runner.num_envs, self.runner.agents)
        listed = np.empty(self.num_envs, object)
        listed[ended] = [by_slot[slot] for slot in ended.tolist()]
        return listed

    def action_masks(self) -> Any:
        """As a batch's, with a row per sub-env, for the current observations."""
        return self._slots.masks()

    def render(self) -> tuple[Any, ...]:
        self._check_free("render")
        return self._per_slot(self.runner.render())

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call a method once in each game, and give its result for each of the game's sub-envs.

        An attribute that cannot be called is given as it is.
        """
        self.call_async(name, *args, **kwargs)
        return self.call_wait()

    def call_async(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        self._check_free("call_async")
        wait = self._slots.engine.start_call(
            self._slots.engine.everyone, callers_request(Verb.CALL, name, args, kwargs)
        )

        def results() -> list[Any]:
            try:
                return wait()
            except GameError:
                if not self._games.hold_values(name):
                    raise
            return self.runner.get_attr(name)

        self._pending = "call", results

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        with attribute_errors():
            return self._per_slot(self._finish("call", timeout))

    def _check_open(self) -> None:
        if self.runner.closed:
            raise _Closed("the vector env is closed; make() another")

    def _check_free(self, method: str) -> None:
        self._check_open()
        if self._pending is not None:
            name = self._pending[0]
            raise _Pending(f"{method}() cannot begin during a {name}; call {name}_wait()", name)

    def _finish(self, name: str, timeout_s: float | None) -> Any:
        self._check_open()
        if self._pending is None or self._pending[0] != name:
            raise _NotPending(f"no {name} is under way; call {name}_async() first", name)
        timeout_s = optional(number, "timeout", timeout_s)
        (_, wait), self._pending = self._pending, None
        if timeout_s is not None and not engine_of(self.runner).answer_within(timeout_s):
            raise multiprocessing.TimeoutError(
                f"the {name} took more than {timeout_s:g} s; call reset() to go on"
            )
        return wait()

    def get_attr(self, name: str) -> tuple[Any, ...]:
        self._check_free("get_attr")
        return tuple(self._games.get_attr(name, self._all))

    def set_attr(self, name: str, values: Any) -> None:
        """A list or tuple has a value per game or per sub-env; anything else goes to all."""
        self._check_free("set_attr")
        if not isinstance(values, (list, tuple)):
            self.runner.set_attr(name, values)
            return
        by_game = self._per_game("values", values)
        if len(values) > len(by_game) and not all(map(is_same, values, self._per_slot(by_game))):
            raise ConfigError(
                f"the sub-envs of one game got different values for {name!r}, but they share its "
                f"attributes; give one value for each of the {len(by_game)} games"
            )
        # A batched game may take a value only for all its envs at once.
        if all(type(value) is type(by_game[0]) and is_same(value, by_game[0]) for value in by_game):
            self.runner.set_attr(name, by_game[0])
            return
        for game, value in enumerate(by_game):
            self.runner.set_attr(name, value, game)

    def close_extras(self, **kwargs: Any) -> None:
        pending, self._pending = self._pending, None
        self.runner.close()
        if pending is not None:  # last, since a filter may turn the warning into an error
            name = pending[0]
            warnings.warn(
                f"close() dropped the results of a {name}; call {name}_wait() first to get them",
                stacklevel=3,
            )

    def _per_slot(self, results: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(self._games.spread(results, self._all))

    def _per_game(self, name: str, values: Sequence[Any]) -> Sequence[Any]:
        if len(values) == self.num_envs:
            return values[:: self._slots.width]
        if len(values) != self.runner.num_envs:
            raise ConfigError(
                f"got {len(values)} {name}; give one for each of the {self.runner.num_envs} games "
                f"or {self.num_envs} sub-envs"
            )
        return values

    def _seeds(self, seed: Any) -> Sequence[int | None]:
        if seed is None:
            return [None] * self.runner.num_envs
        if isinstance(seed, numbers.Integral):
            return [int(seed) + game for game in engine_of(self.runner).settings.numbers]
        if not (is_list(seed) or isinstance(seed, np.ndarray)):
            raise ConfigError(f"seed must be an int or a list, not {seed!r}")
        return self._per_game("seeds", list(seed))

    def _masked_games(self, given: Any) -> list[int]:
        mask = np.asarray(given)
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise (ConfigError if mask.dtype == bool else _NoFlags)(
                f"reset_mask must hold a bool for each of the {self.num_envs} sub-envs, "
                f"not {mask.dtype} of shape {mask.shape}"
            )
        by_game = mask.reshape(-1, self._slots.width)
        if split := np.flatnonzero(by_game.any(axis=1) != by_game.all(axis=1)).tolist():
            raise ConfigError(
                f"reset_mask takes only some agents of env {split[0]}; a game resets as a whole, "
                f"so mark all {self._slots.width} of its sub-envs"
            )
        return np.flatnonzero(by_game[:, 0]).tolist()
