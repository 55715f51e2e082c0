"""The two loops that are timed: a runner's own calls, and a `Collector` on a device."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

import numpy as np

from vecenv.bench.settings import FIRST_READY, LOCK_STEP, OVERLAP, Job
from vecenv.errors import ConfigError
from vecenv.rollout.collector import Collector
from vecenv.rollout.policy_calls import Policy, ask
from vecenv.runner.batch import Batch, parts_of
from vecenv.runner.runner import Runner, engine_of


class Round(NamedTuple):
    seconds: float
    env_steps: int
    agent_steps: float


class Stepping:
    """Keeps a runner that has been reset going in one mode. After `finish`, none is stepping.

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

    def play(self, seconds: float) -> Round:
        """At least one step of as many envs as exist."""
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
        return Round(now - began, received, received * acted / sent)

    def resume(self) -> None:
        """Pass over the steps that have ended during a pause, and so would seem to take no time."""
        if not self._lock_step:
            kept = len(self.latencies_s)
            self.play(0)
            del self.latencies_s[kept:]

    def finish(self) -> None:
        if stepping := self._runner.num_envs - len(self._batch):
            self._runner.recv(stepping)
            self._batch = self._runner.observe()


class Collecting:
    """As `Stepping`, in whole rollouts of a `Collector` whose policy is on the job's device."""

    def __init__(self, runner: Runner, mode: str, job: Job) -> None:
        from vecenv.bench import network  # it imports torch

        self.latencies_s: list[Any] = []
        self.actions_s = 0.0
        self._policy = job.policy or network.Network(runner.spec, job.device)
        self._steps, self._envs = job.rollout_steps, runner.num_envs
        self._wait = network.waiter_for(job.device)
        self._sent_at = np.full(runner.num_envs, np.nan)
        ways: Any = {"overlap": mode == OVERLAP, "first_ready": mode == FIRST_READY}
        try:
            self._collector = Collector(runner, self._act, device=job.device, **ways)
        except ConfigError as error:
            fact = str(error).partition(";")[0]  # the rest is advice for a program
            raise ConfigError(f"--device times a Collector, but {fact}") from error

    def _act(self, batch: Batch) -> Any:
        envs, began = parts_of(batch).envs, time.perf_counter()
        self.latencies_s.append(began - self._sent_at[envs])
        answer = self._policy(batch)
        self._sent_at[envs] = ended = time.perf_counter()
        self.actions_s += ended - began
        return answer

    def play(self, seconds: float) -> Round:
        """At least one rollout."""
        rollouts, acted = 0, 0
        self._wait()
        now = began = time.perf_counter()
        while now - began < seconds or not rollouts:
            self._sent_at[:] = np.nan  # a rollout's first call of the policy ends no step
            # The sum stays on the device, and the rollout goes, so that the next has its memory.
            acted += self._collector.collect(self._steps).acting.sum()
            self._wait()
            rollouts, now = rollouts + 1, time.perf_counter()
        return Round(now - began, rollouts * self._steps * self._envs, int(acted))

    def resume(self) -> None:
        """No step is under way between rollouts."""

    def finish(self) -> None:
        """Nor after the last."""


Player = Stepping | Collecting


def player_for(job: Job, runner: Runner, mode: str) -> Player:
    if job.device is None:
        return Stepping(runner, mode, job.policy)
    return Collecting(runner, mode, job)
