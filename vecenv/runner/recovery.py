"""Decides when, and with which seed, an env that has lost its game gets another."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from vecenv.errors import Failure, FailureCode, FailureKind, Phase, RestartLimitError, explained
from vecenv.spec.seeding import instance_restart_seed, restart_seed
from vecenv.supervisor.restart_budget import RestartBudget
from vecenv.table.stats import Fault
from vecenv.table.tally import Recorder

logger = logging.getLogger("vecenv")

# An env's `seed`, `unused_seed` and `replacements`.
Stream = tuple[int, int | None, int]


def naming_lost_calls(fault: Failure, names: Collection[str]) -> Failure:
    """Add to a fault's cause the calls that the lost game has had and that are not settings."""
    if not names:
        return fault
    calls = ", ".join([f"{name}()" for name in sorted(names)])
    return replace(fault, cause=f"{fault.cause}; earlier calls of {calls} are not repeated")


@dataclass
class _History:
    """One env's seeds and restarts.

    Attributes:
        seed: The seed that the caller last chose.
        unused_seed: The seed for the env's next reset, or `None` if its game has been seeded.
        replacements: How many seeds have been derived from `seed` for new games.
    """

    seed: int
    unused_seed: int | None
    budget: RestartBudget
    replacements: int = 0
    restarts: int = 0


class Recovery:
    """The restart policy of one runner.

    Args:
        games_per_env: Above 1, the methods take the numbers of instances in place of envs.
        pauses: Whether to pause before a restart. There is no need where a standby takes over.
        resumes: Count faults as resumed. This is for those of standbys, which cost no episode.

    Attributes:
        due: When to build the games that are waiting to be, on the monotonic clock.
    """

    def __init__(
        self,
        seeds: Sequence[int],
        max_restarts: int,
        recorder: Recorder,
        games_per_env: int = 1,
        pauses: bool = True,
        resumes: bool = False,
    ) -> None:
        self.due: dict[int, float] = {}
        self._envs = [_History(seed, seed, RestartBudget(max_restarts)) for seed in seeds]
        self._recorder = recorder
        self._games_per_env, self._pauses, self._resumes = games_per_env, pauses, resumes
        self._restart_seed = restart_seed if games_per_env == 1 else instance_restart_seed

    @property
    def seeds(self) -> list[int]:
        return [history.seed for history in self._envs]

    def seed(self, env: int) -> int:
        return self._envs[env].seed

    def restarts(self, env: int) -> int:
        """Return how often the env's game has been replaced."""
        return self._envs[env].restarts

    def reseed(self, envs: Sequence[int], seeds: Sequence[int]) -> None:
        for env, seed in zip(envs, seeds, strict=True):
            history = self._envs[env]
            history.seed, history.unused_seed, history.replacements = seed, seed, 0

    def streams(self) -> list[Stream]:
        """Return the state of each env's seeds, for `restore` or `branch`."""
        return [(each.seed, each.unused_seed, each.replacements) for each in self._envs]

    def restore(self, envs: Sequence[int], streams: Sequence[Stream]) -> None:
        for env, stream in zip(envs, streams, strict=True):
            history = self._envs[env]
            history.seed, history.unused_seed, history.replacements = stream

    def branch(self, envs: Sequence[int], streams: Sequence[Stream]) -> None:
        """Go back to earlier seeds, but give each env's next reset a seed that it has not had."""
        for env, (seed, _, replacements) in zip(envs, streams, strict=True):
            history = self._envs[env]
            history.seed, history.replacements = seed, replacements
            self._take_replacement_seed(history)

    def restore_unused(self, streams: Sequence[Stream]) -> None:
        """Put back each seed that was still waiting for a reset when `streams` was taken."""
        for history, (_, unused, _) in zip(self._envs, streams, strict=True):
            if unused is not None:
                history.unused_seed = unused

    def unused_seed(self, env: int) -> Any:
        return self._envs[env].unused_seed

    def next_games_seed(self, env: int) -> int:
        """Return the seed that `schedule` would choose now, for a game that is not to blame."""
        history = self._envs[env]
        if history.unused_seed is not None:
            return history.unused_seed
        return self._replacement_seed(history)

    def _replacement_seed(self, history: _History) -> int:
        return self._restart_seed(history.seed, history.replacements + 1)

    def _take_replacement_seed(self, history: _History) -> None:
        history.unused_seed = self._replacement_seed(history)
        history.replacements += 1

    def use_next(self, env: int, seed: int) -> None:
        self._envs[env].unused_seed = seed

    def count_restart(self, env: int) -> None:
        self._envs[env].restarts += 1

    def count_resumed(self, env: int, fault: Failure) -> None:
        self._recorder.add_resumed(env)
        logger.warning("env %d has been resumed after a fault: %s", env, fault.cause)

    def used_seed(self, env: int) -> None:
        self._envs[env].unused_seed = None

    def finished_episodes(self, envs: Iterable[int]) -> None:
        for env in envs:
            self._envs[env].budget.refill()

    def schedule(
        self, index: int, failure: Failure, counted: bool = True
    ) -> RestartLimitError | None:
        """Plan the next game, or return the error that ends the run if no restart is left.

        Pass `counted=False` for a fault that the scheduler will count itself.
        """
        history, env = self._envs[index], index // self._games_per_env
        pause_s: float | None = 0.0
        was_asked_for = failure.code is FailureCode.DISCARDED
        if counted and failure.kind is FailureKind.FAULT and not was_asked_for:
            self._count(env, failure)
            if failure.blamed:
                pause_s = history.budget.spend()
        if pause_s is None:
            message = (
                f"env {env} has spent its restart budget (max_restarts="
                f"{history.budget.max_restarts} in a row without a finished episode): "
                f"{failure.cause}. Mend the cause, or raise the budget or the deadline."
            )
            return explained(RestartLimitError, message, env, failure)
        # A seed that has not been played yet stays, unless it may be what broke the reset.
        suspect = failure.kind is FailureKind.FAULT and failure.phase is Phase.RESET
        if history.unused_seed is None or (suspect and failure.blamed):
            self._take_replacement_seed(history)
        if not was_asked_for:
            history.restarts += 1
        self.due[index] = time.monotonic() + (pause_s if self._pauses else 0.0)
        return None

    def _count(self, env: int, fault: Failure) -> None:
        if self._resumes:
            self.count_resumed(env, fault)
            return
        self._recorder.add_fault(Fault(env, time.time(), fault.cause, fault.detail, fault.trace))
        logger.warning(
            "env %d faulted: %s", env, ". ".join(filter(None, [fault.cause, fault.advice]))
        )

    def take_due(self) -> tuple[int, ...]:
        now = time.monotonic()
        envs = tuple(sorted(env for env, when in self.due.items() if when <= now))
        for env in envs:
            del self.due[env]
        return envs

    def shorten(self, timeout_s: float | None) -> float | None:
        """Cut a timeout short, so that the wait ends when the next game is due to be built."""
        if not self.due:
            return timeout_s
        due_s = max(min(self.due.values()) - time.monotonic(), 0.0)
        return due_s if timeout_s is None else min(timeout_s, due_s)
