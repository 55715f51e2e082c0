"""What follows a failure, as plans for the env's game instance.

A restart is: build, reset. Resuming is: build, reset, replay, repeat the struck command. Loading a
checkpoint is the same without its last part. All draw on the env's one restart budget.
"""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from vecenv.errors import Failure, FailureKind, Phase
from vecenv.runner.envs import Envs, naming_lost_calls, one
from vecenv.runner.plans import Alone, Plan, Plans
from vecenv.runner.replay import Derailed, ask
from vecenv.runner.standby import Standbys
from vecenv.runner.states import (
    BUILD,
    CALL,
    DISABLED,
    IDLE,
    NO_EPISODE,
    RENEW,
    SAME_STEP,
    STEP,
)
from vecenv.store.tape import Tape
from vecenv.supervisor.restart_budget import pause_after
from vecenv.table.blocks import NO_BLOCK
from vecenv.table.field import take_rows
from vecenv.table.table import Table
from vecenv.worker.commands import Call, Command, Reply, Request, Start, Step, Verb

logger = logging.getLogger("vecenv")


class _Struck:
    """A failed command's reply and its row of the table, which a replay writes over."""

    def __init__(self, table: Table, reply: Reply) -> None:
        self.reply, self._table = reply, table
        self._fields = [*table.actions, *table.results, *table.final, *table.record]
        self._kept = take_rows(self._fields, reply.rows)
        self.has_finished = table.finished.item(reply.rows.item())
        table.finished[reply.rows] = False

    def restore(self) -> None:
        for field, kept in zip(self._fields, self._kept, strict=True):
            field.array[self.reply.rows] = kept


class Recovery:
    """Takes in each reply to a command for an env, whether the scheduler sent that or a plan did.

    Attributes:
        standbys: `None` if each env has one instance.
        replayer: Set if there is a journal.
        is_first_ready: The caller lets envs go at their own pace, so a new game must hold up none.
    """

    def __init__(self, envs: Envs, plans: Plans) -> None:
        self._envs, self._states, self._plans = envs, envs.states, plans
        self.standbys = Standbys(envs, plans, self.commit) if envs.games_per_env > 1 else None
        self.replayer: Any = None
        self.is_first_ready = False

    def commit(self, reply: Reply) -> None:
        envs = self._envs
        work = self._states.work.item(reply.rows.item(0) // envs.games_per_env)
        if not reply.failures and work != BUILD:
            if self.standbys is not None and work == STEP:
                self.standbys.note_steps(reply)
            else:
                envs.note(reply)
            return
        for own in reply.split():
            env, failure = (row := own.rows.item()) // envs.games_per_env, own.failures.get(row)
            if failure is None and work == BUILD:
                envs.game_seeds[row] = envs.built_with[env]
                failure = envs.declare(env, own.values[row])
            if failure is not None:
                self._fail(env, failure, own)
            elif work == BUILD:
                self._go_on_after_build(env)
            else:
                self.commit(own)

    def _fail(self, env: int, failure: Failure, reply: Reply) -> None:
        resumes = self._envs.settings.on_fault == "resume" and self.replayer is not None
        work = self._states.work[env]
        # With standbys, a reset has been tried again already.
        can_resume = work != BUILD if self.standbys is None else work in (STEP, CALL)
        if resumes and can_resume and failure.kind is FailureKind.FAULT and not failure.is_final:
            struck = _Struck(self._envs.table, reply)
            self._plans.add(reply.rows.item(), self._resume(env, failure, struck))
            return
        failure = self._envs.note_failure(env, failure, reply)
        if failure.kind is not FailureKind.ERROR:
            self._restart(env, failure)

    def _spend(self, env: int, failure: Failure) -> float | None:
        """The seconds to pause before the next try, or `None` if there may be none."""
        if failure.kind is not FailureKind.FAULT or not failure.blamed:
            return 0.0
        self._states.failures[env] += 1
        return pause_after(self._states.failures.item(env), self._envs.settings.max_restarts)

    # Restarting.

    def _restart(self, env: int, failure: Failure) -> None:
        envs, row = self._envs, self._states.playing.item(env)
        if failure.kind is FailureKind.FAULT:
            envs.count_fault(env, failure)
        if (pause_s := self._spend(env, failure)) is None:
            envs.give_up(env, failure)
            return
        envs.seeds.replace(env, failure)
        self._states.work[env] = BUILD
        if self.standbys is None:
            envs.restarts[row] += 1
            self._plans.add(row, self._build(env, pause_s))
        else:  # the next instance is built already
            self.standbys.replace_playing(env, failure, envs.start_command(one(env)).seeds[0])
            self._go_on_after_build(env)

    def _build(self, env: int, pause_s: float) -> Plan:
        if pause_s:
            yield pause_s
        self.commit((yield self._envs.start_command(one(env), self.is_first_ready)))

    def _go_on_after_build(self, env: int) -> None:
        """Reset the new game, unless that is the caller's to ask for."""
        states = self._states
        has_episode = states.episode[env] != NO_EPISODE
        if states.mode[env] != DISABLED if has_episode else states.awaited[env]:
            self.renew(one(env))
            return
        states.work[env] = IDLE
        if has_episode:
            self._envs.unbegun.add(env)

    def renew(self, ids: np.ndarray) -> None:
        """Begin episodes that the caller has not asked for."""
        self._states.work[ids] = RENEW
        if self.standbys is not None:
            self.standbys.reset(ids, self._envs.reset_command(ids))
            return
        for env in ids.tolist():
            self._plans.add(env, self._reset(env))

    def _reset(self, env: int) -> Plan:
        self._states.aim(ids := one(env), ids)
        self.commit((yield self._envs.reset_command(ids)))

    # Coming back to the end of a tape.

    def _return_to(
        self, env: int, tape: Tape | None, failure: Failure | None, then: Callable[[], Plan]
    ) -> Plan:
        """Build a game if one was lost, and go on with `then`, as often as the budget allows.

        Raises `Derailed`. It has the whole budget, and leaves it as it was: either the episode goes
        on, or a restart follows and is charged.
        """
        envs, spent, rows = self._envs, self._states.failures[env], one(self._states.playing[env])
        step: int | None = 0 if tape is None else tape.steps + 1
        fatal_steps, self._states.failures[env] = set(), 0
        try:
            while True:
                if failure is not None:
                    is_fatal = failure.kind is FailureKind.FAULT and failure.blamed
                    if is_fatal and failure.phase in (Phase.RESET, Phase.STEP, Phase.CALL):
                        if step in fatal_steps:
                            raise Derailed("it has killed its game twice at one step")
                        fatal_steps.add(step)
                    if (pause_s := self._spend(env, failure)) is None:
                        most = f"max_restarts={envs.settings.max_restarts}"
                        raise Derailed(f"{most} tries were not enough: {failure.cause}")
                    envs.restarts[rows.item()] += 1
                    if pause_s:
                        yield pause_s
                try:
                    if failure is not None:
                        attributes = envs.attributes[env] if tape is None else tape.attributes
                        start = Start(rows, [envs.game_seeds[rows.item()]], [attributes])
                        if (unfit := envs.declare(env, (yield from ask(start, None)))) is not None:
                            raise Derailed(unfit.cause)
                    return (yield from then())
                except Derailed as derailed:
                    step, failure = derailed.step, derailed.failure
                    if failure is None or failure.kind is FailureKind.ERROR:
                        raise
        finally:
            self._states.failures[env] = spent

    def _replay(self, env: int, tape: Tape, options: Any, on_request: Any = None) -> Plan:
        yield from self.replayer.replay(env, tape, on_request)
        if options is not tape.options:
            rows = one(self._states.playing[env])
            yield from ask(Call(rows, [Request(Verb.OPTIONS, "", (options,))]), tape.steps)

    def _resume(self, env: int, fault: Failure, struck: _Struck) -> Plan:
        envs, journal = self._envs, self._envs.journal
        assert journal is not None
        tape, rows = journal.live_tape(env), struck.reply.rows
        self._states.block[env] = NO_BLOCK

        def repeat() -> Plan:
            nonlocal struck
            if tape is not None:
                yield from self._replay(env, tape, envs.options[env])
            struck.restore()
            if (command := self._struck_command(env, fault)) is None:
                return Reply(
                    rows, {rows.item(): dataclasses.replace(fault, kind=FailureKind.ERROR)}
                )
            reply = yield Alone(command)
            if (again := reply.failures.get(rows.item())) and again.kind is FailureKind.FAULT:
                latest = _Struck(envs.table, reply)
                struck = latest if latest.has_finished and not struck.has_finished else struck
                raise Derailed(again.cause, 0 if tape is None else tape.steps + 1, again)
            return reply

        try:
            if tape is not None and tape.obstacle is not None:
                raise Derailed(tape.obstacle)
            reply = yield from self._return_to(env, tape, fault, repeat)
        except Derailed as derailed:
            logger.warning("env %d's episode cannot be resumed: %s", env, derailed)
            struck.restore()
            envs.table.finished[rows] = struck.has_finished
            self._restart(env, envs.note_failure(env, fault, struck.reply))
            return
        made = {move.name for move in (tape.moves() if tape else ()) if isinstance(move, Request)}
        envs.count_resumed(env, naming_lost_calls(fault, envs.other_calls[env] - made))
        if self.standbys is not None and self._states.work[env] == CALL:
            self.standbys.note_call(env, reply)
        else:
            self.commit(reply)

    def _struck_command(self, env: int, fault: Failure) -> Command | None:
        """`None` if the fault struck inside a game's own method, which must not be called twice."""
        envs, work, rows = self._envs, self._states.work[env], one(self._states.playing[env])
        if work == STEP:
            resets = self._states.mode[env] == SAME_STEP and self.standbys is None
            return Step(rows, bool(resets), envs.all_infos)
        if work != CALL:
            return envs.reset_command(one(env))
        has_acted = envs.requests[env].verb is Verb.CALL and fault.struck_a_call
        return None if has_acted else Call(rows, [envs.requests[env]])

    def load(self, env: int, tape: Tape, options: Any, failed: dict[int, str]) -> None:
        """Play a checkpoint's tape. If the env does not come to its end, say why in `failed`."""
        self._states.work[env] = RENEW
        self._plans.add_last(self._states.playing.item(env), self._load(env, tape, options, failed))

    def _load(self, env: int, tape: Tape, options: Any, failed: dict[int, str]) -> Plan:
        def note(request: Request, result: Any) -> None:
            self._envs.note_request(env, request, result)
            if self.standbys is not None:
                self.standbys.tell(env, request, result)

        try:
            replay = functools.partial(self._replay, env, tape, options, note)
            yield from self._return_to(env, tape, None, replay)
        except Derailed as derailed:
            failed[env] = str(derailed)
        else:
            self._envs.adopt(env, tape)
        if self.standbys is not None:
            self.standbys.note_loaded(env, tape.seed, options)
        self._states.work[env] = IDLE
