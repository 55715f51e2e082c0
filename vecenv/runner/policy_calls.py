"""What the loops that play a policy share: one reset convention, and one form of answer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.core.buffers import copy_rows
from vecenv.core.errors import ActionError, ConfigError
from vecenv.core.nested import map_arrays, to_array
from vecenv.core.spaces import leaves, nest
from vecenv.core.spec import Autoreset, Spec
from vecenv.runner.batch import Batch
from vecenv.runner.runner import Runner

Policy = Callable[[Batch], Any]
ResetHook = Callable[[np.ndarray], object]


def check_players(envs: Any, policy: Any) -> None:
    if not isinstance(envs, Runner):
        raise ConfigError(f"envs must be a runner, or an adapter's `runner`, not {envs!r}")
    if not callable(policy):
        raise ConfigError(f"policy must be a function from a batch to actions, not {policy!r}")


def abandon_steps(envs: Runner) -> None:
    """Trainers recover from an error or Ctrl-C with a reset, which a step under way would bar."""
    envs._scheduler.abandon(list(envs._scheduler.asked))


def as_same_step(envs: Runner, batch: Batch) -> Batch:
    """The batch that same-step mode gives for this step: ended envs show their next episode."""
    if envs.autoreset is Autoreset.SAME_STEP or not batch.done.any():
        return batch
    rows = np.flatnonzero(batch.done)
    ended = batch.env_ids[rows]
    # With copy=False these are lent, and the reset writes over them.
    view = [array.copy() for array in batch._view]
    results = [
        array.copy() for array in (batch.rewards, batch.terminated, batch.truncated, batch.done)
    ]
    if envs.autoreset is Autoreset.NEXT_STEP:
        envs.send(_unused_actions(envs.spec, len(ended)), ended)
        begun = envs.recv(env_ids=ended)
    else:
        begun = envs.reset(env_ids=ended)
    copy_rows(view, rows, begun._view, ...)
    assert batch._last is not None
    envs._latest = merged = Batch(
        batch._reader,
        batch.env_ids,
        view,
        results,
        batch.faulted,
        batch._last[1],
        batch.episodes,
        batch._infos,
        {**batch._reset_infos, **begun._reset_infos},
    )
    return merged


def _unused_actions(spec: Spec, count: int) -> dict[str, Any]:
    return {
        name: nest(
            group.action_space,
            [
                np.zeros((count, len(group.agents), *leaf.shape), leaf.dtype)
                for leaf in leaves(group.action_space)
            ],
        )
        for name, group in spec.groups.items()
    }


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
