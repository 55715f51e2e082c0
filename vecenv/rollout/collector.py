"""Plays a policy and keeps what happens."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from vecenv.arguments import flag, require_int
from vecenv.errors import ConfigError
from vecenv.rollout.feeds import feed_for
from vecenv.rollout.policy_calls import (
    Policy,
    ResetHook,
    answer_of,
    check_players,
    converted,
    tell_of_resets,
)
from vecenv.rollout.recycler import Recycler
from vecenv.rollout.rollout import Rollout
from vecenv.rollout.storage import Storage
from vecenv.runner.batch import Batch, parts_of
from vecenv.runner.engine import Engine
from vecenv.runner.runner import Runner
from vecenv.runner.splicing import concatenated, taken
from vecenv.runner.states import ENDED, NO_EPISODE, SAME_STEP
from vecenv.spec.nested import map_arrays

# In a runner's notes: its total of steps when a rollout last ended.
COLLECTED_UNTIL = "collected_until"


@dataclass
class _Part:
    """Envs that step together: all of them, one half, or those that were ready.

    Attributes:
        batch: As the policy gets it.
    """

    ids: np.ndarray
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
        overlap: Lets one half of each worker's envs step while the policy works on the other
            halves. `batch.env_ids` says which envs the policy sees.
        first_ready: Lets each env take its steps at its own pace. The policy sees whichever envs
            are ready.
        on_reset: Called with the ids of envs that begin an episode, before the policy sees them.
            This is where a recurrent policy clears its state.
        device: A torch device, such as "cuda" or "cpu". The policy then gets batches of tensors
            there, as from `batch.to(device)`, and the rollout is made of such tensors too.

    Raises:
        ConfigError: An argument cannot be used, both `overlap` and `first_ready` are set, or a
            batched game cannot be played in this way.
        MissingPackageError: `device` is given, and torch is not installed.
    """

    def __init__(
        self,
        envs: Runner,
        policy: Policy,
        *,
        overlap: bool = False,
        first_ready: bool = False,
        on_reset: ResetHook | None = None,
        device: Any = None,
    ) -> None:
        self._engine = engine = check_players(envs, policy, first_ready)
        if flag("overlap", overlap) and first_ready:
            raise ConfigError("first_ready overlaps the envs with the policy; leave overlap out")
        self._envs = envs  # a runner that nobody holds closes its games
        self._policy, self._on_reset = policy, on_reset
        self._first_ready = first_ready
        self._feed = feed_for(engine, device)
        self._turns = _halves(engine) if overlap and envs.num_envs > 1 else [engine.everyone]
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
        storage = Storage(
            engine.reader, steps, len(engine.everyone), self._feed.writer(self._memory)
        )
        left_at, self._left_at = self._left_at, None
        if left_at is None and self._parts:
            # The last call failed, and a second Ctrl-C may have cut its cancelling short.
            engine.cancel()
        if left_at != engine.version and not self._take_over_loaded():
            self._reset()
        with self._feed:
            for part in self._parts:
                storage.begin(parts_of(part.batch), part.first)
            if self._first_ready:
                self._play_first_ready(steps, storage)
            elif len(self._turns) > 1:
                self._play_in_turns(steps, storage)
            else:
                self._play_together(steps, storage)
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
        show = self._feed.show
        self._parts = [_Part(ids, show(engine.observe(ids)), first[ids]) for ids in self._turns]
        return True

    def _reset(self) -> None:
        self._parts = []
        for ids in self._turns:
            batch = self._feed.show(self._engine.reset(ids))
            self._parts.append(_Part(ids, batch, np.ones(len(ids), bool)))

    def _play_together(self, steps: int, storage: Storage) -> None:
        engine, (part,) = self._engine, self._parts
        for step in range(steps):
            actions = self._ask(part, step, storage)
            self._take(part, engine.step(actions, part.ids, SAME_STEP), step + 1, storage)

    def _play_in_turns(self, steps: int, storage: Storage) -> None:
        engine = self._engine
        for step in range(steps + 1):
            for part in self._parts:
                if step > 0:
                    self._take(part, engine.wait(part.ids), step, storage)
                if step < steps:
                    engine.send(self._ask(part, step, storage), part.ids, SAME_STEP, together=True)

    def _play_first_ready(self, steps: int, storage: Storage) -> None:
        engine, (part,) = self._engine, self._parts
        engine.send(self._ask(part, 0, storage), part.ids, SAME_STEP)
        played, playing = np.zeros(len(part.ids), np.int64), len(part.ids)
        last_rows: list[Batch] = []
        while playing:
            batch = engine.receive(1)
            part.ids = parts_of(batch).envs
            played[part.ids] = step = played[part.ids] + 1
            self._take(part, batch, step, storage)
            if (last := step == steps).any():
                last_rows.append(taken(batch, last))
                batch, step, playing = taken(batch, ~last), step[~last], playing - last.sum()
                part.ids = parts_of(batch).envs  # the policy may edit `env_ids`
                part.batch, part.first = self._feed.show(batch), batch.done
            if len(part.ids):
                engine.send(self._ask(part, step, storage), part.ids, SAME_STEP)
        batch, engine.presenter.latest = concatenated(last_rows), engine.everyone
        self._parts = [_Part(engine.everyone, self._feed.show(batch), batch.done)]

    def _take(self, part: _Part, batch: Batch, moment: Any, storage: Storage) -> None:
        part.batch, part.first = self._feed.show(batch), batch.done
        storage.put(moment, parts_of(part.batch), batch.faulted)

    def _ask(self, part: _Part, step: Any, storage: Storage) -> Any:
        feed, engine = self._feed, self._engine
        tell_of_resets(self._on_reset, part.batch, part.first)
        actions, extras = answer_of(self._policy, part.batch, engine)
        actions = converted(actions, feed.keep)
        given = {"extras": map_arrays(feed.keep, extras) if extras else {}, "actions": actions}
        try:
            # Before the step, because these may be views of a batch that is only lent.
            storage.put_given((step, part.ids), given)
        except ConfigError:
            engine.splitter.split(actions, len(part.ids))  # it has more to say, if it objects too
            raise
        del part.batch  # so that the step gets the same block, which is still in the cache
        return feed.fetch(actions)


def _halves(engine: Engine) -> list[np.ndarray]:
    """The first half of each worker's envs, and the rest.

    So every worker has something to do for either, and copies it in one piece.
    """
    count = len(engine.everyone)
    workers = [info.env_ids for info in engine.processes() if info.kind == "worker"]
    bounds = sorted({0, count, *[min(envs) for envs in workers if envs]})
    is_second = np.zeros(count, bool)
    for start, stop in itertools.pairwise(bounds):
        # Workers with an odd number take turns to have more in the first half.
        is_second[start + (stop + 1) // 2 - (start + 1) // 2 : stop] = True
    return [np.flatnonzero(~is_second), np.flatnonzero(is_second)]
