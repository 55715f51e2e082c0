"""Sends the caller's commands to the host, and waits until their envs are idle again.

Methods take envs in ascending order, and expect signals to be held: only `wait` lets them through.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.errors import (
    AlreadySteppingError,
    ConfigError,
    Failure,
    FailureCode,
    FailureKind,
    GameError,
    NotSteppingError,
    Phase,
)
from vecenv.hosts import Host
from vecenv.runner.envs import Envs, one
from vecenv.runner.objects import ObjectTable
from vecenv.runner.plans import Plans
from vecenv.runner.recovery import Recovery
from vecenv.runner.states import (
    BUILD,
    CALL,
    CUT,
    DISABLED,
    ENDED,
    IDLE,
    NEXT_READY,
    NO_EPISODE,
    RESET,
    RUNNING,
    SAME_STEP,
)
from vecenv.supervisor.forwarded_logs import LogRelay
from vecenv.supervisor.interrupts import deliver
from vecenv.table.blocks import NO_BLOCK
from vecenv.table.field import build
from vecenv.worker.commands import NO_ROWS, Call, Command, Reply, Request, Step

logger = logging.getLogger("vecenv")

_INTERRUPTED = Failure(
    FailureKind.ERROR, Phase.IDLE, "an interrupt struck in a step", code=FailureCode.INTERRUPTED
)


class Scheduler:
    """A healthy command goes straight to the host. `recovery` takes every reply.

    Attributes:
        objects: Set once there is a table, if its frames hold any.
    """

    def __init__(self, host: Host, envs: Envs, logs: LogRelay) -> None:
        self.everyone = envs.states.everyone
        self.objects: ObjectTable | None = None
        self.on_abandon: Callable[[], None] = lambda: None
        self.closed = False
        self._host, self._envs, self._states, self._logs = host, envs, envs.states, logs
        self._plans = Plans(host)
        self.recovery = Recovery(envs, self._plans)
        self._standbys = self.recovery.standbys

    def check_open(self) -> None:
        if self.closed:
            raise NotSteppingError("the runner is closed; make() another")

    def check_idle(self, ids: np.ndarray) -> None:
        """Raise if an env is stepping. Here and in `check_can_step`, envs may be in any order."""
        self.check_open()
        if len(stepping := self._states.select(ids, self._states.awaited, True)):
            raise AlreadySteppingError(
                f"env {stepping.min()} is still stepping; call step_wait() or recv() first"
            )

    def check_can_step(self, ids: np.ndarray, mode: int) -> None:
        self.check_idle(ids)
        if len(stuck := self.having(NO_EPISODE, ids)):
            raise NotSteppingError(f"env {stuck.min()} has no episode under way; reset() it first")
        if mode == DISABLED and len(stuck := self.having(ENDED, ids)):
            raise NotSteppingError(
                f"env {stuck.min()} has ended its episode and autoreset is disabled; "
                f"call reset(env_ids={sorted(stuck.tolist())}) first"
            )
        if self._states.count_busy(ids):
            self.abandon(busy := ids[self._states.work[ids] != IDLE])
            raise NotSteppingError(f"env {busy.min()} was interrupted in a call; reset() it first")

    def having(self, episode: int, ids: np.ndarray) -> np.ndarray:
        return self._states.select(ids, self._states.episode, episode)

    # Commands.

    def _submit(self, ids: np.ndarray, work: int, command: Command) -> None:
        if len(ids):
            self._host.submit(command)
            self._states.work[ids] = work

    def build_all(self) -> None:
        """Build every game, and raise the first error."""
        try:
            if self._standbys is None:
                self.rebuild(self.everyone)
                return
            # One game is built first, so that an unfit one is refused before there are many.
            for instances in (self._standbys.instances[:1], self._standbys.instances[1:]):
                self._build_instances(instances)
        except GameError as error:
            if error.failure is not None and error.failure.code is FailureCode.TOO_LARGE:
                raise ConfigError(error.failure.cause) from None
            unfit = (FailureCode.BATCHED, FailureCode.CROWDED)
            if error.failure is not None and error.failure.code in unfit:
                raise ConfigError(error.failure.fact, code=error.failure.code) from None
            raise

    def _build_instances(self, instances: Sequence[Any]) -> None:
        assert self._standbys is not None
        for instance in instances:
            self._standbys.build(instance)
        while self._plans.running and not any(instance.error for instance in instances):
            self._poll(None, 1)
            deliver()
        for instance in instances:
            if instance.error is not None:
                self._envs.note_failure(instance.env, instance.error, Reply(one(instance.row)))
                self.raise_error(one(instance.env))
            if instance.row == self._states.playing[instance.env]:
                self._envs.declare(instance.env, instance.built)

    def rebuild(self, ids: np.ndarray) -> None:
        """Give envs that have no episode new games, with their unused seeds."""
        command = self._envs.start_command(ids)
        if self._standbys is None:
            self._submit(ids, BUILD, command)
            self.wait_for(ids)
            return
        for env, seed in zip(ids.tolist(), command.seeds, strict=True):
            self._standbys.replace_all(env, seed)

    def step(self, ids: np.ndarray, mode: int, counted: bool, block: int) -> None:
        """Start a step in envs that are all running, with the actions that are in the table."""
        self._states.await_step(ids, mode, counted, block)
        self._send_step(ids, mode, block)

    def _send_step(self, ids: np.ndarray, mode: int, block: int) -> None:
        envs, rows = self._envs, self._envs.rows_of(ids)
        self._states.aim(ids, rows)
        resets = mode == SAME_STEP and self._standbys is None
        self._host.submit(build(Step, (rows, resets, envs.all_infos, block, NO_ROWS, 0)))
        if self._standbys is not None:
            self._standbys.refresh(ids)
            self._plans.advance()

    def step_any(self, ids: np.ndarray, mode: int, counted: bool, block: int) -> None:
        """As `step`, where some envs have ended, or have had a fault since their last row."""
        states, episodes = self._states, self._states.episode[ids]
        is_sent = episodes == RUNNING
        if self._standbys is None:
            is_sent |= episodes == ENDED
        if is_sent.all():
            self.step(ids, mode, counted, block)
            return
        states.await_step(ids, mode, counted, NO_BLOCK)
        resting = ids[(episodes == CUT) | (episodes == NEXT_READY)]
        states.work[resting] = IDLE  # their next row is there already
        if mode != DISABLED:
            self._begin_again(resting.tolist())
        for env in ids[episodes == ENDED].tolist() if self._standbys else ():
            self._standbys.swap(env)  # type: ignore[union-attr]
        if is_sent.any():
            self._send_step(ids[is_sent], mode, NO_BLOCK)
        self._plans.advance()

    def _begin_again(self, resting: list[int]) -> None:
        """Reset those that a restart has not, or whose settings have changed since it did."""
        envs, states = self._envs, self._states
        due = envs.outdated.intersection(resting)
        if due and not envs.specs.game.resets_subsets:
            due = set(resting) - envs.unbegun
        outdated = np.array(sorted(due), np.int64)
        states.upcoming[outdated] = states.index[outdated]
        envs.reset_infos.take(outdated)
        self.recovery.renew(np.array(sorted(due | envs.unbegun.intersection(resting)), np.int64))

    def start_reset(
        self, ids: np.ndarray, seeds: Sequence[int] | None, options: Mapping[str, Any] | None
    ) -> list[Any]:
        """Start a reset, and return the envs' earlier options, which `finish_reset` needs."""
        envs, states, listed = self._envs, self._states, ids.tolist()
        self.finish_abandoned(ids)
        if seeds is not None:
            envs.seeds.reseed(listed, seeds)
            states.upcoming[ids] = 0
        command = envs.reset_command(ids, options)
        if self._standbys is None:
            states.aim(ids, ids)
            self._submit(ids, RESET, command)
        earlier = [envs.options[env] for env in listed]
        for env in listed if options is not None else ():
            envs.options[env] = options
        states.episode[ids], states.awaited[ids], states.block[ids] = NO_EPISODE, True, NO_BLOCK
        for waiting in (envs.infos, envs.reset_infos):
            if waiting.any:
                waiting.take(ids)
        if self._standbys is not None:
            states.work[ids] = RESET
            self._standbys.reset(ids, command)
            self._plans.advance()
        return earlier

    def finish_reset(self, ids: np.ndarray, earlier: list[Any]) -> None:
        try:
            self.wait_for(ids)
        except GameError:  # options that a game has refused would spoil every later reset
            for env, chosen in zip(ids.tolist(), earlier, strict=True):
                self._envs.options[env] = chosen
            raise

    def start_call(self, ids: np.ndarray, request: Request) -> None:
        self.finish_abandoned(ids)
        self._call(ids, request)

    def _call(self, ids: np.ndarray, request: Request) -> None:
        self._envs.requests.update(dict.fromkeys(ids.tolist(), request))
        if self._standbys is None:
            self._submit(ids, CALL, Call(ids, [request] * len(ids)))
        else:
            self._states.work[ids] = CALL
            self._standbys.call(ids)
            self._plans.advance()

    def finish_call(self, ids: np.ndarray, request: Request) -> dict[int, Any]:
        answers, listed = self._envs.answers, ids.tolist()
        try:
            # An env whose game turns out to be gone gets a new one, and is then asked again.
            while True:
                self.wait(ids, len(ids))
                self.raise_error(ids)
                if not (pending := [env for env in listed if env not in answers]):
                    return {env: answers.pop(env) for env in listed}
                self._call(np.array(pending, np.int64), request)
        finally:
            for env in listed:
                self._envs.errors.pop(env, None)

    def abandon(self, ids: np.ndarray) -> None:
        """Stop waiting for these envs. They need a reset."""
        self._states.episode[ids], self._states.awaited[ids] = NO_EPISODE, False
        self.on_abandon()

    def finish_abandoned(self, ids: np.ndarray) -> None:
        """Wait for whatever an error or an interrupt left running, and tidy up after it."""
        envs, states = self._envs, self._states
        self.wait(ids, len(ids))
        for env in ids.tolist() if envs.errors or envs.answers else ():
            envs.answers.pop(env, None)
            if (error := envs.errors.pop(env, None)) is not None:
                logger.warning("%s", str(error).partition("\n")[0])
        if len(unseen := states.select(ids, states.has_record, True)):
            episodes = states.take_records(unseen, envs.recorder.tags)
            if len(counted := states.counted[unseen].nonzero()[0]):
                envs.recorder.add_undelivered(episodes.take(counted))

    # Waiting.

    def wait_for(self, ids: np.ndarray) -> None:
        """Wait until all can be handed over, or raise the first error among them."""
        if ids is self.everyone:
            self.recovery.is_first_ready = False
        self.wait(ids, len(ids), True)
        if self._envs.errors:
            self.raise_error(ids)

    def wait_for_some(self, ids: np.ndarray, count: int, timeout_s: float | None) -> np.ndarray:
        """Wait until `count` of these envs can be handed over, and return all that can."""
        states = self._states
        self.recovery.is_first_ready = count < len(self.everyone) or timeout_s is not None
        if 0 < states.count_busy(ids) <= len(ids) - count:
            self._poll(0.0, 1)  # whoever else has answered by now should not sit idle
        self.wait(ids, count, True, timeout_s)
        self.raise_error(ids)
        return states.select(ids, states.work, IDLE) if states.count_busy(ids) else ids

    def wait(
        self, ids: np.ndarray, count: int, or_failed: bool = False, timeout_s: float | None = None
    ) -> bool:
        """Until `count` of these envs are idle, or with `or_failed` one has an error.

        False if time is up first.
        """
        until = left_s = None if timeout_s is None else time.monotonic() + timeout_s
        spare, errors = len(ids) - count, self._envs.errors
        while (missing := self._states.count_busy(ids) - spare) > 0:
            if or_failed and errors and self._first_error(ids) is not None:
                break
            if left_s == 0.0:
                return False
            left_s = None if until is None else max(until - time.monotonic(), 0.0)
            self._poll(left_s, missing)
            if deliver():
                self.check_open()  # a handler may have closed the runner
        return True

    def _first_error(self, ids: np.ndarray) -> int | None:
        failed = ids[np.isin(ids, list(self._envs.errors))]
        return failed.item(0) if len(failed) else None

    def raise_error(self, ids: np.ndarray) -> None:
        if self._envs.errors and (env := self._first_error(ids)) is not None:
            raise self._envs.take_error(env)

    def _poll(self, timeout_s: float | None, wanted: int) -> None:
        """Take in the replies that have come."""
        plans = self._plans
        if self._standbys is not None and self._envs.specs.game is not None:
            self._standbys.check()
        if plans.running:
            # A plan may have ended without a command, and the caller's wait with it.
            timeout_s, wanted = 0.0 if plans.advance() else plans.shorten(timeout_s), 1
        replies = self._host.collect(timeout_s, wanted)
        for reply in replies or self._lost_replies():
            if reply.logs or reply.objects:
                self._keep_news(reply)
            if plans.asked and len(reply.rows) and reply.rows.item(0) in plans.asked:
                plans.answer(reply)
            elif len(reply.rows):
                self.recovery.commit(reply)
        if plans.running:
            plans.advance()
        if self._envs.fatal is not None:
            raise self._envs.fatal

    def _keep_news(self, reply: Reply) -> None:
        for entry in reply.logs:
            self._logs.deliver(entry)
        if reply.objects and self.objects is not None:
            self.objects.add(reply.objects)

    def _lost_replies(self) -> list[Reply]:
        """Answers for the commands that will get none.

        That happens when an interrupt strikes in a game that runs in this thread.
        """
        if not self._host.idle:
            return []
        busy = self._envs.rows_of(self._states.work.nonzero()[0]).tolist()
        lost = {row for row in busy if row not in self._plans.running} | self._plans.asked
        return [Reply(one(row), {row: _INTERRUPTED}) for row in sorted(lost)]
