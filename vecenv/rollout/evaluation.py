"""`evaluate`: a policy's results over a fixed number of episodes."""

from __future__ import annotations

import contextlib
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np

from vecenv.arguments import flag, require_int
from vecenv.errors import ConfigError
from vecenv.rollout.collector import COLLECTED_UNTIL
from vecenv.rollout.feeds import Feed, feed_for
from vecenv.rollout.intervals import student, wilson
from vecenv.rollout.policy_calls import (
    Policy,
    ResetHook,
    answer_of,
    check_players,
    converted,
    tell_of_resets,
)
from vecenv.runner.batch import Batch, parts_of
from vecenv.runner.engine import Engine
from vecenv.runner.runner import Runner
from vecenv.runner.splicing import taken, widened
from vecenv.runner.states import SAME_STEP
from vecenv.spec.nested import at
from vecenv.spec.seeding import Seed
from vecenv.supervisor.interrupts import Hold
from vecenv.table import episodes as columns
from vecenv.table.episodes import Episodes
from vecenv.table.totals import Totals


def evaluate(
    envs: Runner,
    policy: Policy,
    episodes: int,
    *,
    seed: Seed = None,
    confidence: float = 0.95,
    on_reset: ResetHook | None = None,
    first_ready: bool = False,
    return_episodes: bool = False,
    device: Any = None,
) -> dict[str, Any]:
    """Reset the envs, play exactly `episodes` episodes with a policy, and summarise them.

    Each env's share is fixed beforehand, because the first episodes to finish are the short ones.
    An episode that a fault cuts does not count, and another is played. An env that has played its
    share stops, unless the game steps only whole batches, but the policy still sees a row for every
    env.

    Args:
        envs: The runner. The episodes that were under way in it are dropped. The steps and episodes
            played here stay out of its `stats`, which count only the faults.
        policy: A function that takes a batch and returns actions, or a pair of actions and a dict.
            In every auto-reset mode, its batches look as they do in same-step mode.
        episodes: How many episodes to count, over all envs.
        seed: Seeds the games again, to make the result repeatable. Afterwards the envs are reset
            with new streams of their own seeds, so that training does not repeat the evaluation.
        confidence: The confidence level of the intervals, between 0 and 1.
        on_reset: Called with the ids of envs that begin an episode, before the policy sees them.
        first_ready: Lets each env go at its own pace. The policy then sees only the envs that are
            ready, and `batch.env_ids` says which.
        return_episodes: Adds `episode_list`, which has each counted `Episode`, in order of env and
            then as played.
        device: A torch device. The policy then gets batches of tensors there.

    Returns:
        A dict with the keys of `stats.summary()`, and `by_group` as in `stats.by_group()`, for the
        counted episodes alone. Each return and the win rate have an interval beside them, such as
        `mean_return_interval`, as (low, high). A return's is Student's, and a rate's Wilson's.

    Raises:
        ConfigError: An argument cannot be used, or a batched game cannot be played in this way. The
            errors of `Runner.step` pass through too.
    """
    engine = check_players(envs, policy, first_ready)
    episodes = require_int("episodes", episodes)
    if not isinstance(confidence, numbers.Real) or not 0 < confidence < 1:
        raise ConfigError(f"confidence must lie between 0 and 1, such as 0.95, not {confidence!r}")
    return_episodes = flag("return_episodes", return_episodes)
    feed = feed_for(engine, device)
    evaluation = _Evaluation(engine, feed, policy, episodes, on_reset)
    with _seeded_aside(engine) if seed is not None else contextlib.nullcontext():
        batch = envs.reset(seed=seed)
        with _uncounted(engine), feed:
            (evaluation.play_first_ready if first_ready else evaluation.play_in_lock_step)(batch)
    if seed is None and not engine.steps_subsets:
        envs.reset()  # envs have played on past their share, and training must not finish that
    engine.presenter.latest = engine.everyone  # for `sample_actions`, though few took the last step
    counted = columns.concatenated(evaluation.counted)
    counted = counted.take(counted.envs.argsort(kind="stable"))  # sums depend on the order
    summary = _with_intervals(
        engine.recorder.by_env.of(counted, evaluation.faults), counted, confidence
    )
    if return_episodes:
        summary["episode_list"] = counted.as_objects()
    return summary


def _with_intervals(totals: Totals, episodes: Episodes, confidence: float) -> dict[str, Any]:
    summary, by_group = totals.summary(), totals.by_group()
    returns, played = episodes.returns, ~episodes.absent
    means = returns.sum(1) / np.maximum(played.sum(1), 1)
    summary["mean_return_interval"] = student(summary["mean_return"], means, confidence)
    if "win_rate" in summary:
        won, battles = summary["battles_won"], summary["battles_game"]
        summary["win_rate_interval"] = wilson(won, battles, confidence)
    for own, agents in zip(by_group.values(), map(list, totals.groups.values()), strict=True):
        players = played[:, agents].sum(1)
        sums, players = returns[:, agents].sum(1)[players > 0], players[players > 0]
        own["mean_return_interval"] = student(own["mean_return"], sums / players, confidence)
        own["total_return_interval"] = student(own["total_return"], sums, confidence)
    return summary | {"by_group": by_group}


@contextlib.contextmanager
def _uncounted(engine: Engine) -> Iterator[None]:
    """A context whose steps and episodes stay out of the statistics."""
    counted = engine.counts_play
    if COLLECTED_UNTIL in engine.notes:
        engine.notes[COLLECTED_UNTIL] = -1  # the total will not show that the envs have moved
    try:
        engine.counts_play = False
        yield
    finally:
        engine.counts_play = counted


@contextlib.contextmanager
def _seeded_aside(engine: Engine) -> Iterator[None]:
    """A context after which the runner has its earlier seeds again, whatever it was given inside.

    Games cannot go back in their random streams, so on the way out they are reset with new seeds
    that derive from the earlier ones.
    """
    seeds, upcoming, rng = engine.envs.seeds, engine.envs.states.upcoming, engine.rng
    streams, earlier = seeds.streams(), upcoming.copy()
    try:
        try:
            yield
        finally:
            with Hold():
                seeds.branch(range(len(streams)), streams)
                upcoming[:], engine.rng = earlier, rng
        engine.reset(engine.everyone)
    finally:
        for env, (_, unused, _) in enumerate(streams):
            if unused is not None:  # it was still waiting for a reset
                seeds.unused[env] = unused
        upcoming[earlier == 0] = 0  # a first reset is as if none had been


class _Evaluation:
    """The state of one call of `evaluate`.

    Attributes:
        counted: The episodes that count.
        faults: How many episodes that would have counted were cut by a fault.
    """

    def __init__(
        self, engine: Engine, feed: Feed, policy: Policy, episodes: int, on_reset: ResetHook | None
    ) -> None:
        self.counted: list[Episodes] = []
        self.faults = 0
        self._engine, self._feed, self._policy, self._on_reset = engine, feed, policy, on_reset
        share, extra = divmod(episodes, len(engine.everyone))
        self._owed, self._left = share + (engine.everyone < extra), episodes

    def play_in_lock_step(self, batch: Batch) -> None:
        """Step the envs that still owe episodes. The policy sees every env, as it may expect."""
        engine, first = self._engine, np.ones(len(batch), bool)
        while self._left:
            actions = self._act(batch, first)
            if self._owed.all() or not engine.steps_subsets:
                batch = engine.step(actions, engine.everyone, SAME_STEP)
            else:
                owing = np.flatnonzero(self._owed)
                batch = engine.step(at(actions, owing), owing, SAME_STEP)
                batch = widened(batch, engine.observe(engine.everyone))
            first = batch.done
            self._count(batch)

    def play_first_ready(self, batch: Batch) -> None:
        first = np.ones(len(batch), bool)
        while self._left:
            if not (owing := self._owed[batch.env_ids] > 0).all():
                batch, first = taken(batch, owing), first[owing]
            if len(batch):
                self._engine.send(self._act(batch, first), parts_of(batch).envs, SAME_STEP)
            batch = self._engine.receive(1)
            first = batch.done
            self._count(batch)

    def _act(self, batch: Batch, first: np.ndarray) -> Any:
        tell_of_resets(self._on_reset, batch, first)
        actions = answer_of(self._policy, self._feed.show(batch), self._engine)[0]
        return self._feed.fetch(converted(actions, self._feed.keep))

    def _count(self, batch: Batch) -> None:
        if not len((parts := parts_of(batch)).ended):
            return
        self.faults += int(np.count_nonzero(self._owed[parts.envs[batch.faulted]]))
        if (finished := parts.episodes) is not None:
            self.counted.append(owed := finished.take(np.flatnonzero(self._owed[finished.envs])))
            self._owed[owed.envs] -= 1
            self._left -= len(owed.envs)
