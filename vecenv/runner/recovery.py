"""Decides when, and with which seed, an env that has lost its game gets another."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence

from vecenv.core.errors import RestartLimitError
from vecenv.core.messages import Failure, FailureKind, Phase
from vecenv.core.restart_budget import RestartBudget
from vecenv.core.seeding import restart_seed
from vecenv.core.stats import Fault, Recorder

logger = logging.getLogger("vecenv")


class Recovery:
    """The restart policy of one runner.

    Attributes:
        seeds: Each env's seed, as the caller last chose it.
        unused_seeds: For the envs whose next reset must seed the game.
        restarts: How often each env's game has been replaced.
        due: When to build the games that are waiting to be, on the monotonic clock.
    """

    def __init__(self, seeds: Sequence[int], max_restarts: int, recorder: Recorder) -> None:
        self.seeds = list(seeds)
        self.unused_seeds = dict(enumerate(seeds))
        self.restarts = [0] * len(seeds)
        self.due: dict[int, float] = {}
        self._replacements = [0] * len(seeds)
        self._budgets = [RestartBudget(max_restarts) for _ in seeds]
        self._recorder = recorder

    def reseed(self, envs: Sequence[int], seeds: Sequence[int]) -> None:
        for env, seed in zip(envs, seeds, strict=True):
            self.seeds[env] = self.unused_seeds[env] = seed
            self._replacements[env] = 0

    def finished_episode(self, env: int) -> None:
        self._budgets[env].refill()

    def schedule(self, env: int, failure: Failure) -> RestartLimitError | None:
        """Plan the env's next game, or give the error that ends the run."""
        pause_s: float | None = 0.0
        if failure.kind is FailureKind.FAULT:
            self._recorder.add_fault(Fault(env, time.time(), failure.cause, failure.detail))
            logger.warning("env %d faulted: %s", env, failure.cause)
            if failure.blamed:
                pause_s = self._budgets[env].spend()
        if pause_s is None:
            return RestartLimitError(
                f"env {env} has spent its restart budget (max_restarts="
                f"{self._budgets[env].max_restarts} in a row without a finished episode): "
                f"{failure.cause}. Mend the cause, or raise the budget or the deadline.\n"
                f"{failure.detail}".rstrip(),
                env,
            )
        # A seed that has not been played yet stays, unless it may be what broke the reset.
        suspect = failure.kind is FailureKind.FAULT and failure.phase is Phase.RESET
        if env not in self.unused_seeds or (suspect and failure.blamed):
            self._replacements[env] += 1
            self.unused_seeds[env] = restart_seed(self.seeds[env], self._replacements[env])
        self.restarts[env] += 1
        self.due[env] = time.monotonic() + pause_s
        return None

    def take_due(self) -> tuple[int, ...]:
        now = time.monotonic()
        envs = tuple(sorted(env for env, when in self.due.items() if when <= now))
        for env in envs:
            del self.due[env]
        return envs

    def wait_s(self) -> float | None:
        """How long until `take_due` has something; `None` if nothing is planned."""
        return max(min(self.due.values()) - time.monotonic(), 0.0) if self.due else None
