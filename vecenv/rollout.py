"""Rollouts and advantages for an on-policy loop of your own.

T is the number of steps, E of envs and A of agents.
"""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from vecenv.core.arguments import require_int
from vecenv.core.errors import ConfigError
from vecenv.core.nested import map_arrays, to_array
from vecenv.core.spaces import blank
from vecenv.core.stats import Episode
from vecenv.runner import control
from vecenv.runner.batch import Batch
from vecenv.runner.first_ready import FirstReady, joined, rows_of
from vecenv.runner.policy_calls import Policy, ResetHook, ask, check_players
from vecenv.runner.runner import Runner

__all__ = ["Collector", "Rollout", "gae"]

_VIEW = ("obs", "state", "avail_actions", "action_masks", "alive")
_RESULTS = ("rewards", "terminated", "truncated", "done", "faulted")


@dataclass(frozen=True, eq=False, repr=False)
class Rollout:
    """T steps of every env. Row t holds what the policy saw, what it did, and what came of it.

    The arrays are the caller's, contiguous and writable, so `torch.from_numpy` shares their memory.
    With several groups, observations and masks are dicts by group name.

    Attributes:
        obs, avail_actions, action_masks, alive, acting: (T, E, A, ...), as in `Batch`.
        state: (T, E, ...), or `None`.
        first: (T, E) bool. This frame is the first of its episode.
        actions: (T, E, A, ...), as the policy gave them.
        extras: The dict that the policy returned beside them; each array is (T, E, ...).
        rewards, terminated, truncated: (T, E, A).
        done, faulted: (T, E) bool.
        valid: (T, E, A) bool. The agent acted and the step did not fault: what a loss may use.
        final_obs, final_state, final_avail_actions, final_action_masks, final_alive: (T, E, ...).
            The ended episode's last frame where `done`, and zero elsewhere.
        last_obs, last_state, last_avail_actions, last_action_masks, last_alive: (E, ...). The frame
            after step T - 1, with which the next rollout begins.
        episodes: The episodes that finished, in order of step and env.
    """

    obs: Any
    state: Any
    avail_actions: Any
    alive: np.ndarray
    acting: np.ndarray
    first: np.ndarray
    actions: Any
    extras: dict[str, Any]
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    done: np.ndarray
    faulted: np.ndarray
    valid: np.ndarray
    final_obs: Any
    final_state: Any
    final_avail_actions: Any
    final_alive: np.ndarray
    last_obs: Any
    last_state: Any
    last_avail_actions: Any
    last_alive: np.ndarray
    episodes: list[Episode]
    action_masks: Any = None
    final_action_masks: Any = None
    last_action_masks: Any = None
    # (T, E, A). The frame that an episode's end or the rollout's leads to tells a critic nothing
    # about this agent: it waits for its turn and sees only zeros, and there is no state.
    _unseen: np.ndarray | None = None

    def __repr__(self) -> str:
        steps, envs, agents = self.rewards.shape
        return f"Rollout(steps={steps}, envs={envs}, agents={agents}, extras={list(self.extras)})"


@dataclass
class _Part:
    """Envs that step together: all of them, one half, or those that were ready."""

    rows: slice | np.ndarray
    batch: Batch
    first: np.ndarray


class Collector:
    """Plays a policy in a runner of any auto-reset mode, going on from one rollout to the next.

    It resets the envs before the first rollout, and again only after an error or if something else
    has stepped or reset them in between.

    Args:
        policy: Takes a same-step batch. Gives actions, or a pair of actions and a dict of arrays or
            tensors to keep, each with a row for every env in that batch.
        overlap: Let one half of the envs step while the policy works on the other;
            `batch.env_ids` says which. No step is under way between two calls of `collect`, so
            every action of a rollout comes from the policy as it is during that call.
        first_ready: Let each env take its steps at its own pace. The policy sees whichever are
            ready; as with `overlap`, no step is under way between two calls of `collect`.
        on_reset: Called with the ids of envs that begin an episode, before the policy sees them.
            This is where a recurrent policy clears its state.
    """

    def __init__(
        self,
        envs: Runner,
        policy: Policy,
        *,
        overlap: bool = False,
        first_ready: bool = False,
        on_reset: ResetHook | None = None,
    ) -> None:
        check_players(envs, policy)
        if first_ready:
            control.check_first_ready(envs)
            if overlap:
                raise ConfigError(
                    "first_ready overlaps the envs with the policy; leave overlap out"
                )
        self._first_ready = first_ready
        self._envs = envs
        self._policy = policy
        self._on_reset = on_reset
        self._stride = min(2 if overlap else 1, envs.num_envs)
        # Where all actions are plain `Discrete` ones, the two kinds of mask are one array.
        spaces = [group.action_space for group in envs.spec.groups.values()]
        self._one_mask = all(isinstance(space, Discrete) for space in spaces)
        self._view = [name for name in _VIEW if not (self._one_mask and name == "action_masks")]
        self._parts: list[_Part] = []
        self._left_at: int | None = None

    def collect(self, steps: int) -> Rollout:
        """Step every env `steps` times."""
        steps = require_int("steps", steps)
        if self._left_at != control.version(self._envs):
            if self._left_at is None and self._parts:  # a second Ctrl-C may have cut this short
                control.cancel_pending(self._envs)
            self._reset()
        self._left_at = None
        table = _Table((steps, self._envs.num_envs))
        play = self._play_first_ready if self._first_ready else self._play_in_turns
        try:
            episodes = play(steps, table)
        except BaseException:  # Ctrl-C too: a reset must be all that the runner needs afterwards
            control.cancel_pending(self._envs)
            raise
        last = _Table((self._envs.num_envs,))
        for part in self._parts:
            for name in self._view:
                last.put(f"last_{name}", (part.rows,), self._read(part.batch, name))
        self._left_at = control.version(self._envs)
        fields = table.fields | last.fields
        for name in self._view:
            fields.setdefault(f"final_{name}", map_arrays(_zeros_like, fields[name]))
        for prefix in ("", "final_", "last_") if self._one_mask else ():
            fields[f"{prefix}action_masks"] = fields[f"{prefix}avail_actions"]
        valid = fields["acting"] & ~fields["faulted"][..., None]
        return Rollout(**fields, valid=valid, episodes=episodes)

    def _reset(self) -> None:
        self._parts = []
        # Alternate envs, so that every worker has something to do for either half.
        for start in range(self._stride):
            batch = self._envs.reset(env_ids=range(start, self._envs.num_envs, self._stride))
            rows = slice(start, None, self._stride)
            self._parts.append(_Part(rows, batch, np.ones(len(batch), bool)))

    def _play_in_turns(self, steps: int, table: _Table) -> list[Episode]:
        envs, episodes = self._envs, []
        for part in self._parts:
            self._act(part, 0, table)
        for step in range(steps):
            finished = []
            for part in self._parts:
                whole = self._stride == 1
                batch = envs.step_wait() if whole else envs.recv(env_ids=part.batch.env_ids)
                part.batch = batch = control.begin_next_episodes(envs, batch)
                part.first = batch.done.copy()
                self._keep_results(batch, (step, part.rows), np.array([step + 1 == steps]), table)
                finished += batch.episodes
                if step + 1 < steps:
                    self._act(part, step + 1, table)
            episodes += sorted(finished, key=lambda episode: episode.env)
        return episodes

    def _play_first_ready(self, steps: int, table: _Table) -> list[Episode]:
        envs, (everyone,) = self._envs, self._parts
        control.as_latest(envs, everyone.batch)
        self._act(everyone, 0, table)
        answers, taken = FirstReady(envs), np.zeros(envs.num_envs, np.int64)
        episodes: dict[tuple[int, int], Episode] = {}
        through: list[Batch] = []
        while sum(map(len, through)) < envs.num_envs:
            batch = answers.recv()
            step = taken[batch.env_ids]
            last = step + 1 == steps
            self._keep_results(batch, (step, batch.env_ids), last, table)
            episodes.update({(int(taken[each.env]), each.env): each for each in batch.episodes})
            taken[batch.env_ids] += 1
            if last.any():
                through.append(rows_of(batch, last))
                batch = rows_of(batch, ~last)
            if len(batch):
                part = _Part(batch.env_ids, control.as_latest(envs, batch), batch.done)
                self._act(part, taken[batch.env_ids], table)
        everyone.batch = control.as_latest(envs, joined(through))
        everyone.first = everyone.batch.done
        return [episodes[key] for key in sorted(episodes)]

    def _act(self, part: _Part, step: int | np.ndarray, table: _Table) -> None:
        batch, at = part.batch, (step, part.rows)
        for name in (*self._view, "acting"):
            table.put(name, at, self._read(batch, name))
        table.put("first", at, part.first)
        if self._on_reset is not None and part.first.any():
            self._on_reset(batch.env_ids[part.first])
        actions, extras = ask(self._policy, batch, self._envs.spec)
        # Before the step, because these may be views of a batch that is only lent.
        table.put_checked("extras", at, map_arrays(to_array, extras), len(batch))
        self._envs.send(actions, None if len(batch) == self._envs.num_envs else batch.env_ids)
        table.put_checked("actions", at, actions, len(batch))

    def _keep_results(self, batch: Batch, at: Any, is_last: np.ndarray, table: _Table) -> None:
        for name in _RESULTS:
            table.put(name, at, getattr(batch, name))
        if any_done := batch.done.any():
            for name in self._view:
                table.put(f"final_{name}", at, self._read(batch, f"final_{name}"))
        if batch.state is None and (any_done or is_last.any()):
            table.put("_unseen", at, control.unseen_agents(batch, is_last))

    def _read(self, batch: Batch, name: str) -> Any:
        if len(self._envs.spec.groups) > 1 and name.endswith(
            ("obs", "avail_actions", "action_masks")
        ):
            return {key: getattr(group, name) for key, group in batch.groups.items()}
        return getattr(batch, name)


def _zeros_like(array: np.ndarray) -> np.ndarray:
    return blank(array.shape, array.dtype)


class _Table:
    """Arrays whose leading axes are `lead`. Each takes the rest of its form from its first rows."""

    def __init__(self, lead: tuple[int, ...]) -> None:
        self.fields: dict[str, Any] = {}
        self._lead = lead
        self._forms: dict[str, Any] = {}

    def put(self, name: str, at: tuple[Any, ...], value: Any) -> None:
        if name not in self.fields:
            self.fields[name] = map_arrays(
                lambda rows: blank((*self._lead, *rows.shape[1:]), rows.dtype), value
            )
        map_arrays(lambda array, rows: array.__setitem__(at, rows), self.fields[name], value)

    def put_checked(self, name: str, at: tuple[Any, ...], value: Any, count: int) -> None:
        """For what the policy gives, which numpy would broadcast or round without a word."""
        _check_rows(name, value, count)
        form = map_arrays(lambda rows: f"{rows.dtype}{list(rows.shape[1:])}", value)
        if form != self._forms.setdefault(name, form):
            raise ConfigError(
                f"the policy's {name} changed from {self._forms[name]} to {form} for each env; "
                "return the same keys, shapes and dtypes on every step"
            )
        self.put(name, at, value)


def _check_rows(name: str, value: Any, count: int) -> None:
    if isinstance(value, (Mapping, tuple)):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            _check_rows(f"{name}[{key!r}]", part, count)
    elif value is not None and value.shape[:1] != (count,):
        raise ConfigError(
            f"the policy's {name} has shape {value.shape}; "
            f"give it a row for each of the batch's {count} envs"
        )


def gae(
    rollout: Rollout,
    values: Any,
    last_values: Any,
    final_values: Any,
    *,
    gamma: float = 0.99,
    lam: float = 0.95,
) -> tuple[np.ndarray, np.ndarray]:
    """Generalised advantage estimates and value targets, each (T, E, A) float32.

    A termination ends the sum; a truncation ends it with the value of the frame it led to; a fault
    ends it with the value of the last good frame. Rewards that arrive while an agent is not acting
    (it is dead, or it is another's turn) go, discounted, to its latest action. Where the rollout is
    not `valid`, the advantage is zero and the target is the value itself.

    In a game without a state, a player who waits for its turn sees zeros. Where its sum is cut off
    at such a frame, it ends with the value of the player's own latest move.

    Args:
        values: (T, E, A), the critic on `obs` or `state`. For one value per team, leave out the
            agents' axis or give it length 1, here and below. Tensors work too.
        last_values: (E, A), the critic on `last_obs` or `last_state`.
        final_values: (T, E, A), the critic on `final_obs` or `final_state`. Read only where `done`.
    """
    for name, factor in (("gamma", gamma), ("lam", lam)):
        if not isinstance(factor, numbers.Real) or not 0 <= factor <= 1:
            raise ConfigError(f"{name} must be a number from 0 to 1, not {factor!r}")
    shape = rollout.rewards.shape
    values = _per_agent("values", values, shape)
    final_values = _per_agent("final_values", final_values, shape)
    last_values = _per_agent("last_values", last_values, shape[1:])
    done, faulted = rollout.done[..., None], rollout.faulted[..., None]
    ends = rollout.terminated | rollout.truncated | done
    last_good = values
    unseen = getattr(rollout, "_unseen", None)  # the caller may have put the rollout together
    if unseen is not None and unseen.shape == shape and unseen.any():
        latest = _at_latest_move(values, rollout.valid)
        last_good, final_values = (
            np.where(unseen, latest, each) for each in (values, final_values)
        )
        last_values = np.where(unseen[-1], latest[-1], last_values)
    # An agent that is truncated while the others play on shows its last frame in the next row.
    following = np.concatenate([values[1:], last_values[None]])
    end_values = np.where(done, final_values, following)
    end_values = np.where(rollout.truncated & ~rollout.terminated, end_values, 0.0)

    advantages = np.zeros(shape, np.float32)
    # Looking ahead from each step: the worth of what comes, and the next action's advantage.
    worth, advantage = last_values, np.zeros(shape[1:])
    for step in reversed(range(shape[0])):
        worth = rollout.rewards[step] + gamma * np.where(ends[step], end_values[step], worth)
        advantage = gamma * np.where(ends[step], 0.0, advantage)
        valid = rollout.valid[step]
        advantage = np.where(valid, worth - values[step] + lam * advantage, advantage)
        worth = np.where(valid, values[step], np.where(faulted[step], last_good[step], worth))
        advantages[step] = np.where(valid, advantage, 0.0)
    return advantages, np.ascontiguousarray(advantages + values, np.float32)


def _at_latest_move(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    steps = np.arange(len(values))[:, None, None]
    return np.take_along_axis(values, np.maximum.accumulate(np.where(valid, steps, 0)), 0)


def _per_agent(name: str, given: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = to_array(given)
    if array.shape not in (shape, (*shape[:-1], 1), shape[:-1]):
        raise ConfigError(
            f"{name} has shape {array.shape}; give {shape}, or {shape[:-1]} for one value per team"
        )
    return np.broadcast_to(array.reshape(*shape[:-1], -1).astype(np.float64), shape)
