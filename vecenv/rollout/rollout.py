"""What a collector gives."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from vecenv.errors import ConfigError
from vecenv.rollout.minibatches import deal
from vecenv.runner.actions import are_by_group
from vecenv.spec.groups import GroupSpec
from vecenv.spec.nested import at
from vecenv.table.episodes import Episode

_TIMES = ("", "final_", "last_")
_BY_GROUP = [time + name for time in _TIMES for name in ("obs", "avail_actions", "action_masks")]
_OF_A_MOVE = ("acting", "rewards", "terminated", "truncated", "valid")
_BY_AGENT = [*[f"{time}alive" for time in _TIMES], *_OF_A_MOVE]
_BY_STEP = (
    *("obs", "state", "avail_actions", "action_masks", "alive", "first", "actions", "extras"),
    *(*_OF_A_MOVE, "done", "faulted"),
)


class Later:
    """A field's value, which a method of `source` builds when it is first read."""

    def __init__(self, source: Any, method: str, *arguments: Any) -> None:
        self.source, self._method, self._arguments = source, method, arguments

    @functools.cached_property
    def value(self) -> Any:
        return getattr(self.source, self._method)(*self._arguments)


class _MayBeLater:
    """A field that may be given a `Later`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, rollout: Any, owner: type) -> Any:
        if rollout is None:
            return self
        if isinstance(value := vars(rollout)[self._name], Later):
            value = vars(rollout)[self._name] = value.value
        return value

    def __set__(self, rollout: Any, value: Any) -> None:
        vars(rollout)[self._name] = value


@dataclass(frozen=True, eq=False, repr=False)
class Rollout:
    """T steps of each of E envs with A agents, as `Collector.collect` returns them.

    Index t holds the frame that the policy saw, the actions that it chose, and what came of them.
    Where `done[t]` is set, the `final_*` fields hold the ended episode's last frame, and index t +
    1 is the next episode's first. Elsewhere the `final_*` fields are zeros. The `last_*` fields
    hold the frame after the last step, with which the next rollout begins.

    The arrays are yours, contiguous and writable. From a collector with a `device` they are tensors
    there. With several groups, observations and masks are dicts by group name.

    Attributes:
        obs: (T, E, A, ...). The observations.
        state: (T, E, ...). The global state, or `None` if there is none.
        avail_actions: (T, E, A, n) bool. The masks, or `None` unless actions are `Discrete`.
        action_masks: The masks for any action space, as in `Batch` but with T in front.
        alive: (T, E, A) bool. Who is in the game.
        acting: (T, E, A) bool. Whose action the step used.
        first: (T, E) bool. This frame is the first of its episode.
        actions: (T, E, A, ...). The actions, as the policy gave them.
        extras: The dict that the policy returned beside them. Each array is (T, E, ...).
        rewards: (T, E, A) float32. What each agent got for the step.
        terminated: (T, E, A) bool. The game's rules ended this agent's episode on the step.
        truncated: (T, E, A) bool. This agent's episode was cut short on the step.
        done: (T, E) bool. The env's episode ended on the step.
        faulted: (T, E) bool. A fault cut the episode.
        valid: (T, E, A) bool. The agent acted and the step did not fault, so a loss may use it.
        final_obs: Shaped like `obs`.
        final_state: Shaped like `state`.
        final_avail_actions: Shaped like `avail_actions`.
        final_action_masks: Shaped like `action_masks`.
        final_alive: Shaped like `alive`.
        last_obs: (E, A, ...).
        last_state: (E, ...), or `None`.
        last_avail_actions: (E, A, n) bool, or `None`.
        last_action_masks: Shaped like `action_masks` without its first axis.
        last_alive: (E, A) bool.
        episodes: An `Episode` for each that finished, in order of step and env. Each has its
            `step`.
    """

    obs: Any
    state: Any
    avail_actions: Any
    alive: Any
    acting: Any
    first: Any
    actions: Any
    extras: dict[str, Any]
    rewards: Any
    terminated: Any
    truncated: Any
    done: Any
    faulted: Any
    valid: Any
    final_obs: Any
    final_state: Any
    final_avail_actions: Any
    final_alive: Any
    last_obs: Any
    last_state: Any
    last_avail_actions: Any
    last_alive: Any
    episodes: list[Episode]
    action_masks: Any = None
    final_action_masks: Any = None
    last_action_masks: Any = None
    # (T, E, A). In the frame that a step leads to, this agent does not act and sees only zeros.
    _unseen: Any = None
    _groups: Mapping[str, GroupSpec] | None = None

    @property
    def _ended(self) -> Any:
        """Until `episodes` is read: what has their `columns()`, with no object for each."""
        return later.source if isinstance(later := vars(self)["episodes"], Later) else None

    @functools.cached_property
    def groups(self) -> dict[str, GroupRollout]:
        """A `GroupRollout` for each group of agents, by the group's name. There is at least one."""
        if self._groups is None:
            raise ConfigError("only a rollout that a Collector has made knows its groups")
        # A cycle would keep the rollout's memory until a collection.
        twin = object.__new__(Rollout)
        vars(twin).update(vars(self))
        return {name: GroupRollout(twin, self._groups, name) for name in self._groups}

    def minibatches(
        self, count: int, length: int | None = None, seed: int | None = None, **more: Any
    ) -> Iterator[dict[str, Any]]:
        """Yield `count` dicts of new arrays, which between them hold each (step, env) once.

        A dict has each (T, E, ...) field but the `final_*` ones, by its name and nested as it is
        here. The arrays are (N, ...), and N differs by at most one between minibatches.

        Args:
            length: For recurrent policies. The arrays are then (length, N, ...): N runs of that
                many consecutive steps of one env. It must divide T. A run may span episodes, which
                `first` shows.
            seed: Fixes the order, which is then the same for arrays and tensors. Without it, the
                order comes from the global generator of numpy, or for tensors that of torch.
            more: Further (T, E, ...) arrays, or dicts of them, such as advantages. One with a
                field's name takes that field's place.

        Raises:
            ConfigError: An argument cannot be used, or some minibatch would be empty.
        """
        return deal({name: getattr(self, name) for name in _BY_STEP}, more, count, length, seed)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __repr__(self) -> str:
        steps, envs, agents = self.rewards.shape
        return f"Rollout(steps={steps}, envs={envs}, agents={agents}, extras={list(self.extras)})"


class GroupRollout:
    """One group's part of a `Rollout`, from `rollout.groups`.

    It has the rollout's fields that have an agents' axis, on which are only the group's own agents:
    `obs`, `avail_actions`, `action_masks` and `alive`, each also as `final_*` and `last_*`; and
    `acting`, `actions`, `rewards`, `terminated`, `truncated` and `valid`.

    Attributes:
        agents: The group's agents, in the order of that axis.
        indices: Their places in the roster, which pick the group's part of a (T, E, A) array.
    """

    def __init__(self, rollout: Rollout, groups: Mapping[str, GroupSpec], name: str) -> None:
        self.agents, self.indices = groups[name].agents, groups[name].indices
        self._rollout, self._groups, self._name = rollout, groups, name

    def __getattr__(self, name: str) -> Any:
        if name not in _BY_GROUP and name not in _BY_AGENT and name != "actions":
            raise AttributeError(f"a group of a rollout has no field {name!r}")
        value, are_several = getattr(self._rollout, name), len(self._groups) > 1
        is_by_group = are_several and name in _BY_GROUP
        if is_by_group or (name == "actions" and are_by_group(value, self._groups)):
            value = value[self._name]
        elif are_several:
            agents = list(self.indices)
            value = at(value, np.s_[:, agents] if name == "last_alive" else np.s_[:, :, agents])
        setattr(self, name, value)
        return value


for _field in fields(Rollout):
    if _field.name.startswith(("final_", "episodes", "_unseen")):
        setattr(Rollout, _field.name, _MayBeLater(_field.name))
