"""Plays stored tapes through the scheduler, as a caller would, and checks what they show."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from vecenv.errors import ActionError, FailureCode, GameError, VecEnvError
from vecenv.runner.delivery import Delivery
from vecenv.runner.env_state import RUNNING
from vecenv.runner.scheduler import Scheduler
from vecenv.store.tape import Tape, differs_at
from vecenv.table.legal_actions import ActionStore
from vecenv.worker.messages import Request, Verb

Rows = tuple[tuple[int, ...], Delivery]


class Playback:
    """Plays a tape in each of some envs.

    The runner must have a journal, and each env must have the seed from which its tape's derives.

    Attributes:
        failed: Why an env has not come to the end of its tape.
    """

    def __init__(self, scheduler: Scheduler, tapes: Mapping[int, Tape]) -> None:
        self.failed: dict[int, VecEnvError] = {}
        self._scheduler, self._tapes = scheduler, dict(sorted(tapes.items()))
        self._actions = ActionStore(scheduler.buffers, scheduler.slots.shown, False, None)

    def play(self) -> Iterator[Rows]:
        """Yield the rows of the reset, and then those of each step."""
        scheduler, tapes = self._scheduler, self._tapes
        for env, tape in tapes.items():
            self.failed |= set_attributes(scheduler, env, tape.attributes)
            scheduler.states[env].upcoming = tape.index
            scheduler.states[env].options = tape.options
        envs = tuple([env for env in tapes if env not in self.failed])
        scheduler.start_reset(envs, None, None)
        yield (rows := self._receive(envs))
        again = {env: scheduler.journal.tapes[env] for env in rows[0]}
        moves = {env: tapes[env].moves() for env in again}
        step = 0
        while envs := tuple([e for e in rows[0] if self._prepare(e, step, again[e], moves[e])]):
            step += 1
            scheduler.step(envs)
            yield (rows := self._receive(envs))

    def _receive(self, envs: tuple[int, ...]) -> Rows:
        self.failed |= self._scheduler.settle(envs)
        answered = tuple([env for env in envs if env not in self.failed])
        return answered, self._scheduler.hand_over(answered)

    def _prepare(self, env: int, step: int, again: Tape, moves: Iterator[Request | int]) -> bool:
        """Check what `step` has shown, and make ready for the next. False if there is none."""
        tape, scheduler = self._tapes[env], self._scheduler
        if (digest := tape.digest_at(step)) is None:  # it failed here: nothing to compare with
            return False
        if again.digest_at(step) is None or not again.is_live:
            return self._fail(env, "its game was lost during the replay")
        if (again.seed, again.digest_at(step)) != (tape.seed, digest):
            return self._fail(env, differs_at(step))
        for move in moves:
            if isinstance(move, Request):
                if errors := _ask(scheduler, env, move):
                    self.failed |= errors
                    return False
                continue
            if scheduler.states[env].episode is not RUNNING:
                return self._fail(env, f"its episode is over after step {step}")
            try:
                self._actions.write(scheduler.journal.as_arrays(tape.actions_of(move)), (env,))
            except ActionError as error:
                return self._fail(env, f"at step {move}, {error}")
            return True
        return False

    def _fail(self, env: int, reason: str) -> bool:
        self.failed[env] = GameError(reason, env)
        return False


def set_attributes(
    scheduler: Scheduler, env: int, attributes: Mapping[str, object]
) -> dict[int, GameError]:
    """Set attributes on an env's game. Return `{env: error}` for the first that fails, or `{}`."""
    for name, value in attributes.items():
        errors = _ask(scheduler, env, Request(Verb.SET, name, (value,)))
        failure = errors[env].failure if errors else None
        # A file of version 1 may hold an attribute that its engine took, but never read.
        if errors and not (failure and failure.code is FailureCode.FIXED_SETTING):
            return errors
    return {}


def _ask(scheduler: Scheduler, env: int, request: Request) -> dict[int, GameError]:
    scheduler.start_call((env,), [request])
    try:
        scheduler.finish_call((env,), [request])
    except GameError as error:
        return {env: error}
    return {}
