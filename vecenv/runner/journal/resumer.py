"""`on_fault="resume"`: a back end whose envs seem never to lose their games.

It holds a fault back, builds another game, plays the env's tape in it, and then repeats the command
that the fault struck. The scheduler gets that command's answer, or else the fault after all.
"""

from __future__ import annotations

import collections
import dataclasses
import logging
import time
from collections.abc import Generator, Sequence
from typing import Any

from vecenv.errors import Failure, FailureKind, Phase
from vecenv.hosts import Backend
from vecenv.runner.recovery import Recovery, naming_lost_calls
from vecenv.runner.scheduler import Scheduler
from vecenv.store.tape import Tape, differs_at
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.supervisor.restart_budget import RestartBudget
from vecenv.table.buffers import Buffers
from vecenv.table.layout import Layout
from vecenv.worker.messages import Call, Command, Request, Reset, Start, Step, Verb, joined, subset
from vecenv.worker.own_requests import DISCARD, is_own
from vecenv.worker.reply import Reply

logger = logging.getLogger("vecenv")

# A plan yields commands and is sent their replies. If it stops early, it returns the reason.
_Plan = Generator[Command, Reply, str | None]


class _Job:
    """The work of bringing one env back to where its fault struck.

    Attributes:
        struck: The command that the fault struck. `actions` and `results` are its rows.
        finished: If that was a step that had ended its episode before the fault, its answer.
            `final` is then the episode's last frame.
        command: The command to send at the time `due`. If `due` is `None`, it is under way.
        step: How far the plan has come.
        fatal_steps: The steps at which this env's game has died.
        reason: Why the job has been given up, while its new game is being closed.
    """

    plan: _Plan
    command: Command

    def __init__(
        self, fault: Failure, struck: Command, tape: Tape | None, max_restarts: int
    ) -> None:
        self.fault, self.struck, self.tape = fault, struck, tape
        (self.env,) = struck.env_ids
        self.budget = RestartBudget(max_restarts)
        self.actions, self.results = b"", list[Any]()
        self.finished: Reply | None = None
        self.final = list[Any]()
        self.due: float | None = 0.0
        self.step: int | None = None
        self.fatal_steps: set[int | None] = set()
        self.reason: str | None = None

    @property
    def struck_step(self) -> int:
        return 0 if self.tape is None else self.tape.steps + 1


class Resumer:
    """Passes everything on to `hosts`. It does more once it has been given a scheduler to `serve`.

    Args:
        reuses_games: The hosts make use of a game whose replay has failed, as standbys do.
    """

    def __init__(
        self, hosts: Backend, recovery: Recovery, max_restarts: int, reuses_games: bool
    ) -> None:
        self._hosts, self._recovery = hosts, recovery
        self._max_restarts, self._reuses_games = max_restarts, reuses_games
        self._jobs: dict[int, _Job] = {}
        self._ready: list[Reply] = []
        self._is_serving = False

    def serve(self, scheduler: Scheduler) -> None:
        self._states, self._slots = scheduler.states, scheduler.slots
        self._buffers, self._journal = scheduler.buffers, scheduler.journal
        self._is_serving = True

    @property
    def idle(self) -> bool:
        return self._hosts.idle and not (self._jobs or self._ready)

    def attach(self, layout: Layout) -> Buffers:
        return self._hosts.attach(layout)

    def submit(self, command: Command) -> None:
        self._hosts.submit(command)

    def collect(self, timeout_s: float | None, wanted: int) -> list[Reply]:
        if self._jobs:
            timeout_s, wanted = self._shorten(timeout_s), 1
        for reply in self._hosts.collect(timeout_s, wanted):
            is_plain = not (self._jobs or (reply.failures and self._is_serving))
            self._ready.append(reply if is_plain else self._filter(reply))
        if self._jobs:
            self._send_due()
        replies, self._ready = self._ready, []
        return replies

    def _shorten(self, timeout_s: float | None) -> float | None:
        now = time.monotonic()
        waits = [max(job.due - now, 0.0) for job in self._jobs.values() if job.due is not None]
        return min(waits if timeout_s is None else [*waits, timeout_s], default=None)

    def _send_due(self) -> None:
        if self._hosts.idle:  # so no answer is coming to what is under way
            for job in [job for job in self._jobs.values() if job.due is None]:
                self._give_up(job, "an interrupt has struck in its replay", has_game=True)
        now, alike = time.monotonic(), collections.defaultdict(list)
        for env, job in sorted(self._jobs.items()):
            if job.due is not None and job.due <= now:
                job.due = None
                # What may kill a game goes alone, or a batched game's envs would share the blame.
                is_alone = job.command is job.struck or isinstance(job.command, Call)
                alike[env if is_alone else type(job.command)].append(job.command)
        for commands in alike.values():
            self._hosts.submit(joined(commands))

    # Replies.

    def _filter(self, reply: Reply) -> Reply:
        """Return the part of a reply that the scheduler should hear, and deal with the rest."""
        passed = tuple([env for env in reply.env_ids if self._is_for_scheduler(env, reply)])
        part = reply.part(passed)
        part.specs.update(reply.specs)
        part.logs.update(reply.logs)
        part.objects.update(reply.objects)
        return part

    def _is_for_scheduler(self, env: int, reply: Reply) -> bool:
        job, failure = self._jobs.get(env), reply.failures.get(env)
        is_fault = failure is not None and failure.kind is FailureKind.FAULT
        if job is None:
            return not (failure is not None and is_fault and self._take_on(env, reply))
        if job.reason is not None:
            self._give_up(job, job.reason, has_game=False)
        elif job.command is job.struck and not is_fault:
            self._succeed(job)
            return True
        elif failure is None:
            self._go_on(job, reply)
        elif failure.kind is FailureKind.ERROR:
            self._give_up(job, f"in the replay, {failure.cause}", not failure.loses_game)
        else:
            self._note_finished(job, reply)
            self._try_again(job, failure)
        return False

    def _take_on(self, env: int, reply: Reply) -> bool:
        """Start a job for the fault. Return False if the scheduler must hear of it as it is."""
        state, tape, fault = self._states[env], self._journal.tapes[env], reply.failures[env]
        if isinstance(state.command, Start):
            return False
        if tape is not None and not tape.is_live:
            tape = None
        struck = subset(state.command, [state.own_entry(range(len(state.command.env_ids)))])
        if isinstance(struck, Call) and struck.requests[0].name == DISCARD:  # gone, as was asked
            return False
        self._jobs[env] = job = _Job(fault, struck, tape, self._max_restarts)
        job.actions, job.step = self._journal.read_actions(env), job.struck_step
        job.results = [field.row(env) for field in self._buffers.results]
        self._note_finished(job, reply)
        if tape is not None and tape.obstacle is not None:
            self._give_up(job, tape.obstacle, has_game=False)
            return True
        if isinstance(struck, Call):  # its target is still the frame that the caller holds
            self._slots.choose_targets((env,))
        self._try_again(job, fault)
        return True

    def _note_finished(self, job: _Job, reply: Reply) -> None:
        """Keep a step that had ended its episode, to be delivered if the job is given up."""
        env, buffers = job.env, self._buffers
        is_struck = job.due is not None or job.command is job.struck  # and not a step of the replay
        if is_struck and job.finished is None and env in reply.episodes:
            job.finished = reply.part((env,))
            job.results = [field.row(env) for field in buffers.results]
            job.final = [field.row(env) for field in buffers.final]

    def _try_again(self, job: _Job, failure: Failure) -> None:
        pause_s: float | None = 0.0
        if failure.kind is FailureKind.FAULT and failure.blamed:
            if failure.phase in (Phase.RESET, Phase.STEP, Phase.CALL):
                if job.step in job.fatal_steps:
                    self._give_up(job, "it has killed its game twice at one step", has_game=False)
                    return
                job.fatal_steps.add(job.step)
            pause_s = job.budget.spend()
        if pause_s is None:
            reason = f"max_restarts={self._max_restarts} tries were not enough: {failure.cause}"
            self._give_up(job, reason, has_game=False)
            return
        self._recovery.count_restart(job.env)
        job.plan = self._plan(job)
        job.command, job.due = next(job.plan), time.monotonic() + pause_s

    def _go_on(self, job: _Job, reply: Reply) -> None:
        try:
            job.command, job.due = job.plan.send(reply), 0.0
        except StopIteration as stop:
            if stop.value is not None:
                self._give_up(job, stop.value, has_game=True)
                return
            self._succeed(job)
            unanswered = dataclasses.replace(job.fault, kind=FailureKind.ERROR)
            self._ready.append(Reply((job.env,), {job.env: unanswered}))

    # The way back.

    def _plan(self, job: _Job) -> _Plan:
        state, tape, ids = self._states[job.env], job.tape, (job.env,)
        job.step, attributes = None, state.attributes if tape is None else tape.attributes
        yield Start(ids, [state.built_with], [attributes], [False])
        if tape is not None and (difference := (yield from self._replay(job, tape))):
            return difference
        self._restore_rows(job)
        job.step = job.struck_step
        if not _may_have_acted(job):
            yield job.struck
        return None

    def _replay(self, job: _Job, tape: Tape) -> _Plan:
        env, ids, job.step = job.env, (job.env,), 0
        reply = yield Reset(ids, [tape.seed], [tape.options])
        if self._journal.digest(env, False, reply) != tape.digest_at(0):
            return differs_at(0)
        for move in tape.moves():
            if isinstance(move, Request):
                yield Call(ids, [move])
                continue
            job.step = move
            self._put_actions(env, tape.actions_of(move))
            reply = yield Step(ids)
            if self._journal.digest(env, True, reply) != tape.digest_at(move):
                return differs_at(move)
        return None

    def _put_actions(self, env: int, actions: bytes) -> None:
        _put(self._buffers.actions, env, [rows[0] for rows in self._journal.as_arrays(actions)])

    def _restore_rows(self, job: _Job) -> None:
        self._put_actions(job.env, job.actions)
        _put(self._buffers.results, job.env, job.results)

    def _succeed(self, job: _Job) -> None:
        del self._jobs[job.env]
        lost = self._states[job.env].other_calls
        if job.tape is not None:
            lost = lost - {move.name for move in job.tape.moves() if isinstance(move, Request)}
        self._recovery.count_resumed(job.env, naming_lost_calls(job.fault, lost))

    def _give_up(self, job: _Job, reason: str, has_game: bool) -> None:
        """Report the job's fault to the scheduler after all.

        A new game is closed first: it has the old one's seed, so it might repeat old episodes.
        """
        if has_game and not self._reuses_games:
            job.reason, job.due = reason, 0.0
            job.command = Call((job.env,), [Request(Verb.CALL, DISCARD, (False,))])
            return
        del self._jobs[job.env]
        self._restore_rows(job)
        logger.warning("env %d's episode cannot be resumed: %s", job.env, reason)
        answer = Reply((job.env,))
        if job.finished is not None:
            answer = job.finished
            _put(self._buffers.final, job.env, job.final)
        answer.failures.setdefault(job.env, job.fault)
        answer.logs.clear()  # they have been passed on
        self._ready.append(answer)

    def processes(self) -> list[ProcessInfo]:
        return self._hosts.processes()

    def survives_fork(self) -> bool:
        return self._hosts.survives_fork()

    def close(self) -> None:
        self._hosts.close()


def _may_have_acted(job: _Job) -> bool:
    """Say whether the fault struck inside a game's own method, which must not be called twice."""
    if not (isinstance(job.struck, Call) and job.fault.phase is Phase.CALL and job.fault.blamed):
        return False
    (request,) = job.struck.requests
    return request.verb is Verb.CALL and not is_own(request.name)


def _put(fields: Sequence[Any], env: int, rows: Sequence[Any]) -> None:
    for field, row in zip(fields, rows, strict=True):
        field.array[env] = row
