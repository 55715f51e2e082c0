"""Steps a runner against the clock."""

from __future__ import annotations

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import psutil

from vecenv.rollout.policy_calls import Policy, ask
from vecenv.runner.runner import Runner, engine_of

LOCK_STEP, FIRST_READY = MODES = ("lock-step", "first-ready")


class Stepping:
    """Keeps a runner that has been reset going in one mode, until `finish`.

    Attributes:
        latencies_s: For each step of an env, from sending its actions to having its result.
        actions_s: The time spent in the policy, or without one in drawing random actions.
    """

    def __init__(self, runner: Runner, mode: str, policy: Policy | None) -> None:
        self._policy = policy
        self.latencies_s: list[Any] = []
        self.actions_s = 0.0
        self._runner, self._lock_step = runner, mode == LOCK_STEP
        self._batch = runner.observe()
        self._sent_at = np.zeros(runner.num_envs)

    def play(self, seconds: float) -> tuple[float, float]:
        """Env-steps and agent-steps per second, over at least one step of as many envs as exist."""
        runner, batch, clock = self._runner, self._batch, time.perf_counter
        policy, engine = self._policy, engine_of(runner)
        sent = acted = received = 0
        now = began = clock()
        while now - began < seconds or received < runner.num_envs:
            actions = (
                runner.sample_actions(batch) if policy is None else ask(policy, batch, engine)[0]
            )
            sent += len(batch)
            acted += int(np.count_nonzero(batch.acting))
            drawn = clock()
            self.actions_s += drawn - now
            if self._lock_step:
                batch = runner.step(actions)
                now = clock()
                self.latencies_s.append(now - drawn)
            else:
                self._sent_at[batch.env_ids] = drawn
                runner.send(actions, batch.env_ids)
                batch = runner.recv()
                now = clock()
                self.latencies_s.append(now - self._sent_at[batch.env_ids])
            received += len(batch)
        self._batch = batch
        rate = received / (now - began)
        return rate, rate * acted / sent

    def finish(self) -> None:
        if stepping := self._runner.num_envs - len(self._batch):
            self._runner.recv(stepping)


def measure(
    runner: Runner,
    mode: str,
    policy: Policy | None,
    seconds: float,
    rounds: int,
    advance: Callable[[], None],
) -> dict[str, Any]:
    """The figures of one mode. `advance` is called after each round."""
    stepping = Stepping(runner, mode, policy)
    stepping.play(seconds / rounds / 2)
    stepping.latencies_s.clear()
    before, rates = runner.stats.summary(), []
    for _ in range(rounds):
        rates.append(stepping.play(seconds / rounds))
        advance()
    after = runner.stats.summary()
    stepping.finish()
    median, p99 = 1e3 * np.percentile(np.hstack(stepping.latencies_s), [50, 99])
    env_rates, agent_rates = zip(*rates, strict=True)
    return {
        "env_steps_per_s": _spread(env_rates),
        "agent_steps_per_s": _spread(agent_rates),
        "latency_ms": {"median": float(median), "p99": float(p99)},
        "memory_mb": memory_bytes() / 1e6,
        **{key: after[key] - before[key] for key in ("episodes", "faults")},
    }


def time_a_reset(runner: Runner, workers: int) -> float:
    """The seconds for one env. All are reset, since some engines cannot reset fewer."""
    began = time.perf_counter()
    runner.reset()
    return (time.perf_counter() - began) / math.ceil(runner.num_envs / max(workers, 1))


def memory_bytes() -> int:
    """The memory of this process and its descendants. On Linux, a shared page counts once."""
    us, total = psutil.Process(), 0
    for process in (us, *us.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            try:
                total += process.memory_full_info().pss
            except (AttributeError, psutil.AccessDenied):
                total += process.memory_info().rss
    return total


def _spread(values: Sequence[float]) -> dict[str, float]:
    return {"median": statistics.median(values), "low": min(values), "high": max(values)}
