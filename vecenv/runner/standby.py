"""Standby games: an env's instances take turns, and each begins its next episode early.

What each instance is told, and in which order, depends only on the caller's commands and never on
timing. A failure of the playing instance is the env's; the others' are dealt with here.
"""

from __future__ import annotations

import dataclasses
import pickle
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from vecenv.errors import Failure, FailureKind, Phase
from vecenv.runner.envs import Envs, one
from vecenv.runner.plans import Plan, Plans
from vecenv.runner.seeds import Seeds
from vecenv.runner.states import IDLE, SAME_STEP, STEP
from vecenv.spec.seeding import episode_seed, instance_restart_seed, instance_seeds
from vecenv.supervisor.restart_budget import RestartBudget
from vecenv.values.copying import holds_shared
from vecenv.worker.commands import Call, Command, Reply, Request, Reset, Start, Verb
from vecenv.worker.game_settings import as_setting

_CHECK = Request(Verb.CHECK)
_CHECK_EVERY_S = 0.5


@dataclasses.dataclass
class _Instance:
    """One running copy of an env's game.

    Attributes:
        seed: If every reset has one, the seed that its next episode must have.
        prepared_for: The settings and the `seed` with which that has been begun, if it has.
        first, reset_with: The reply to that reset, and the seed that it had.
        unplayed_seed: That of a game which has replaced a recycled one, until its turn.
        fatal_seed: With a journal, the seed of the latest reset that killed its game.
        error: A failure that waits for its turn, so that timing does not decide when it is raised.
    """

    row: int
    env: int
    budget: RestartBudget
    built: Any = None
    seed: int | None = None
    prepared_for: tuple[Any, ...] | None = None
    first: Any = None
    reset_with: int | None = None
    unplayed_seed: int | None = None
    fatal_seed: int | None = None
    error: Failure | None = None


@dataclasses.dataclass
class _Turns:
    """One env's instances.

    Attributes:
        following: The place among them of the one whose turn is next.
        version: Counts the changes of seed, `options` and attributes.
        refreshed: In this episode, outdated standbys have been prepared again once already.
        replacement_seed: The seed of the env's latest restart. The reset that follows brings it
            too, and must not seed the instances again.
        next_seed: If every reset has one, the seed of its next episode, whichever instance plays.
    """

    instances: list[_Instance]
    following: int = 0
    version: int = 0
    options: Mapping[str, Any] | None = None
    refreshed: bool = False
    replacement_seed: int | None = None
    next_seed: int | None = None


class Standbys:
    """Carries out the envs' resets and calls, and gives their replies to `commit`."""

    def __init__(self, envs: Envs, plans: Plans, commit: Callable[[Reply], None]) -> None:
        self._envs, self._states, self._plans, self._commit = envs, envs.states, plans, commit
        size, most = envs.games_per_env, envs.settings.max_restarts
        every_seed = [own for seed in envs.seeds.given for own in instance_seeds(seed, size)]
        self._seeds = Seeds(every_seed, instance_restart_seed)
        rows = range(len(every_seed))
        self.instances = [_Instance(row, row // size, RestartBudget(most)) for row in rows]
        self._turns = [_Turns(self.instances[row : row + size]) for row in rows[::size]]
        self._next_check = 0.0

    def _playing(self, env: int) -> _Instance:
        return self.instances[self._states.playing[env]]

    def _waiting(self, env: int) -> list[_Instance]:
        return [each for each in self._turns[env].instances if each is not self._playing(env)]

    # What an instance does by itself.

    def build(self, instance: _Instance, pause_s: float = 0.0) -> None:
        start = self._start(instance, self._seeds.unused[instance.row])
        self._plans.add(instance.row, self._do(instance, start, pause_s))

    def _start(self, instance: _Instance, seed: int) -> Start:
        return Start(one(instance.row), [seed], [dict(self._envs.attributes[instance.env])])

    def _prepare(self, instances: Iterable[_Instance], in_any_case: bool = False) -> bool:
        """Reset those that are not prepared for the present settings. Say if there were any.

        A seed counts as unused until its episode is played.
        """
        found = False
        for instance in instances:
            turns, row = self._turns[instance.env], instance.row
            wanted = turns.version, self._envs.all_infos, instance.seed
            if instance.prepared_for != wanted or in_any_case:
                instance.prepared_for, found = wanted, True
                seed = self._seeds.unused[row] if instance.seed is None else instance.seed
                reset = Reset(one(row), [seed], [turns.options], self._envs.all_infos)
                spare = self._start(instance, self._seeds.of_next_game(row))
                self._plans.add(row, self._reset(instance, reset, spare))
        return found

    def _reset(self, instance: _Instance, reset: Reset, spare: Start) -> Plan:
        """`spare` builds another game, in case this one is recycled."""
        while True:
            if reset.seeds[0] is None:
                reset = reset._replace(seeds=[instance.unplayed_seed])
            self._states.aim(one(instance.env), reset.rows)
            reply = yield reset
            failure = reply.failures.get(instance.row)
            if failure is None or failure.kind is not FailureKind.RECYCLED:
                self._note(instance, reset, reply)
                return
            self._seeds.replace(instance.row, failure)
            self._envs.restarts[instance.row] += 1
            instance.unplayed_seed = spare.seeds[0]
            if not self._note(instance, spare, (yield spare)):
                return

    def _do(self, instance: _Instance, command: Command, pause_s: float = 0.0) -> Plan:
        if pause_s:
            yield pause_s
        self._note(instance, command, (yield command))

    def _note(self, instance: _Instance, command: Command, reply: Reply) -> bool:
        """Keep a reply for the instance's turn. False if it tells of a failure."""
        failure = reply.failures.get(instance.row)
        if failure is not None and failure.kind is not FailureKind.ERROR:
            self._lose(instance, command, failure)
            return False
        if isinstance(command, Reset):
            instance.first, instance.reset_with = reply, command.seeds[0]
            if instance.error is not None and instance.error.phase is Phase.RESET:
                instance.error = None
        elif isinstance(command, Start):
            self._envs.game_seeds[instance.row] = command.seeds[0]
            instance.built = reply.values.get(instance.row, instance.built)
            if failure is not None:
                self._plans.drop(instance.row)
        instance.error = failure or instance.error
        return failure is None

    def _lose(self, instance: _Instance, command: Command, failure: Failure) -> None:
        if _is_fatal_again(instance, command, failure):  # the env goes on to another seed
            self._rebuild(instance, failure, prepares=False)
            instance.error = dataclasses.replace(failure, is_final=True)
            return
        envs = self._envs
        pause_s: Any = 0.0
        if failure.kind is FailureKind.FAULT:
            if envs.specs.game is not None:
                failure = dataclasses.replace(failure, cause=f"a standby game: {failure.cause}")
            resumes = envs.settings.on_fault == "resume"
            (envs.count_resumed if resumes else envs.count_fault)(instance.env, failure)
            if (pause_s := instance.budget.spend() if failure.blamed else 0.0) is None:
                envs.give_up(instance.env, failure)
                self._plans.drop(instance.row)
                return
        self._rebuild(instance, failure, pause_s)

    def _rebuild(
        self, instance: _Instance, failure: Failure, pause_s: float = 0.0, prepares: bool = True
    ) -> None:
        self._seeds.replace(instance.row, failure)
        self._envs.restarts[instance.row] += 1
        self._plans.drop(instance.row)
        self.build(instance, pause_s)
        if prepares and instance.prepared_for is not None:
            self._prepare([instance], in_any_case=True)

    def check(self) -> None:
        """Now and then, ask the idle standbys, since a death shows only as a command's answer."""
        if (now := time.monotonic()) >= self._next_check:
            self._next_check = now + _CHECK_EVERY_S
            for env in range(len(self._turns)):
                for instance in self._waiting(env):
                    if instance.row not in self._plans.running and instance.error is None:
                        self._ask(instance, _CHECK)

    def _ask(self, instance: _Instance, request: Request) -> None:
        self._plans.add(instance.row, self._do(instance, Call(one(instance.row), [request])))

    # What is asked of an env.

    def replace_playing(self, env: int, failure: Failure, seed: int) -> None:
        self._turns[env].replacement_seed = seed
        if not failure.is_final:  # or it is being rebuilt already
            self._rebuild(self._playing(env), failure)

    def replace_all(self, env: int, seed: int) -> None:
        turns = self._turns[env]
        self._reseed(turns, seed)
        self._states.playing[env] = turns.instances[0].row
        for instance in turns.instances:
            self._plans.drop(instance.row)
            self.build(instance)

    def _reseed(self, turns: _Turns, seed: int) -> None:
        rows = [instance.row for instance in turns.instances]
        self._seeds.reseed(rows, instance_seeds(seed, len(rows)))
        turns.version, turns.following = turns.version + 1, 0

    def _choose_options(self, turns: _Turns, options: Mapping[str, Any] | None) -> None:
        if not _are_same(options, turns.options):
            turns.version, turns.options = turns.version + 1, options

    def reset(self, ids: np.ndarray, command: Reset) -> None:
        for env, seed, options in zip(ids.tolist(), command.seeds, command.options, strict=True):
            turns = self._turns[env]
            if self._states.seeds_episodes[env]:
                turns.next_seed = seed
            elif seed is not None and seed != turns.replacement_seed:
                self._reseed(turns, seed)
            self._choose_options(turns, options)
            turns.replacement_seed = None
            self.swap(env)

    def refresh(self, ids: np.ndarray) -> None:
        """Prepare outdated standbys once an episode, or frequent changes would pile resets up."""
        for env in ids.tolist():
            turns = self._turns[env]
            turns.refreshed = turns.refreshed or self._prepare(self._waiting(env))

    def note_steps(self, reply: Reply) -> None:
        states, ids = self._states, self._envs.envs_of(reply.rows)
        self._envs.note_steps(ids, reply)
        for env in ids.tolist():
            if states.has_record[env]:
                self._playing(env).budget.refill()
            if states.has_record[env] and states.mode[env] == SAME_STEP:
                self.swap(env)
            else:
                states.work[env] = IDLE

    def swap(self, env: int) -> None:
        """Give the next instance its turn."""
        playing = self._pass_turn(env)
        self._prepare([playing])
        self._ask(playing, _CHECK)  # a death must come out before its first frame is shown
        self._plans.add_last(playing.row, self._take_turn(playing))
        self._prepare(self._waiting(env))

    def _pass_turn(self, env: int) -> _Instance:
        turns = self._turns[env]
        order = turns.instances[turns.following :] + turns.instances[: turns.following]
        if (seed := turns.next_seed) is not None:
            for later, instance in enumerate(order):
                instance.seed = episode_seed(seed, later)
            turns.next_seed = episode_seed(seed, 1)
        turns.following, turns.refreshed = (turns.following + 1) % len(order), False
        self._states.playing[env] = order[0].row
        return order[0]

    def _take_turn(self, instance: _Instance) -> Plan:
        envs, states, env = self._envs, self._states, instance.env
        if envs.fatal is not None:  # it may have no game, and the caller's wait is about to raise
            return
        instance.prepared_for = None
        if instance.error is None and instance.built is not envs.specs.built[env]:
            instance.error = envs.declare(env, instance.built)  # its bounds may be its own
        if instance.error is not None:
            self._pass_on_error(instance)
            return
        self._seeds.unused[instance.row] = instance.unplayed_seed = None
        states.asked[env] = instance.reset_with
        if states.work[env] == STEP:
            states.upcoming[env] = states.index[env] + 1
            envs.note_reset(one(env), instance.first)
        else:
            self._commit(instance.first)
        yield from ()

    def _pass_on_error(self, instance: _Instance) -> None:
        assert instance.error is not None
        failure, instance.error = dataclasses.replace(instance.error, phase=Phase.RESET), None
        self._commit(Reply(one(instance.row), {instance.row: failure}))

    def call(self, ids: np.ndarray) -> None:
        for env in ids.tolist():
            self._plans.add_last(self._playing(env).row, self._call(env))

    def _call(self, env: int) -> Plan:
        if (instance := self._playing(env)).error and instance.error.phase is Phase.START:
            self._pass_on_error(instance)
        else:
            self.note_call(env, (yield Call(one(instance.row), [self._envs.requests[env]])))

    def note_call(self, env: int, reply: Reply) -> None:
        request = self._envs.requests[env]
        self._commit(reply)
        if not reply.failures:
            self.tell(env, request, reply.values.get(reply.rows.item()))

    def tell(self, env: int, request: Request, result: Any) -> None:
        """Give the standbys a change that the playing instance has accepted."""
        turns = self._turns[env]
        if request.verb is Verb.OPTIONS:
            self._choose_options(turns, request.args[0])
        elif (setting := as_setting(request, result)) is not None:
            turns.version += 1
            for instance in self._waiting(env):
                self._ask(instance, setting)

    def note_loaded(self, env: int, seed: int, options: Mapping[str, Any] | None) -> None:
        """The playing instance has replayed the episode that has this seed."""
        turns, playing = self._turns[env], self._playing(env)
        turns.following, turns.next_seed = turns.instances.index(playing), seed
        self._choose_options(turns, options)
        self._pass_turn(env).prepared_for = None
        self._prepare(self._waiting(env))


def _is_fatal_again(instance: _Instance, command: Command, failure: Failure) -> bool:
    """Note the seed of a reset that has killed its game, and say if it did so the last time too.

    This applies only with a journal, where a new game would be given that seed again.
    """
    if instance.seed is None or not isinstance(command, Reset) or failure.phase is not Phase.RESET:
        return False
    earlier, instance.fatal_seed = instance.fatal_seed, command.seeds[0]
    return earlier == instance.fatal_seed == instance.seed


def _are_same(options: Any, others: Any) -> bool:
    """Compare by pickling, since the values may hold arrays, which `==` cannot compare."""
    try:
        if options is others or holds_shared((options, others)):  # which may differ later
            return options is others
        return pickle.dumps(options) == pickle.dumps(others)
    except Exception:
        return False
