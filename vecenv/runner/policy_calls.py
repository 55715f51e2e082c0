"""How the loops that play a policy call it, and read its answer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.core.errors import ActionError, ConfigError
from vecenv.core.nested import map_arrays, to_array
from vecenv.core.spec import Spec
from vecenv.runner import control
from vecenv.runner.batch import Batch
from vecenv.runner.runner import Runner

Policy = Callable[[Batch], Any]
ResetHook = Callable[[np.ndarray], object]


def check_players(envs: Any, policy: Any) -> None:
    if not isinstance(envs, Runner):
        raise ConfigError(f"envs must be a runner, or an adapter's `runner`, not {envs!r}")
    if not callable(policy):
        raise ConfigError(f"policy must be a function from a batch to actions, not {policy!r}")
    control.check_begins_episodes(envs)


def ask(policy: Policy, batch: Batch, spec: Spec) -> tuple[Any, Mapping[str, Any]]:
    """The policy's actions, as arrays, and whatever else it returned."""
    actions, extras = policy(batch), {}
    if _is_pair(actions) and not _is_action(actions, spec):
        actions, extras = actions
    try:
        return map_arrays(to_array, actions), extras
    except ValueError as error:
        raise ActionError(
            f"the policy's actions do not make an array; give each env a row of one shape ({error})"
        ) from error


def _is_pair(answer: Any) -> bool:
    return isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Mapping)


def _is_action(pair: tuple[Any, Mapping[str, Any]], spec: Spec) -> bool:
    """An action of a Tuple space that ends in a Dict looks like actions with extras."""
    space = next(iter(spec.groups.values())).action_space
    return (
        isinstance(space, spaces.Tuple)
        and isinstance(last := space.spaces[-1], spaces.Dict)
        and last.spaces.keys() == pair[1].keys()
    )
