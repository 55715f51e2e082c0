"""The plan that plays a tape in an env's game, and checks what that shows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from vecenv.errors import ActionError, Failure
from vecenv.runner.envs import Envs, one
from vecenv.runner.journal import Journal
from vecenv.runner.plans import Plan
from vecenv.store.tape import Tape, differs_at
from vecenv.table.actions import ActionStore
from vecenv.worker.commands import Call, Command, Request, Reset, Step


class Derailed(Exception):
    """A plan cannot go on, for a `failure` at some `step`, or else for the reason in its text."""

    def __init__(
        self, reason: str, step: int | None = None, failure: Failure | None = None
    ) -> None:
        super().__init__(reason)
        self.step, self.failure = step, failure


def ask(command: Command, step: int | None) -> Plan:
    """Gives the command's result, or raises `Derailed`."""
    reply = yield command
    for failure in reply.failures.values():
        raise Derailed(f"in the replay, {failure.cause}", step, failure)
    return reply.values.get(command.rows.item())


class Replayer:
    def __init__(self, envs: Envs, journal: Journal) -> None:
        self._envs, self._journal = envs, journal
        self._actions = ActionStore(envs.table)  # a file may hold any

    def replay(
        self, env: int, tape: Tape, on_request: Callable[[Request, Any], None] | None = None
    ) -> Plan:
        """Raises `Derailed`. No step resets, and a last one that had failed is not checked."""
        table, ids = self._envs.table, one(env)
        row = (rows := self._envs.rows_of(ids)).item()
        self._envs.states.aim(ids, rows)
        yield from ask(Reset(rows, [tape.seed], [tape.options]), step := 0)
        self._check(row, tape, step)
        for move in tape.moves():
            if isinstance(move, Request):
                result = yield from ask(Call(rows, [move]), step)
                if on_request is not None:
                    on_request(move, result)
                continue
            if step and table.done.array[row]:
                raise Derailed(f"its episode is over after step {step}")
            actions = self._journal.as_arrays(tape.actions_of(step := move))
            try:
                self._actions.write(actions, ids, rows, table.targets_of(rows))
            except ActionError as error:
                raise Derailed(f"at step {step}, {error}") from None
            try:
                yield from ask(Step(rows), step)
            finally:
                table.finished[row] = False
            self._check(row, tape, step)

    def _check(self, row: int, tape: Tape, step: int) -> None:
        if tape.digest_at(step) not in (None, self._journal.digest(row, step > 0)):
            raise Derailed(differs_at(step))
