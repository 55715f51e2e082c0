"""Presents each agent of each game as a slot: slot `env * A + agent`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.core.errors import ActionError, ConfigError, GameError, GroupError
from vecenv.core.failures import FailureCode
from vecenv.core.nested import map_arrays, to_array
from vecenv.core.spec import Autoreset
from vecenv.runner import control
from vecenv.runner.batch import Batch
from vecenv.runner.runner import Runner


def check_runner(envs: Runner, trainer: str, *, resets_itself: bool = False) -> None:
    """Refuse a runner whose data the trainer's convention cannot hold."""
    if not isinstance(envs, Runner):
        raise ConfigError(f"wrap() takes what vecenv.make() returns, not a {type(envs).__name__}")
    if len(envs.spec.groups) > 1:
        raise GroupError(
            f"{trainer} needs the same spaces for all agents, but they form the groups "
            f"{list(envs.spec.groups)}; pass pad=True to make()"
        )
    if envs.autoreset is Autoreset.DISABLED and not resets_itself:
        raise ConfigError(
            f"{trainer} never resets an env whose episode has ended, so it cannot work with "
            "autoreset='disabled'; leave that argument of make() out"
        )


def own(value: Any) -> Any:
    """Arrays that no later step changes: those that the runner only lent are copied."""
    return map_arrays(lambda array: array if array.base is None else array.copy(), value)


def from_zero(space: Space[Any]) -> tuple[Space[Any], Any]:
    """An action space for trainers that count from 0, and what to add to their actions."""
    if isinstance(space, spaces.Discrete) and space.start:
        return spaces.Discrete(int(space.n)), space.start
    if isinstance(space, spaces.MultiDiscrete) and space.start.any():
        return spaces.MultiDiscrete(space.nvec), space.start
    return space, None


def agent_infos(info: Mapping[Any, Any], agents: Sequence[Any]) -> list[dict[Any, Any]]:
    """A dict per agent: the game's own entries, and then those filed under that agent's name."""
    if not info:
        return [{} for _ in agents]
    filed = {agent: info[agent] for agent in agents if isinstance(info.get(agent), Mapping)}
    shared = {key: value for key, value in info.items() if key not in filed}
    return [{**shared, **filed.get(agent, {})} for agent in agents]


class Slots:
    """Translates between a runner's (E, A, ...) and a trainer's (E * A, ...)."""

    def __init__(self, envs: Runner) -> None:
        self.envs = envs
        self.width = len(envs.agents)
        self.count = envs.num_envs * self.width

    def flat(self, value: Any) -> Any:
        return map_arrays(lambda array: array.reshape(self.count, *array.shape[2:]), own(value))

    def actions(self, actions: Any) -> Any:
        """A trainer's actions, as the runner takes them."""
        if not isinstance(self.envs.spec.action_space, (spaces.Dict, spaces.Tuple)):
            actions = to_array(actions)
        return map_arrays(self._by_game, actions)

    def _by_game(self, given: Any) -> np.ndarray:
        array = to_array(given)
        if array.shape[:1] != (self.count,):
            raise ActionError(
                f"actions has shape {array.shape}; give a row for each of the {self.count} "
                f"sub-envs ({self.envs.num_envs} games of {self.width} agents)"
            )
        return array.reshape(self.envs.num_envs, self.width, *array.shape[1:])

    def flags(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Terminated and truncated. A slot's episode lasts as long as its game's, so an agent
        that left earlier is reported now, as terminated."""
        done = batch.done[:, None]
        terminated = done & (batch.terminated | ~batch.truncated)
        return terminated.ravel(), (done & batch.truncated).ravel()

    def infos(self, by_game: Iterable[Mapping[Any, Any]]) -> list[dict[Any, Any]]:
        return [each for info in by_game for each in agent_infos(info, self.envs.agents)]

    def final_obs(self, batch: Batch) -> dict[int, Any]:
        """The last observation of each slot whose episode has ended."""
        return {
            game * self.width + agent: _one(batch.final_obs, game, agent)
            for game in np.flatnonzero(batch.done).tolist()
            for agent in range(self.width)
        }

    def reset(
        self, games: Iterable[int], seeds: Sequence[int | None], options: Sequence[Any]
    ) -> tuple[Batch, list[dict[Any, Any]]]:
        """Pass on a trainer's reset, with a seed and options for every game of the runner.

        Gives what all the games show afterwards, and an info per slot.
        """
        control.cancel_pending(self.envs)
        # One call takes one set of options, and seeds for all of its games or for none.
        calls: dict[tuple[bool, int], list[int]] = {}
        for game in games:
            calls.setdefault((seeds[game] is None, id(options[game])), []).append(game)
        infos: list[Mapping[Any, Any]] = [{}] * self.envs.num_envs
        for (unseeded, _), ids in calls.items():
            chosen: Any = None if unseeded else [seeds[game] for game in ids]
            batch = self.envs.reset(chosen, options[ids[0]], ids)
            for game, info in zip(ids, batch.reset_infos, strict=True):
                infos[game] = info
        return self.envs.observe(), self.infos(infos)

    def games(self, slots: Iterable[int]) -> list[int]:
        return list(dict.fromkeys(slot // self.width for slot in slots))

    def spread(self, results: Sequence[Any], slots: Sequence[int]) -> list[Any]:
        """From a result for each of `games(slots)` to one for each slot."""
        by_game = dict(zip(self.games(slots), results, strict=True))
        return [by_game[slot // self.width] for slot in slots]

    def get_attr(self, name: str, slots: Sequence[int]) -> list[Any]:
        try:
            return self.spread(self.envs.get_attr(name, self.games(slots)), slots)
        except GameError as error:
            if error.failure is None or error.failure.code is not FailureCode.NO_ATTRIBUTE:
                raise
            raise MissingAttribute(str(error).partition("\n")[0], error.env_id) from error


class MissingAttribute(GameError, AttributeError):
    """Trainers probe for optional attributes by catching `AttributeError`."""


def _one(value: Any, game: int, agent: int) -> Any:
    return map_arrays(lambda array: array[game, agent].copy(), value)
