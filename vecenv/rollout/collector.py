"""Plays a policy and keeps what happens."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from vecenv.arguments import flag, require_int
from vecenv.errors import ConfigError
from vecenv.rollout.policy_calls import Policy, ResetHook, ask, check_players, tell_of_resets
from vecenv.rollout.recycler import Recycler
from vecenv.rollout.rollout import Rollout
from vecenv.rollout.storage import Storage
from vecenv.runner.batch import Batch, concatenated, parts_of, taken
from vecenv.runner.engine import CancelOnError
from vecenv.runner.runner import Runner
from vecenv.runner.states import ENDED, NO_EPISODE, SAME_STEP
from vecenv.spec.nested import map_arrays, to_array

# In a runner's notes: its total of steps when a rollout last ended.
COLLECTED_UNTIL = "collected_until"


@dataclass
class _Part:
    """Envs that step together: all of them, one half, or those that were ready.

    Attributes:
        rows: The same as `ids`, but a slice where it can be.
    """

    ids: np.ndarray
    rows: slice | np.ndarray
    batch: Batch
    first: np.ndarray

    def take(self, batch: Batch, step: int, storage: Storage) -> None:
        self.batch, self.first = batch, batch.done
        storage.put_results((step, self.rows), parts_of(batch))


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
        self._engine = engine = check_players(envs, policy, first_ready)
        if flag("overlap", overlap) and first_ready:
            raise ConfigError("first_ready overlaps the envs with the policy; leave overlap out")
        self._envs = envs  # a runner that nobody holds closes its games
        self._policy, self._on_reset = policy, on_reset
        self._first_ready = first_ready
        self._turns: list[tuple[np.ndarray, slice]] = [(engine.everyone, slice(None))]
        if overlap and envs.num_envs > 1:
            # The halves take alternate envs, so that every worker has something to do for either.
            halves = slice(0, None, 2), slice(1, None, 2)
            self._turns = [(engine.everyone[rows].copy(), rows) for rows in halves]
        self._parts: list[_Part] = []
        self._left_at: int | None = None
        self._memory = Recycler()
        if engine.loaded_at is None:
            engine.notes.setdefault(COLLECTED_UNTIL, 0)

    def collect(self, steps: int) -> Rollout:
        """Step every env `steps` times, and return a new `Rollout` that is yours to keep.

        An env whose episode ends goes on with its next. Errors of the policy and of `Runner.step`
        pass through, and the next call then begins with a reset.

        Raises:
            ConfigError: `steps` is not a positive int, or an extra lacks a row for each env.
        """
        steps, engine = require_int("steps", steps), self._engine
        if self._left_at != engine.version:
            if self._left_at is None and self._parts:
                # The last call failed, and a second Ctrl-C may have cut its cancelling short.
                engine.cancel()
            if not self._take_over_loaded():
                self._reset()
        self._left_at = None
        storage = Storage(engine.reader, steps, len(engine.everyone), self._memory)
        with CancelOnError(engine):
            if self._first_ready:
                self._play_first_ready(steps, storage)
            elif len(self._parts) > 1:
                self._play_in_turns(steps, storage)
            else:
                self._play_together(steps, storage)
        for part in self._parts:
            storage.put_frame((steps, part.rows), parts_of(part.batch), part.first)
        self._left_at, engine.notes[COLLECTED_UNTIL] = engine.version, engine.totals().steps
        return storage.rollout()

    def _take_over_loaded(self) -> bool:
        """Go on from where a checkpoint has put the runner. Return False if it needs a reset."""
        engine, everyone = self._engine, self._engine.everyone
        states, journal, steps = engine.envs.states, engine.envs.journal, engine.totals().steps
        engine.guard.settle()
        has_moved = states.awaited.any() or (states.episode == NO_EPISODE).any()
        if engine.loaded_at != engine.version or has_moved:
            return False
        if engine.notes.get(COLLECTED_UNTIL, steps) != steps:
            return False  # saved after `evaluate`, say, so the saved run's collector resets too
        if len(ended := engine.scheduler.having(ENDED, everyone)):
            engine.reset(ended)
        tapes = [None] * len(everyone) if journal is None else journal.tapes
        first = np.array([tape is None or not tape.steps for tape in tapes])
        self._parts = [
            _Part(ids, rows, engine.observe(ids), first[rows]) for ids, rows in self._turns
        ]
        return True

    def _reset(self) -> None:
        self._parts = []
        for ids, rows in self._turns:
            self._parts.append(_Part(ids, rows, self._engine.reset(ids), np.ones(len(ids), bool)))

    def _play_together(self, steps: int, storage: Storage) -> None:
        engine, (part,) = self._engine, self._parts
        for step in range(steps):
            actions = self._ask(part, step, storage)
            del part.batch  # so that the step gets the same block, which is still in the cache
            part.take(engine.step(actions, part.ids, SAME_STEP), step, storage)

    def _play_in_turns(self, steps: int, storage: Storage) -> None:
        engine = self._engine
        for step in range(steps + 1):
            for part in self._parts:
                if step > 0:
                    part.take(engine.wait(part.ids), step - 1, storage)
                if step < steps:
                    engine.send(self._ask(part, step, storage), part.ids, SAME_STEP, together=True)

    def _play_first_ready(self, steps: int, storage: Storage) -> None:
        engine, (everyone,) = self._engine, self._parts
        engine.send(self._ask(everyone, 0, storage), everyone.ids, SAME_STEP)
        played, playing = np.zeros(len(everyone.ids), np.int64), len(everyone.ids)
        last_rows: list[Batch] = []
        while playing:
            batch = engine.receive(1)
            step = played[ids := parts_of(batch).envs]
            storage.put_results((step, ids), parts_of(batch))
            played[ids] = step = step + 1
            if (last := step == steps).any():
                last_rows.append(taken(batch, last))
                batch, step, playing = taken(batch, ~last), step[~last], playing - last.sum()
            if len(ids := parts_of(batch).envs):
                part = _Part(ids, ids, batch, batch.done)
                engine.send(self._ask(part, step, storage), ids, SAME_STEP)
        everyone.batch, engine.presenter.latest = concatenated(last_rows), everyone.ids
        everyone.first = everyone.batch.done

    def _ask(self, part: _Part, step: Any, storage: Storage) -> Any:
        at, count = (step, part.rows), len(part.ids)
        storage.put_frame(at, parts_of(part.batch), part.first)  # before the policy can edit it
        tell_of_resets(self._on_reset, part.batch, part.first)
        actions, extras = ask(self._policy, part.batch, self._engine)
        # Before the step, because these may be views of a batch that is only lent.
        storage.put_given("extras", at, map_arrays(to_array, extras) if extras else {}, count)
        try:
            storage.put_given("actions", at, actions, count)
        except ConfigError:
            self._engine.splitter.split(actions, count)  # which has more to say, if it objects too
            raise
        return actions
