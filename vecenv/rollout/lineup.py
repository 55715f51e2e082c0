"""`Lineup`: a policy made of several, by seat and by env."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.arguments import is_list
from vecenv.errors import ActionError, ConfigError
from vecenv.rollout.policy_calls import Policy, ask, check_policies
from vecenv.runner.actions import are_by_group
from vecenv.runner.batch import Batch, parts_of
from vecenv.runner.engine import EnvIds
from vecenv.runner.runner import Runner, engine_of
from vecenv.runner.splicing import taken
from vecenv.spec.arrays import like, spread
from vecenv.spec.conversion import changed_by_cast
from vecenv.spec.groups import Spec
from vecenv.spec.nested import at, map_arrays, to_array
from vecenv.spec.spaces import leaves, nest


class Lineup:
    """A policy made of several others, each of which plays the seats that `assign` gives it.

    On each step, a policy is called once with the whole rows of the envs where it has a seat, and
    answers as if it played all their agents. Only the actions of its own seats are used. If there
    are several groups, it may leave out those in which it has no seat.

    Args:
        envs: The runner whose batches the lineup will be given.
        policies: The policies, by name. Each takes a batch and returns actions, or a pair of
            actions and a dict of extras.
        learners: The names of the policies whose extras are kept. A learner that has no seat in the
            very first batch is called on one row of it, to find the form of its extras.

    Attributes:
        policies: The policies, by name. Add more at any time, and remove any that has no seat.

    Raises:
        ConfigError: A policy is not callable, or a learner is not among the policies.
    """

    def __init__(
        self, envs: Runner, policies: Mapping[str, Policy], learners: str | Sequence[str] = ()
    ) -> None:
        self._engine = engine_of(envs)
        check_policies(policies)
        self.policies = dict(policies)
        self._envs = envs
        self._learners = self._names("learners", learners)
        self._numbers: dict[str, int] = {}  # by name, in the order of first assignment
        self._seats = np.full((envs.num_envs, len(envs.agents)), -1)
        self._no_extras: dict[str, Any] = {}  # by learner, with no rows

    def assign(self, names: str | Sequence[str], env_ids: EnvIds = None) -> None:
        """Choose the policies that play in these envs, from the lineup's next call on.

        Call it from `on_reset`, so that no episode changes hands while it runs.

        Args:
            names: A policy's name for each agent, in roster order, or one name for all agents.
            env_ids: The envs, as in `Runner`.

        Raises:
            ConfigError: A name is not in `policies`, or the list has the wrong length.
        """
        chosen, agents = self._names("names", names), self._envs.agents
        if not isinstance(names, str) and len(chosen) != len(agents):
            raise ConfigError(f"give one name, or one for each of {agents}, not {chosen}")
        numbers = [self._numbers.setdefault(name, len(self._numbers)) for name in chosen]
        self._seats[self._engine.select(env_ids)] = numbers

    def __call__(self, batch: Batch) -> tuple[Any, dict[str, Any]]:
        """Ask the policies, and return a pair of the actions and the learners' extras.

        The actions have the form that `Runner.step` takes. The extras have a dict under each
        learner's name. It holds that learner's own extras, with zeros in envs where it has no seat,
        and `seats`, an (E, A) bool array that marks its seats.

        Raises:
            ConfigError: An env has not been assigned, or an extra lacks a row for each env.
            ActionError: A policy's actions do not fit the action space.
        """
        seating, groups = self._seats.take(batch.env_ids, 0), self._envs.spec.groups
        if (empty := seating[:, 0] < 0).any():
            raise ConfigError(
                f"env {batch.env_ids[empty][0]} has no policy; call the lineup's assign() first"
            )
        actions, extras = _unused_actions(self._envs.spec, len(batch)), {}
        acting = to_array(model := batch.acting)
        try:
            for name, seats in self._seats_by_name(seating).items():
                rows = np.flatnonzero(functools.reduce(np.logical_or, seats.T))  # `any` is slower
                if len(rows):
                    given, more = self._ask(name, taken(batch, rows))
                    self._take(name, given, actions, rows, seats & acting)
                elif name in self._no_extras:
                    more = self._no_extras[name]
                else:
                    more = self._ask(name, taken(batch, [0]))[1]
                    more = at(_as_rows(name, more, 1, model), rows)
                if name in self._learners:
                    more = _as_rows(name, more, len(rows), model)
                    self._no_extras[name] = at(more, rows[:0])
                    spread_out = functools.partial(spread, index=rows, lead=(len(batch),))
                    extras[name] = {**map_arrays(spread_out, more), "seats": like(seats, model)}
        finally:
            self._engine.presenter.latest = parts_of(batch).envs
        return actions if len(groups) > 1 else actions.popitem()[1], extras

    def _seats_by_name(self, seating: np.ndarray) -> dict[str, np.ndarray]:
        """The learners', and then the others' in the order of their first seats."""
        names = list(self._numbers)
        seated = [(names[n], seating == n) for n in np.bincount(seating.ravel()).nonzero()[0]]
        seated.sort(key=lambda pair: pair[1].argmax())
        return {name: np.zeros(seating.shape, bool) for name in self._learners} | dict(seated)

    def _names(self, argument: str, given: Any) -> list[str]:
        listed = is_list(given) or isinstance(given, np.ndarray)
        names = list(given) if listed else [given]
        for name in names:
            if not isinstance(name, str) or name not in self.policies:
                raise ConfigError(
                    f"{argument} must be strings among the policies' names, "
                    f"{list(self.policies)}, not {name!r}"
                )
        return list(map(str, names))

    def _ask(self, name: str, own: Batch) -> tuple[Any, Mapping[str, Any]]:
        if not callable(policy := self.policies.get(name)):
            raise ConfigError(
                f"{name!r} still plays, but the lineup's policies have no such function"
            )
        return ask(policy, own, self._engine)

    def _take(
        self, name: str, given: Any, actions: dict[str, Any], rows: np.ndarray, used: np.ndarray
    ) -> None:
        """Copy what a policy gave for `rows` to `actions`, in the seats that are `used`."""
        try:
            given = self._by_group(given, len(rows))
            for key, group in self._envs.spec.groups.items():
                if not (chosen := used.take(rows, 0)[:, list(group.indices)]).any():
                    continue
                if key not in given:
                    raise ActionError(f"actions has no entry for the group {key!r}")
                map_arrays(functools.partial(_copy, rows, chosen), actions[key], given[key])
        except ActionError as error:
            raise ActionError(f"policy {name!r}: {error}") from None

    def _by_group(self, actions: Any, count: int) -> Mapping[str, Any]:
        spec, check = self._envs.spec, self._engine.splitter.split
        if are_by_group(actions, spec.groups):
            check({**_unused_actions(spec, count), **actions}, count)
            return actions
        check(actions, count)
        return {key: at(actions, np.s_[:, list(g.indices)]) for key, g in spec.groups.items()}


def _unused_actions(spec: Spec, count: int) -> dict[str, Any]:
    """Return zeros by group, as the actions of `count` envs that will ignore them."""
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


def _copy(rows: np.ndarray, chosen: np.ndarray, target: np.ndarray, given: np.ndarray) -> None:
    """Copy the chosen actions to `target`, whose dtype all policies share.

    A value that does not fit is refused, since rounding would hide it from the runner's checks.
    """
    if given.dtype != target.dtype:
        values = given[chosen]
        if (changed := changed_by_cast(values, target.dtype)) is not None:
            raise ActionError(f"the action {values[changed][0]} does not fit {target.dtype}")
    for member, has_seat in enumerate(chosen.T):
        places = has_seat.nonzero()[0]
        target[:, member][rows[places]] = given[:, member][places]


def _as_rows(name: str, extras: Mapping[str, Any], count: int, model: Any) -> Any:
    def checked(value: Any) -> Any:
        if (array := like(value, model)).shape[:1] != (count,):
            raise ConfigError(
                f"policy {name!r} gave an extra of shape {tuple(array.shape)}; "
                f"give it a row for each of its batch's {count} envs"
            )
        return array

    if "seats" in extras:
        raise ConfigError(f"policy {name!r} gave an extra named 'seats', as the lineup's own is")
    return map_arrays(checked, extras)
