"""How the loops that play a policy call it, and read its answer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from vecenv.arguments import flag
from vecenv.errors import ActionError, AlreadySteppingError, ConfigError
from vecenv.runner.batch import Batch, parts_of
from vecenv.runner.engine import Engine
from vecenv.runner.runner import Runner, engine_of
from vecenv.spec.groups import Spec
from vecenv.spec.nested import map_arrays, to_array

Policy = Callable[[Batch], Any]
ResetHook = Callable[[np.ndarray], object]


def check_players(envs: Runner, policy: Any, first_ready: bool = False) -> Engine:
    engine = engine_of(envs)
    _check_policy("policy", policy)
    engine.check_begins_episodes()
    if flag("first_ready", first_ready) and not engine.steps_subsets:
        raise ConfigError(
            "the game cannot step some of its envs without the others; leave first_ready out"
        )
    return engine


def check_policies(policies: Any) -> None:
    if not isinstance(policies, Mapping):
        raise ConfigError(f"policies must be a dict of policies by name, not {policies!r}")
    for name, policy in policies.items():
        _check_policy(f"policies[{name!r}]", policy)


def _check_policy(name: str, policy: Any) -> None:
    if not callable(policy):
        raise ConfigError(f"{name} must be a function from a batch to actions, not {policy!r}")


def tell_of_resets(on_reset: ResetHook | None, batch: Batch, first: np.ndarray) -> None:
    if on_reset is None or not len(env_ids := parts_of(batch).envs[first]):
        return
    try:
        on_reset(env_ids)
    except AlreadySteppingError as error:
        raise AlreadySteppingError(
            "on_reset may use only the envs that it is given, since others may be stepping; "
            "pass its env_ids on"
        ) from error


def ask(policy: Policy, batch: Batch, engine: Engine) -> tuple[Any, Mapping[str, Any]]:
    """The policy's actions, as arrays, and whatever else it returned."""
    actions, extras = answer_of(policy, batch, engine)
    return converted(actions), extras


def answer_of(policy: Policy, batch: Batch, engine: Engine) -> tuple[Any, Mapping[str, Any]]:
    """As `ask`, with the actions as the policy gave them."""
    engine.presenter.latest = parts_of(batch).envs  # for `sample_actions()`
    answer = policy(batch)
    if _is_pair(answer) and not _is_action(answer, engine.spec):
        return answer[0], answer[1]
    return answer, {}


def converted(actions: Any, convert: Callable[[Any], Any] = to_array) -> Any:
    try:
        return map_arrays(convert, actions)
    except ValueError as error:
        raise ActionError(
            f"the policy's actions do not make an array; give each env a row of one shape ({error})"
        ) from error


def _is_pair(answer: Any) -> bool:
    return isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Mapping)


def _is_action(pair: tuple[Any, Mapping[str, Any]], spec: Spec) -> bool:
    """Tell a pair of actions and extras from the action of a Tuple space that ends in a Dict."""
    space = next(iter(spec.groups.values())).action_space
    return (
        isinstance(space, spaces.Tuple)
        and isinstance(last := space.spaces[-1], spaces.Dict)
        and last.spaces.keys() == pair[1].keys()
    )
