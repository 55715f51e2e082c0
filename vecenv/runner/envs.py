"""All that the caller knows of its envs: the commands that follow from it, and what replies add.

What every step touches is in the columns of `states`. What is rare is in dicts by env.
"""

from __future__ import annotations

import collections
import dataclasses
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from vecenv.errors import (
    ConfigError,
    Failure,
    FailureCode,
    FailureKind,
    GameError,
    NotSteppingError,
    Phase,
    RestartLimitError,
    VecEnvError,
    explained,
)
from vecenv.runner.infos import WaitingInfos
from vecenv.runner.journal import Journal
from vecenv.runner.seeds import Seeds
from vecenv.runner.specs import Specs
from vecenv.runner.states import (
    BUILD,
    CALL,
    CUT,
    DISABLED,
    ENDED,
    FINISHED,
    IDLE,
    NEXT_READY,
    NEXT_STEP,
    NO_EPISODE,
    RENEW,
    RESET,
    RUNNING,
    SAME_STEP,
    STEP,
    EnvStates,
)
from vecenv.settings import Settings
from vecenv.spec.groups import Autoreset, InfoPolicy
from vecenv.spec.seeding import episode_seed, restart_seed
from vecenv.store.tape import Tape
from vecenv.table.blocks import NO_BLOCK
from vecenv.table.stats import Fault, Recorder
from vecenv.table.table import Table, pick
from vecenv.worker.commands import Built, Reply, Request, Reset, Start, Verb
from vecenv.worker.game_settings import as_setting, displaces_another, keep

logger = logging.getLogger("vecenv")

MODES = {
    Autoreset.SAME_STEP: SAME_STEP,
    Autoreset.NEXT_STEP: NEXT_STEP,
    Autoreset.DISABLED: DISABLED,
}


def one(number: int) -> np.ndarray:
    return np.array([number], np.int64)


class Envs:
    """After `attach` it also has the `table`.

    Attributes:
        options, attributes: What the caller last chose. A new game gets them too.
        other_calls: The names of the calls that its game has had and a new game would not get.
        requests, answers: Those of its `Call`.
        errors: What the caller's next wait on the env will raise.
        cuts: The cause of a fault in its episode, until its next row has been handed over.
        outdated: Those whose settings have changed since a restart began their unseen episode.
        unbegun: Those whose new game has been left for the caller to reset.
        built_with: The seed of each env's latest `Start`.
        game_seeds, restarts: By row, the seed that its game was built with, and how often.
        fatal: The error that ends the run, once a restart budget is spent.
    """

    table: Table

    def __init__(self, settings: Settings, seeds: Sequence[int], recorder: Recorder) -> None:
        self.settings, self.recorder = settings, recorder
        self.games_per_env = settings.standby + 1
        self.states = EnvStates(len(seeds), self.games_per_env, MODES[settings.autoreset])
        self.seeds = Seeds(seeds, restart_seed)
        self.specs = Specs(len(seeds))
        self.journal: Journal | None = None
        self.all_infos = False
        self.infos, self.reset_infos = WaitingInfos(), WaitingInfos()
        self.options: list[Mapping[str, Any] | None] = [None] * len(seeds)
        self.attributes: dict[int, dict[str, Any]] = collections.defaultdict(dict)
        self.other_calls: dict[int, set[str]] = collections.defaultdict(set)
        self.requests: dict[int, Request] = {}
        self.answers: dict[int, Any] = {}
        self.errors: dict[int, VecEnvError] = {}
        self.cuts: dict[int, str] = {}
        self.outdated: set[int] = set()
        self.unbegun: set[int] = set()
        self.built_with = list(seeds)
        self.game_seeds, self.restarts = [0] * settings.num_rows, [0] * settings.num_rows
        self.fatal: RestartLimitError | None = None

    def attach(self, table: Table) -> None:
        self.table = table
        self.states.attach(table, self.recorder.by_env.steps, self.seeds.unused)
        asks = [built.spec.seed_every_reset for built in self.specs.built]
        self.states.seeds_episodes[:] = True if self.settings.journal else asks

    def rows_of(self, envs: np.ndarray) -> np.ndarray:
        return envs if self.games_per_env == 1 else pick(self.states.playing, envs)

    def envs_of(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.games_per_env == 1 else rows // self.games_per_env

    # Commands.

    def start_command(self, envs: np.ndarray, apart: bool = False) -> Start:
        listed = envs.tolist()
        seeds = [self.seeds.unused[env] for env in listed]
        for env, seed in zip(listed, seeds, strict=True):
            self.built_with[env] = seed
            self.other_calls.pop(env, None)
        attributes: Any = [dict(self.attributes.get(env, ())) for env in listed]
        return Start(self.rows_of(envs), seeds, attributes, apart)

    def reset_command(self, envs: np.ndarray, options: Any = None) -> Reset:
        """The options are those that each env has, unless others are given."""
        states, listed, given = self.states, envs.tolist(), self.seeds.given
        seeds = [self.seeds.unused[env] for env in listed]
        for place in states.seeds_episodes[envs].nonzero()[0].tolist():
            seeds[place] = episode_seed(given[listed[place]], states.upcoming.item(listed[place]))
        for env, seed in zip(listed, seeds, strict=True):
            states.asked[env] = seed
        if self.outdated or self.unbegun:
            self.outdated.difference_update(listed)
            self.unbegun.difference_update(listed)
        chosen = [self.options[env] if options is None else options for env in listed]
        return Reset(self.rows_of(envs), seeds, chosen, self.all_infos)

    # Replies without a failure.

    def note(self, reply: Reply) -> None:
        states, envs = self.states, self.envs_of(reply.rows)
        work = states.work.item(envs.item(0))
        if work == STEP:
            self.note_steps(envs, reply)
            self._begin_tapes(states.end_steps(envs))
        elif work == CALL:
            for env, row in zip(envs.tolist(), reply.rows.tolist(), strict=True):
                self._note_call(env, reply.values.get(row))
        else:
            self.note_reset(envs, reply, is_early=work == RENEW)
            for env in envs.tolist() if work == RENEW else ():
                self._note_renewed(env)

    def note_reset(self, envs: np.ndarray, reply: Reply, is_early: bool = False) -> None:
        self.reset_infos.add(reply.reset_infos, self.games_per_env, is_early)
        self.states.end_resets(envs)
        self._begin_tapes(envs)

    def note_steps(self, envs: np.ndarray, reply: Reply) -> None:
        if reply.infos or reply.reset_infos:
            self.infos.add(reply.infos, self.games_per_env)
            self.reset_infos.add(reply.reset_infos, self.games_per_env)
        self.states.note_steps(envs)
        if self.journal is not None:
            self.journal.note_steps(envs, self.states.playing, self.states.serials)

    def _begin_tapes(self, envs: np.ndarray) -> None:
        if self.journal is not None and len(envs):
            listed, rows = envs.tolist(), self.rows_of(envs)
            indices, seeds = pick(self.states.index, envs).tolist(), self.states.seeds
            tapes = self._new_tapes(listed, rows.tolist(), indices, [seeds[env] for env in listed])
            self.journal.begin(tapes, rows)

    def adopt(self, env: int, tape: Tape) -> None:
        """The env's game has been played to the end of a stored tape."""
        assert self.journal is not None
        row = self.states.playing[env]
        tape.built_with = self.game_seeds[row]
        self.journal.adopt(env, tape)
        tape.ended = tape.steps > 0 and self.table.done.array.item(row)
        self.states.begin(env, tape.index, tape.seed)
        self.states.is_over[env] = tape.ended
        self.outdated.discard(env)
        self.unbegun.discard(env)

    def _new_tapes(
        self, envs: list[int], rows: list[int], indices: list[int], seeds: list[int]
    ) -> Iterator[Tape]:
        built_with = [self.game_seeds[row] for row in rows]
        options = [self.options[env] for env in envs]
        none: dict[str, Any] = {}  # shared, since nobody edits a tape's
        attributes = [dict(own) if own else none for own in map(self.attributes.get, envs)]
        return map(Tape, envs, indices, seeds, built_with, options, attributes)

    def _note_renewed(self, env: int) -> None:
        states = self.states
        if states.episode[env] != NO_EPISODE or states.awaited[env]:
            self.seeds.unused[env] = None
        if states.episode[env] == ENDED and not states.awaited[env]:
            states.episode[env] = NEXT_READY

    def _note_call(self, env: int, result: Any) -> None:
        request = self.requests.pop(env)
        self.answers[env], self.states.work[env] = result, IDLE
        if self.journal is not None:
            self.journal.note_request(env, request)
        self.note_request(env, request, result)

    def note_request(self, env: int, request: Request, result: Any) -> None:
        """Keep what a request has changed for the env's later games, even if nobody waits now."""
        if (setting := as_setting(request, result)) is not None:
            if displaces_another(self.attributes[env], setting):
                self.other_calls[env].add(request.name)
            keep(self.attributes[env], setting)
        elif request.verb is Verb.OPTIONS:
            self.options[env] = request.args[0]
        else:
            if request.verb is Verb.CALL:
                self.other_calls[env].add(request.name)
            return
        if self.states.episode[env] in (NEXT_READY, CUT) and env not in self.unbegun:
            self.outdated.add(env)

    def declare(self, env: int, built: Built) -> Failure | None:
        """Take the spec of an env's new game, or give the failure of one that does not fit."""
        try:
            self.specs.declare(env, built)
        except ConfigError as error:
            return Failure(FailureKind.ERROR, Phase.START, f"after a restart, {error}")
        return None

    # Failures.

    def take_error(self, env: int) -> VecEnvError:
        """Ends the wait for this env. An interrupt's is one error for all that it has stopped."""
        error, envs = self.errors[env], [env]
        if isinstance(error, NotSteppingError):
            envs = [each for each, own in self.errors.items() if isinstance(own, NotSteppingError)]
            error = NotSteppingError(f"{error}; reset() env {', env '.join(map(str, envs))}")
        for each in envs:
            del self.errors[each]
        self.states.awaited[envs] = False
        return error

    def note_failure(self, env: int, failure: Failure, reply: Reply) -> Failure:
        """Note what it does to the episode and to the caller. Gives it with any trace."""
        states, work, row = self.states, self.states.work[env], self.states.playing[env]
        states.block[env] = NO_BLOCK
        if work == STEP and self.table.finished[row]:  # the step itself went well
            self.note_steps(one(env), reply)
        if failure.kind is not FailureKind.ERROR or work != CALL:
            failure = self._stop_episode(env, failure)
        elif self.journal is not None:
            self.journal.note_failed_request(env, self.requests[env])
        if failure.code is FailureCode.INTERRUPTED:
            states.episode[env] = NO_EPISODE
            if states.awaited[env]:
                self.errors[env] = NotSteppingError(failure.cause)
        elif failure.kind is FailureKind.ERROR or failure.struck_a_call:
            message = f"env {self.settings.first_env + env}: {failure.cause}"
            self.errors[env] = explained(GameError, message, env, failure)
        if failure.kind is FailureKind.ERROR:
            if failure.phase is not Phase.CALL:
                states.episode[env] = NO_EPISODE
            states.work[env] = IDLE
        elif failure.kind is FailureKind.FAULT:
            failure = naming_lost_calls(failure, self.other_calls[env])
            # A fault while a recycled game is being replaced cuts nothing: its episode has ended.
            # But the envs of a game that steps only whole batches must all begin again at one step.
            is_together = states.episode[env] == ENDED and not self.specs.game.steps_subsets
            if work not in (BUILD, RENEW) and (states.episode[env] == RUNNING or is_together):
                states.episode[env] = FINISHED if states.has_record[env] else CUT
                self.cuts[env] = failure.cause
        return failure

    def _stop_episode(self, env: int, failure: Failure) -> Failure:
        states, work = self.states, self.states.work[env]
        index, seed = states.upcoming.item(env), states.asked[env]
        if work not in (RESET, RENEW):
            index, seed = states.index.item(env) + 1, states.seeds[env]
            seed = None if seed is None else episode_seed(seed, 1)
        broke_reset = failure.phase is Phase.RESET and failure.blamed
        broke_reset &= failure.kind is not FailureKind.RECYCLED
        if self.journal is not None:
            was_playing, row = states.episode[env] == RUNNING, states.playing.item(env)
            tape = self.journal.stop(env, failure, was_playing, row if work == STEP else None)
            tape = next(self._new_tapes([env], [row], [index], [seed])) if broke_reset else tape
            failure = failure if tape is None else self.journal.report(tape, failure)
        if broke_reset:
            states.upcoming[env] = index + 1  # its seed may be what broke the reset
        states.is_over[env] = False
        return failure

    def count_fault(self, env: int, fault: Failure) -> None:
        self.recorder.add_fault(Fault(env, time.time(), fault.cause, fault.detail, fault.trace))
        told = ". ".join(filter(None, [fault.cause, fault.advice]))
        logger.warning("env %d faulted: %s", env, told)

    def count_resumed(self, env: int, fault: Failure) -> None:
        self.recorder.add_resumed(env)
        logger.warning("env %d has been resumed after a fault: %s", env, fault.cause)

    def give_up(self, env: int, failure: Failure) -> None:
        message = (
            f"env {env} has spent its restart budget (max_restarts={self.settings.max_restarts} in "
            f"a row without a finished episode): {failure.cause}. Mend the cause, or raise the "
            "budget or the deadline."
        )
        self.fatal = self.fatal or explained(RestartLimitError, message, env, failure)

    def take_cuts(self, envs: np.ndarray) -> np.ndarray:
        """Which of `envs` a fault has cut. Their causes become their infos."""
        is_cut: np.ndarray = self.states.episode[envs] == CUT
        cut = envs[is_cut].tolist()
        causes = [{"fault": self.cuts[env]} for env in cut]
        for env in envs.tolist():
            self.cuts.pop(env, None)
        if self.settings.infos is not InfoPolicy.NONE or self.all_infos:
            self.infos.add([(cut, causes)], 1)
        return is_cut


def naming_lost_calls(fault: Failure, names: set[str]) -> Failure:
    """Add to a fault's cause the calls that the lost game has had and that are not settings."""
    if not names:
        return fault
    calls = ", ".join([f"{name}()" for name in sorted(names)])
    return dataclasses.replace(
        fault, cause=f"{fault.cause}; earlier calls of {calls} are not repeated"
    )
