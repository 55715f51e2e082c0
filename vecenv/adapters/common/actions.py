"""Reads actions in the forms in which trainers give them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vecenv.errors import ActionError
from vecenv.spec.gymnasium_versions import starts
from vecenv.spec.nested import to_array
from vecenv.spec.spaces import Leaf, leaves, nester, pick


class ActionReader:
    """Makes the nested arrays that a runner takes for `space`.

    Args:
        as_array: Makes the array for a leaf of the space, from what the trainer gave for it.
            A method of the adapter would make a cycle, which keeps a dropped runner alive.
        remedy: Ends the error for actions that cannot be read.
    """

    def __init__(
        self, space: Space[Any], as_array: Callable[[Leaf, Any], np.ndarray], remedy: str
    ) -> None:
        self._space, self._as_array, self._remedy = space, as_array, remedy
        self._leaves, self._nest = leaves(space), nester(space)

    def read(self, actions: Any, lists: int = 0) -> Any:
        """`lists` is how many levels of lists, such as by env and by agent, hold the actions."""
        arrays = []
        try:
            for leaf in self._leaves:
                given = _picked(actions, leaf, lists) if leaf.path else actions
                arrays.append(self._as_array(leaf, given))
        except ActionError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise self.refusal(error) from error
        return self._nest(arrays)

    def refusal(self, error: Exception) -> ActionError:
        return ActionError(f"actions does not fit {self._space}: {error!r}. {self._remedy}")


def _picked(actions: Any, leaf: Leaf, lists: int) -> Any:
    if lists > 1:
        return [_picked(each, leaf, lists - 1) for each in actions]
    return [pick(each, leaf.path) for each in actions] if lists else pick(actions, leaf.path)


def action_array(given: Any, lead: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Give an array of shape (*lead, *shape). A number and an array of one element count as equal.

    Input of another shape keeps it, for the caller to refuse. Ragged input raises `ValueError`.
    """
    try:
        array = to_array(given)
    except ValueError:
        if not lead:
            raise
        array = np.array([action_array(row, lead[1:], shape) for row in given])
    if array.shape[: len(lead)] == lead and array.size == math.prod(lead) and math.prod(shape) == 1:
        return array.reshape((*lead, *shape))
    return array


def from_zero(space: Space[Any]) -> tuple[Space[Any], Any]:
    """An action space for trainers that count from 0, and what to add to their actions."""
    if isinstance(space, spaces.Discrete) and space.start:
        return spaces.Discrete(int(space.n)), space.start
    if isinstance(space, spaces.MultiDiscrete) and starts(space).any():
        return spaces.MultiDiscrete(space.nvec), space.start
    return space, None


def shifted(actions: np.ndarray, first: Any) -> np.ndarray:
    """Add a space's `start`, if it has one, to (E, A, ...) actions that count from zero.

    Those of another shape are left for the runner to refuse: broadcasting could make them fit.
    """
    fits = first is not None and actions.shape[2:] == np.shape(first)
    return actions + first if fits else actions
