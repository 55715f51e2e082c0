"""Plays a policy and keeps what happens."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from vecenv.arguments import flag, require_int
from vecenv.errors import ConfigError
from vecenv.rollout.policy_calls import Policy, ResetHook, ask, check_players, tell_of_resets
from vecenv.rollout.rollout import Rollout
from vecenv.rollout.table import Table
from vecenv.runner import control
from vecenv.runner.batch import Batch
from vecenv.runner.batch_rows import joined, rows_of
from vecenv.runner.control import COLLECTED_UNTIL
from vecenv.runner.first_ready import FirstReady
from vecenv.runner.runner import Runner
from vecenv.spec.nested import map_arrays, to_array
from vecenv.spec.spaces import blank
from vecenv.table.stats import Episode

_VIEW = ("obs", "state", "avail_actions", "action_masks", "alive")
_RESULTS = ("rewards", "terminated", "truncated", "done", "faulted")


@dataclass
class _Part:
    """Envs that step together: all of them, one half, or those that were ready."""

    rows: slice | np.ndarray
    batch: Batch
    first: np.ndarray


class Collector:
    """Plays a policy in a runner and collects rollouts, each going on where the last one stopped.

    It resets the envs before the first rollout, and again only after an error or if something else
    has stepped or reset them in between. After the runner's `load_state_dict` it goes on from the
    loaded batch, unless something else had stepped the envs between the saved run's last rollout
    and its checkpoint.

    No step is under way between two calls of `collect`, so every action of a rollout comes from the
    policy as it is during that call.

    Args:
        envs: The runner, in any auto-reset mode.
        policy: A function that takes a batch, which always looks as it does in same-step mode. It
            returns actions, or a pair of actions and a dict of extras to keep. Each extra is an
            array or a tensor with a row for every env in that batch.
        overlap: Lets one half of the envs step while the policy works on the other half.
            `batch.env_ids` says which envs the policy sees.
        first_ready: Lets each env take its steps at its own pace. The policy sees whichever envs
            are ready.
        on_reset: Called with the ids of envs that begin an episode, before the policy sees them.
            This is where a recurrent policy clears its state.

    Raises:
        ConfigError: An argument cannot be used, both `overlap` and `first_ready` are set, or a
            batched game cannot be played in this way.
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
        overlap = flag("overlap", overlap)
        if flag("first_ready", first_ready):
            control.check_first_ready(envs)
            if overlap:
                raise ConfigError(
                    "first_ready overlaps the envs with the policy; leave overlap out"
                )
        self._first_ready = first_ready
        self._envs = envs
        self._policy = policy
        self._on_reset = on_reset
        # The halves take alternate envs, so that every worker has something to do for either.
        stride = min(2 if overlap else 1, envs.num_envs)
        self._turns = [slice(start, None, stride) for start in range(stride)]
        # Where all actions are plain `Discrete` ones, the two kinds of mask are one array.
        spaces = [group.action_space for group in envs.spec.groups.values()]
        self._one_mask = all(isinstance(space, Discrete) for space in spaces)
        self._view = [name for name in _VIEW if not (self._one_mask and name == "action_masks")]
        self._parts: list[_Part] = []
        self._left_at: int | None = None
        if not control.was_loaded(envs):
            control.notes(envs).setdefault(COLLECTED_UNTIL, 0)

    def collect(self, steps: int) -> Rollout:
        """Step every env `steps` times, and return a new `Rollout` that is yours to keep.

        An env whose episode ends goes on with its next. Errors of the policy and of `Runner.step`
        pass through, and the next call then begins with a reset.

        Raises:
            ConfigError: `steps` is not a positive int, or an extra lacks a row for each env.
        """
        steps = require_int("steps", steps)
        if self._left_at != control.version(self._envs):
            if self._left_at is None and self._parts:
                # The last call failed, and a second Ctrl-C may have cut its cancelling short.
                control.cancel_pending(self._envs)
            if not self._take_over_loaded():
                self._reset()
        self._left_at = None
        table = Table((steps, self._envs.num_envs))
        play = self._play_first_ready if self._first_ready else self._play_in_turns
        with control.CancelOnError(self._envs):
            episodes = play(steps, table)
        last = Table((self._envs.num_envs,))
        for part in self._parts:
            for name in self._view:
                last.put(f"last_{name}", (part.rows,), self._read(part.batch, name))
        self._left_at = control.version(self._envs)
        control.notes(self._envs)[COLLECTED_UNTIL] = control.totals(self._envs).steps
        fields = table.fields | last.fields
        for name in self._view:
            fields.setdefault(f"final_{name}", map_arrays(_zeros_like, fields[name]))
        for prefix in ("", "final_", "last_") if self._one_mask else ():
            fields[f"{prefix}action_masks"] = fields[f"{prefix}avail_actions"]
        valid = fields["acting"] & ~fields["faulted"][..., None]
        return Rollout(**fields, valid=valid, episodes=episodes)

    def _take_over_loaded(self) -> bool:
        """Go on from where a checkpoint has put the runner. Return False if it needs a reset."""
        envs = self._envs
        if (loaded := control.just_loaded(envs)) is None:
            return False
        steps = control.totals(envs).steps
        if control.notes(envs).get(COLLECTED_UNTIL, steps) != steps:
            return False  # saved after `evaluate`, say, so the saved run's collector resets too
        batch, first = loaded
        first = first | batch.done
        with control.CancelOnError(envs):
            batch = control.begin_next_episodes(envs, batch)
        self._parts = [
            _Part(rows, rows_of(batch, batch.env_ids[rows]), first[rows]) for rows in self._turns
        ]
        return True

    def _reset(self) -> None:
        self._parts = []
        for rows in self._turns:
            batch = self._envs.reset(env_ids=range(self._envs.num_envs)[rows])
            self._parts.append(_Part(rows, batch, np.ones(len(batch), bool)))

    def _play_in_turns(self, steps: int, table: Table) -> list[Episode]:
        envs, episodes, whole = self._envs, [], len(self._parts) == 1
        everyone = np.arange(envs.num_envs)
        for part in self._parts:
            self._act(part, 0, table)
        for step in range(steps):
            finished = []
            for part in self._parts:
                batch = envs.step_wait() if whole else envs.recv(env_ids=everyone[part.rows])
                part.batch = batch = control.begin_next_episodes(envs, batch)
                part.first = batch.done.copy()
                self._keep_results(batch, (step, part.rows), table)
                finished += [replace(each, step=step) for each in batch.episodes]
                if step + 1 < steps:
                    self._act(part, step + 1, table)
            episodes += sorted(finished, key=lambda episode: episode.env)
        return episodes

    def _play_first_ready(self, steps: int, table: Table) -> list[Episode]:
        envs, (everyone,) = self._envs, self._parts
        self._act(everyone, 0, table)
        answers, taken = FirstReady(envs), np.zeros(envs.num_envs, np.int64)
        episodes: dict[tuple[int, int], Episode] = {}
        last_rows: list[Batch] = []
        while sum(map(len, last_rows)) < envs.num_envs:
            batch = answers.recv()
            step = taken[batch.env_ids]
            last = step + 1 == steps
            self._keep_results(batch, (step, batch.env_ids), table)
            episodes.update({(int(taken[each.env]), each.env): each for each in batch.episodes})
            taken[batch.env_ids] += 1
            if last.any():
                last_rows.append(rows_of(batch, last))
                batch = rows_of(batch, ~last)
            if len(batch):
                part = _Part(batch.env_ids.copy(), batch, batch.done)
                self._act(part, taken[batch.env_ids], table)
        everyone.batch = control.as_latest(envs, joined(last_rows))
        everyone.first = everyone.batch.done
        return [replace(episodes[step, env], step=step) for step, env in sorted(episodes)]

    def _act(self, part: _Part, step: int | np.ndarray, table: Table) -> None:
        batch, at = control.as_latest(self._envs, part.batch), (step, part.rows)
        for name in (*self._view, "acting"):
            table.put(name, at, self._read(batch, name))
        table.put("first", at, part.first)
        tell_of_resets(self._on_reset, batch.env_ids[part.first])
        # The policy may edit its batch.
        env_ids = None if len(batch) == self._envs.num_envs else batch.env_ids.copy()
        actions, extras = ask(self._policy, batch, self._envs.spec)
        # Before the step, because these may be views of a batch that is only lent.
        table.put_checked("extras", at, map_arrays(to_array, extras), len(batch))
        self._envs.send(actions, env_ids)
        table.put_checked("actions", at, actions, len(batch))

    def _keep_results(self, batch: Batch, at: Any, table: Table) -> None:
        for name in _RESULTS:
            table.put(name, at, getattr(batch, name))
        if any_done := batch.done.any():
            for name in self._view:
                table.put(f"final_{name}", at, self._read(batch, f"final_{name}"))
        if any_done or not batch.acting.all():
            table.put("_unseen", at, control.unseen_agents(batch))

    def _read(self, batch: Batch, name: str) -> Any:
        if len(self._envs.spec.groups) > 1 and name.endswith(
            ("obs", "avail_actions", "action_masks")
        ):
            return {key: getattr(group, name) for key, group in batch.groups.items()}
        return getattr(batch, name)


def _zeros_like(array: np.ndarray) -> np.ndarray:
    return blank(array.shape, array.dtype)
