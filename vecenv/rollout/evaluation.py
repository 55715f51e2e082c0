"""`evaluate`: a policy's results over a fixed number of episodes."""

from __future__ import annotations

import contextlib
import math
import numbers
import statistics
from typing import Any

import numpy as np

from vecenv.arguments import flag, require_int
from vecenv.errors import ConfigError
from vecenv.rollout.policy_calls import Policy, ResetHook, ask, check_players, tell_of_resets
from vecenv.runner import control
from vecenv.runner.batch import Batch
from vecenv.runner.batch_rows import joined, rows_of
from vecenv.runner.first_ready import FirstReady
from vecenv.runner.runner import Runner
from vecenv.spec.nested import at
from vecenv.spec.seeding import Seed
from vecenv.table.stats import Episode, summarise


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
        confidence: The confidence level of `win_rate_interval`, between 0 and 1.
        on_reset: Called with the ids of envs that begin an episode, before the policy sees them.
        first_ready: Lets each env go at its own pace. The policy then sees only the envs that are
            ready, and `batch.env_ids` says which.
        return_episodes: Adds `episode_list`, which has each counted `Episode`, in order of env and
            then as played.

    Returns:
        A dict with the keys of `stats.summary()`, for the counted episodes alone. Where there is a
        `win_rate`, `win_rate_interval` is its Wilson score interval, as (low, high).

    Raises:
        ConfigError: An argument cannot be used, or a batched game cannot be played in this way. The
            errors of `Runner.step` pass through too.
    """
    check_players(envs, policy)
    episodes = require_int("episodes", episodes)
    if not isinstance(confidence, numbers.Real) or not 0 < confidence < 1:
        raise ConfigError(f"confidence must lie between 0 and 1, such as 0.95, not {confidence!r}")
    return_episodes = flag("return_episodes", return_episodes)
    if flag("first_ready", first_ready):
        control.check_first_ready(envs)
    evaluation = _Evaluation(envs, policy, episodes, on_reset)
    with control.seeded_aside(envs) if seed is not None else contextlib.nullcontext():
        batch = envs.reset(seed=seed)
        with control.uncounted(envs), control.CancelOnError(envs):
            if first_ready:
                evaluation.play_first_ready(batch)
                evaluation.counted.sort(key=lambda episode: episode.env)  # sums depend on the order
            else:
                evaluation.play_in_lock_step(batch)
    if seed is None and not control.steps_subsets(envs):
        envs.reset()  # envs have played on past their share, and training must not finish that
    summary = summarise(evaluation.counted, envs.spec.family, evaluation.faults)
    if "win_rate" in summary:
        summary["win_rate_interval"] = wilson(
            summary["battles_won"], summary["battles_game"], confidence
        )
    if return_episodes:
        summary["episode_list"] = sorted(evaluation.counted, key=lambda episode: episode.env)
    return summary


class _Evaluation:
    """The state of one call of `evaluate`.

    Attributes:
        counted: The episodes that count.
        faults: How many episodes that would have counted were cut by a fault.
    """

    def __init__(
        self, envs: Runner, policy: Policy, episodes: int, on_reset: ResetHook | None
    ) -> None:
        self.counted: list[Episode] = []
        self.faults = 0
        self._envs, self._policy, self._on_reset = envs, policy, on_reset
        share, extra = divmod(episodes, envs.num_envs)
        self._owed = share + (np.arange(envs.num_envs) < extra)

    def play_in_lock_step(self, batch: Batch) -> None:
        """Step the envs that still owe episodes. The policy sees every env, as it may expect."""
        envs, first = self._envs, np.ones(len(batch), bool)
        while self._owed.any():
            actions = self._act(batch, first)
            if self._owed.all() or not control.steps_subsets(envs):
                batch = control.begin_next_episodes(envs, envs.step(actions))
            else:
                owing = np.flatnonzero(self._owed)
                envs.send(at(actions, owing), owing)
                batch = control.begin_next_episodes(envs, envs.recv(env_ids=owing))
                batch = joined([batch, envs.observe(self._owed == 0)])
            first = batch.done
            self._count(batch)

    def play_first_ready(self, batch: Batch) -> None:
        steps, first = FirstReady(self._envs), np.ones(len(batch), bool)
        while self._owed.any():
            if not (owing := self._owed[batch.env_ids] > 0).all():
                batch, first = rows_of(batch, owing), first[owing]
            if len(batch):
                env_ids = batch.env_ids.copy()  # the policy may edit its batch
                self._envs.send(self._act(batch, first), env_ids)
            batch = steps.recv()
            first = batch.done
            self._count(batch)

    def _act(self, batch: Batch, first: np.ndarray) -> Any:
        tell_of_resets(self._on_reset, batch.env_ids[first])
        return ask(self._policy, control.as_latest(self._envs, batch), self._envs.spec)[0]

    def _count(self, batch: Batch) -> None:
        self.faults += int((batch.faulted & (self._owed[batch.env_ids] > 0)).sum())
        for episode in batch.episodes:
            if self._owed[episode.env]:
                self._owed[episode.env] -= 1
                self.counted.append(episode)


def wilson(wins: int, games: int, confidence: float) -> tuple[float, float]:
    """Return the Wilson score interval of a win rate.

    Unlike the normal approximation, it keeps a width when every game is won or lost.
    """
    z = statistics.NormalDist().inv_cdf((1 + confidence) / 2)
    centre = wins + z * z / 2
    margin = z * math.sqrt(wins * (games - wins) / max(games, 1) + z * z / 4)
    low, high = (centre - margin) / (games + z * z), (centre + margin) / (games + z * z)
    return 0.0 if wins == 0 else low, 1.0 if wins == games else high
