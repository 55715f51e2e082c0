"""Presents each agent of each game as a slot: slot `env * A + agent`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.adapters.common.actions import ActionReader, action_array
from vecenv.adapters.common.agent_infos import Info
from vecenv.adapters.common.endings import Endings, by_slot
from vecenv.adapters.common.runners import owned
from vecenv.arguments import is_list
from vecenv.errors import ActionError
from vecenv.runner.batch import Batch
from vecenv.runner.engine import CancelOnError
from vecenv.runner.runner import Runner, engine_of
from vecenv.spec.nested import to_array
from vecenv.spec.spaces import Leaf, children, format_path


def is_same(one: Any, other: Any) -> bool:
    """Whether two values are equal, where they may be or hold arrays, and NaN equals NaN."""
    if one is other:
        return True
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(is_same(one[key], other[key]) for key in one)
    if is_list(one) and is_list(other):
        return len(one) == len(other) and all(map(is_same, one, other))
    if isinstance(one, float) or isinstance(other, float) or hasattr(one, "__array__"):
        one, other = to_array(one), to_array(other)
        numeric = one.dtype.kind in "biuf" and other.dtype.kind in "biuf"
        return np.array_equal(one, other, equal_nan=numeric)
    return (one == other) is True or (one == other) is np.True_


class Slots:
    """Translates between a runner's (E, A, ...) and a trainer's (E * A, ...)."""

    def __init__(self, envs: Runner) -> None:
        self.envs, self.engine = envs, engine_of(envs)
        self.width = len(envs.agents)
        self.count = envs.num_envs * self.width
        self.by_game = np.arange(self.count).reshape(envs.num_envs, self.width)
        self._space = envs.spec.action_space
        remedy = f"Give an action for each of the {self.count} sub-envs, or arrays of as many rows"
        as_array = functools.partial(_by_game, envs.num_envs, self.width)
        self._reader = ActionReader(self._space, as_array, remedy)
        self._parts = children(self._space)
        self.endings = Endings(envs.num_envs, self.width)

    def flat(self, value: Any) -> Any:
        """With a row for each slot, in arrays that no later step changes."""
        return by_slot(owned(self.envs, value))

    def actions(self, actions: Any, *, lists_hold_rows: bool) -> Any:
        """A trainer's actions, as the runner takes them.

        Those of a Dict or Tuple space are nested arrays, or a sequence with an action per slot.
        Where a list could be either, `lists_hold_rows` decides.
        """
        if self._parts is None:
            return self._reader.read(actions)
        try:
            are_rows = self._are_rows(actions, lists_hold_rows)
            if any(len(each) != len(self._parts) for each in (actions if are_rows else [actions])):
                raise ValueError("it has more or fewer parts")
        except (TypeError, ValueError) as error:
            raise self._reader.refusal(error) from error
        return self._reader.read(actions, lists=int(are_rows))

    def _are_rows(self, actions: Any, lists_hold_rows: bool) -> bool:
        if isinstance(actions, Mapping):
            return False
        if isinstance(self._space, spaces.Dict) or len(actions) != len(self._parts or ()):
            return True
        return lists_hold_rows and len(actions) == self.count and not isinstance(actions, tuple)

    def masks(self) -> Any:
        """The masks for what the games show now, with a row for each slot."""
        return self.flat(self.envs.observe().action_masks)

    def start_reset(
        self, games: Sequence[int], seeds: Sequence[int | None], options: Sequence[Any]
    ) -> Callable[[], tuple[Any, list[Info]]]:
        """Pass on a trainer's reset, with a seed and options for every game of the runner.

        Call the returned function to wait for it. That gives the observations of all slots, and an
        info for each game.
        """
        self.engine.cancel()
        self.endings.forget(self.by_game[list(games)])
        # One call takes one set of options, and seeds for all of its games or for none.
        calls: dict[tuple[bool, int], list[int]] = {}
        for game in games:
            calls.setdefault((seeds[game] is None, id(options[game])), []).append(game)
        waits = []
        with CancelOnError(self.engine):
            for (unseeded, _), ids in calls.items():
                chosen: Any = None if unseeded else [seeds[game] for game in ids]
                waits.append(self.engine.start_reset(np.array(ids), chosen, options[ids[0]]))
        return functools.partial(self._finish_reset, waits)

    def _finish_reset(self, waits: Sequence[Callable[[], Batch]]) -> Any:
        infos: list[Info] = [{}] * self.envs.num_envs
        with CancelOnError(self.engine):
            for wait in waits:
                batch = wait()
                for game, info in zip(batch.env_ids.tolist(), batch.reset_infos, strict=True):
                    infos[game] = info
        return self.flat(self.envs.observe().obs), infos


class _LoneAction(ActionError, TypeError):
    """Gymnasium raises a `TypeError` for actions that cannot be iterated over."""


def _by_game(games: int, agents: int, leaf: Leaf, given: Any) -> np.ndarray:
    array, count = given, games * agents
    if type(given) is not np.ndarray or given.shape[1:] != leaf.shape:
        array = action_array(given, (count,), leaf.shape)
    if array.shape[:1] != (count,):
        raise (ActionError if array.ndim else _LoneAction)(
            f"actions{format_path(leaf.path)} has shape {array.shape}; give a row for each of "
            f"the {count} sub-envs ({games} games of {agents} agents)"
        )
    return array.reshape(games, agents, *array.shape[1:])
