# cython: wraparound=False
"""Carries each of the caller's requests to its end, and repairs the envs that fault on the way.

Each env has an `EnvState`. `_issue` is the one place where a command goes to the back end, and
`_commit` the one place where a reply changes those states. Methods take envs in ascending order,
and expect signals to be held: only `_wait` lets them through.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from vecenv.errors import (
    AlreadySteppingError,
    ConfigError,
    Failure,
    FailureCode,
    FailureKind,
    GameError,
    NotSteppingError,
    Phase,
    RestartLimitError,
    explained,
)
from vecenv.hosts import Backend
from vecenv.runner.delivery import Delivery
from vecenv.runner.env_state import (
    AWAITED,
    BACKOFF,
    BUILDING,
    CUT,
    ENDED,
    FINISHED,
    IDLE,
    IN_FLIGHT,
    NEXT_READY,
    NO_EPISODE,
    NOT_AWAITED,
    RESETTING,
    RUNNING,
    EnvState,
    State,
)
from vecenv.runner.objects import ObjectTable
from vecenv.runner.recovery import Recovery, naming_lost_calls
from vecenv.runner.slots import SlotTable
from vecenv.spec.game import GameSpec
from vecenv.spec.groups import Autoreset, InfoPolicy, check_alike
from vecenv.spec.padding import JoinedSpec, as_joined
from vecenv.spec.seeding import episode_seed
from vecenv.supervisor.interrupts import deliver
from vecenv.table.bounds import ActionBounds, same_bounds
from vecenv.table.layout import Layout
from vecenv.table.tally import Recorder
from vecenv.worker.abilities import check_settings
from vecenv.worker.game_settings import as_setting, displaces_another, keep
from vecenv.worker.logs import LogRelay
from vecenv.worker.messages import Call, Command, Request, Reset, Start, Step, StepperConfig, Verb
from vecenv.worker.own_requests import DISCARD, OPTIONS, is_own
from vecenv.worker.reply import Reply

logger = logging.getLogger("vecenv")


class Scheduler:
    """Holds the table of `states`. After `start` it also has `buffers` and what goes with them.

    Args:
        standby_seeds: With standbys, returns the seeds with which an env's playing game was built
            and reset.

    Attributes:
        journal: The `Journal`, which is told of every answer, or `None`.
        counts_play: Whether the steps that are sent now, and their episodes, go into the
            statistics. Faults always do.
    """

    def __init__(
        self,
        backend: Backend,
        config: StepperConfig,
        recovery: Recovery,
        recorder: Recorder,
        logs: LogRelay,
        standby_seeds: Callable[[int], tuple[int, int | None]] | None,
    ) -> None:
        self.journal: Any = None
        self._standby_seeds = standby_seeds
        self.states = [EnvState(env) for env in range(config.num_envs)]
        self._backend = backend
        self._config = config
        self._recovery = recovery
        self._recorder = recorder
        self._logs = logs
        self._resets_at_once = config.autoreset is Autoreset.SAME_STEP
        self._never_resets = config.autoreset is Autoreset.DISABLED
        self._game: GameSpec | None = None
        self._has_had_failures = self._faults_together = self._is_first_ready = False
        self.own_specs: list[GameSpec] = []  # kept only where they differ
        self._last_step = Step(())
        self.closed, self.counts_play = False, True

    # What the caller asks for.

    def start(self, join: Callable[[list[GameSpec]], GameSpec]) -> Layout:
        """Build every game, and lay out the memory for the one spec that `join` makes of theirs."""
        envs = tuple(range(len(self.states)))
        self._build(envs, IN_FLIGHT)
        try:
            self.wait_for(envs)
        except GameError as error:
            if error.failure is not None and error.failure.code is FailureCode.TOO_LARGE:
                raise ConfigError(error.failure.cause) from None
            raise
        specs = self._take_answers(envs)
        for env in envs:
            self.states[env].seeds_episodes = self._config.journal or specs[env].seed_every_reset
        layout = Layout(join(specs), len(envs))
        if isinstance(layout.game, JoinedSpec):
            self.own_specs, specs = specs, [as_joined(spec, layout.game) for spec in specs]
        check_settings(layout.game, self._config)
        self._game = layout.game
        self._faults_together = not layout.game.steps_subsets
        self.bounds = ActionBounds(layout)
        for env in envs:
            self.bounds.declare(env, specs[env])
        self.unlike_specs = {e: specs[e] for e in envs if not same_bounds(specs[e], layout.game)}
        try:
            self.buffers = self._backend.attach(layout)
        except (OSError, MemoryError) as error:
            raise ConfigError(
                f"the system will not give {layout.size_bytes / 2**30:,.1f} GiB of address space "
                f"for {len(envs)} envs ({error}); use fewer envs or smaller observations"
            ) from error
        self.slots = SlotTable(self.buffers)
        self.objects = ObjectTable(self.buffers)
        return layout

    def start_reset(
        self, envs: tuple[int, ...], seeds: Sequence[int] | None, options: Mapping[str, Any] | None
    ) -> list[Any]:
        """Start a reset, and return the envs' earlier options, which `finish_reset` needs."""
        self.finish_abandoned(envs)
        if seeds is not None:
            self._recovery.reseed(envs, seeds)
            for env in envs:
                self.states[env].upcoming = 0
        self._begin_episodes(envs, options, IN_FLIGHT)
        earlier = [self.states[env].options for env in envs]
        for env in envs:
            state = self.states[env]
            state.set_episode(NO_EPISODE)
            state.set_request(AWAITED)
            state.options = state.options if options is None else options
            state.info = state.reset_info = None
            self.buffers.clear_results(env)
        return earlier

    def finish_reset(self, envs: tuple[int, ...], earlier: list[Any]) -> Delivery:
        try:
            self.wait_for(envs)
        except GameError:  # options that a game has refused would spoil every later reset
            for env, chosen in zip(envs, earlier):  # noqa: B905
                self.states[env].options = chosen
            raise
        return self.hand_over(envs)

    def check_open(self) -> None:
        if self.closed:
            raise NotSteppingError("the runner is closed; make() another")

    def check_idle(self, envs: tuple[int, ...]) -> None:
        """Raise if an env is stepping. Here and in `check_can_step`, envs may be in any order."""
        self.check_open()
        if stepping := self.having(AWAITED, envs):
            raise AlreadySteppingError(
                f"env {min(stepping)} is still stepping; call step_wait() or recv() first"
            )

    def check_can_step(self, envs: tuple[int, ...]) -> None:
        self.check_open()
        if self._are_ready_to_step(envs):
            return
        self.check_idle(envs)
        if stuck := self.having(NO_EPISODE, envs):
            raise NotSteppingError(f"env {min(stuck)} has no episode under way; reset() it first")
        if self._never_resets and (stuck := self.having(ENDED, envs)):
            raise NotSteppingError(
                f"env {min(stuck)} has ended its episode and autoreset is disabled; "
                f"call reset(env_ids={sorted(stuck)}) first"
            )

    def _are_ready_to_step(self, envs: tuple[int, ...]) -> bool:
        for env in envs:
            state = self.states[env]
            if state.episode is not RUNNING or state.request is AWAITED:
                return False
        return True

    def step(self, envs: tuple[int, ...]) -> None:
        """Start a step with the actions that are in the buffers."""
        resting = 0
        for env in envs:
            state = self.states[env]
            if state.work is not IDLE:
                self.abandon(tuple([other for other in envs if self.states[other].is_busy()]))
                raise NotSteppingError(f"env {env} was interrupted in a call; reset() it first")
            if state.episode is not RUNNING:
                self.buffers.clear_results(env)
                resting += state.episode is not ENDED  # its next row is there already
        for env in envs:
            state = self.states[env]
            state.set_request(AWAITED)
            state.is_counted = self.counts_play
        sent = envs
        if resting:
            self._begin_again(self.having(CUT, envs) + self.having(NEXT_READY, envs))
            sent = tuple(sorted(self.having(RUNNING, envs) + self.having(ENDED, envs)))
        self.slots.choose_targets(sent)
        if sent is not self._last_step.env_ids:  # in lock-step it is always the same
            self._last_step = Step(sent)
        self._issue(self._last_step, IN_FLIGHT)

    def _begin_again(self, prepared: tuple[int, ...]) -> None:
        """Reset once more the envs whose settings have changed since a repair reset them."""
        assert self._game is not None
        outdated = [env for env in prepared if self.states[env].is_outdated]
        envs = tuple(sorted(prepared if outdated and not self._game.resets_subsets else outdated))
        for env in envs:
            state = self.states[env]
            state.upcoming, state.reset_info = state.index, None
        self._begin_episodes(envs, None, RESETTING)

    def start_call(self, envs: tuple[int, ...], requests: Sequence[Any]) -> None:
        self.finish_abandoned(envs)
        self._issue(Call(envs, list(requests)), IN_FLIGHT)

    def finish_call(self, envs: tuple[int, ...], requests: Sequence[Any]) -> list[Any]:
        asked = dict(zip(envs, requests, strict=True))
        try:
            # An env whose game turns out to be gone gets a new one, and is then asked again.
            while True:
                self._wait(envs, len(envs), False, None)
                self._raise_error(envs)
                pending = tuple([env for env in envs if self.states[env].answer is None])
                if not pending:
                    break
                self._issue(Call(pending, [asked[other] for other in pending]), IN_FLIGHT)
        finally:
            for env in envs:
                self.states[env].error = None
        return self._take_answers(envs)

    def rebuild(self, seeds: Mapping[int, int], only_if_seeded: bool) -> None:
        """Replace the games of envs that have no episode. An older server keeps its games.

        With `only_if_seeded`, a game stays if its factory takes no seed.
        """
        envs = tuple(seeds)
        for env in envs:
            self._recovery.use_next(env, seeds[env])
        self.start_call(envs, [Request(Verb.CALL, DISCARD, (only_if_seeded,))] * len(envs))
        for error in self.settle(envs).values():
            if error.failure.loses_game:
                raise error
        for env in envs:
            self.states[env].built_with, self.states[env].answer = seeds[env], None

    def settle(self, envs: tuple[int, ...]) -> dict[int, Any]:
        """Wait for all of `envs`. Abandon those that have failed, and return their errors."""
        self._wait(envs, len(envs), False, None)
        errors = {env: self.states[env].error for env in envs if self.states[env].error is not None}
        for env in errors:
            self.states[env].error = None
        self.abandon(tuple(errors))
        return errors

    def abandon(self, envs: tuple[int, ...]) -> None:
        """Stop waiting for these envs. They need a reset."""
        for env in envs:
            state = self.states[env]
            state.set_episode(NO_EPISODE)
            state.unclaimed = None
            if state.request is AWAITED:
                state.set_request(NOT_AWAITED)

    def take_back(self, envs: tuple[int, ...], delivery: Delivery) -> None:
        """Make the next `hand_over` of these envs repeat rows that the caller never got."""
        for env in envs:
            self.states[env].set_request(AWAITED)
            self.states[env].unclaimed = delivery

    def having(self, wanted: State, envs: tuple[int, ...]) -> tuple[int, ...]:
        """Return those of `envs` that are in the `wanted` state."""
        found = []
        for env in envs:
            state = self.states[env]
            if state.episode is wanted or state.request is wanted or state.work is wanted:
                found.append(state.env)
        return tuple(found)

    def wait_for(self, envs: tuple[int, ...]) -> None:
        """Wait until all can be handed over, or raise the first error among them."""
        self._is_first_ready &= len(envs) < len(self.states)
        self._wait(envs, len(envs), True, None)
        self._raise_error(envs)

    def answer_within(self, envs: tuple[int, ...], timeout_s: float) -> bool:
        """Return whether all answer in time. Their answers and errors are left to be taken."""
        self._wait(envs, len(envs), False, timeout_s)
        return not self._missing(envs, len(envs), False)

    def wait_for_some(
        self, envs: tuple[int, ...], count: int, timeout_s: float | None
    ) -> tuple[int, ...]:
        """Wait until `count` of `envs` can be handed over, and return all that can."""
        self._is_first_ready = count < len(self.states) or timeout_s is not None
        if not self._missing(envs, count, False):
            self._poll(0.0, 1)  # whoever else has answered by now should not sit idle
        self._wait(envs, count, True, timeout_s)
        self._raise_error(envs)
        return self.having(IDLE, envs)

    def hand_over(self, envs: tuple[int, ...]) -> Delivery:
        """Show the new rows of envs that have answered, and count their steps and episodes."""
        delivery, done = Delivery(), self.buffers.done
        for env in envs:
            state = self.states[env]
            state.set_request(NOT_AWAITED)
            if state.unclaimed is not None:
                delivery.take_over(state.env, state.unclaimed)
                state.unclaimed = None
                continue
            if state.episode is RUNNING or state.episode is FINISHED:  # no other row is a move
                self._recorder.add_steps(env, state.is_counted)
            elif state.episode is NO_EPISODE:
                self._recovery.used_seed(state.env)
            elif state.episode is CUT:
                self._cut_episode(state)
                delivery.faulted.append(state.env)
            ended = done.bytes_at(env)[0] != 0
            if ended:
                delivery.ended.append(state.env)
            if not ended or self._resets_at_once:
                self.slots.show_target(env)
                state.set_episode(RUNNING)
            elif state.episode is RUNNING:
                self.slots.show_target(env)
                state.set_episode(ENDED)
            else:  # its game is a new one
                self.slots.show_final(env)
                state.set_episode(ENDED if self._never_resets else NEXT_READY)
            if state.record is not None:
                delivery.records.append(state.record)
                if state.is_counted:
                    self._recorder.add_episode(state.record)
                state.record = None
            if state.info is not None:
                delivery.infos[state.env], state.info = state.info, None
            if state.reset_info is not None and state.episode is RUNNING:
                delivery.reset_infos[state.env], state.reset_info = state.reset_info, None
        return delivery

    def _cut_episode(self, state: EnvState) -> None:
        self.slots.cut_episode(state.env)
        if self._config.infos is not InfoPolicy.NONE:
            state.info = {"fault": state.fault_cause}

    def _take_answers(self, envs: tuple[int, ...]) -> list[Any]:
        answers = [self.states[env].answer[0] for env in envs]
        for env in envs:
            self.states[env].answer = None
        return answers

    # Waiting.

    def finish_abandoned(self, envs: tuple[int, ...]) -> None:
        """Wait for whatever an error or an interrupt left running, and tidy up after it."""
        self._wait(envs, len(envs), False, None)
        for env in envs:
            state = self.states[env]
            if state.error is not None:
                logger.warning("%s", str(state.error).partition("\n")[0])
            if state.record is not None and state.is_counted:
                self._recorder.add_undelivered(state.record)
            state.record = state.error = state.answer = None

    def _missing(self, envs: tuple[int, ...], count: int, or_failed: bool) -> int:
        """Return how many more of `envs` must answer before `count` have.

        With `or_failed`, an error in any of them makes that 0.
        """
        for env in envs:
            state = self.states[env]
            if or_failed and state.error is not None:
                return 0
            count -= state.work is IDLE
        return max(count, 0)

    def _wait(
        self, envs: tuple[int, ...], count: int, or_failed: bool, timeout_s: float | None
    ) -> None:
        until = None if timeout_s is None else time.monotonic() + timeout_s
        while missing := self._missing(envs, count, or_failed):
            left_s = None if until is None else max(until - time.monotonic(), 0.0)
            if not self._poll(left_s, missing) and self._backend.idle and not self._recovery.due:
                self._fail_lost_commands()
            if deliver():
                self.check_open()  # a handler may have closed the runner
            if left_s == 0.0:
                return

    def _raise_error(self, envs: tuple[int, ...]) -> None:
        for env in envs:
            error = self.states[env].error
            if error is None:
                continue
            for state in self.states:
                if state.error is error:
                    state.error = None
                    if state.request is AWAITED:
                        state.set_request(NOT_AWAITED)
            raise error

    def _fail_lost_commands(self) -> None:
        """Give up the commands that no reply will answer.

        That happens when an interrupt strikes in a game that runs in this thread.
        """
        lost = tuple([state.env for state in self.states if state.work is not IDLE])
        named = ", ".join([f"env {env}" for env in self.having(AWAITED, lost)])
        error = NotSteppingError(f"an interrupt struck in a step; reset() {named}")
        for env in lost:
            state = self.states[env]
            if state.request is AWAITED:
                state.error = error
            state.set_episode(NO_EPISODE)
            state.set_work(IDLE)

    def _poll(self, timeout_s: float | None, wanted: int) -> bool:
        """Commit the replies that have come, and say whether there were any."""
        recovery = self._recovery
        if recovery.due:
            self._build(recovery.take_due(), BUILDING)
            timeout_s = recovery.shorten(timeout_s)
        fatal: RestartLimitError | None = None
        replies = self._backend.collect(timeout_s, wanted)
        for reply in replies:
            fatal = self._commit(reply) or fatal
        if fatal is not None:
            raise fatal
        if recovery.due:
            self._build(recovery.take_due(), BUILDING)
        return bool(replies)

    # Commands and their replies.

    def _build(self, envs: tuple[int, ...], work: State) -> None:
        seeds = [self._recovery.unused_seed(env) for env in envs]
        for env, seed in zip(envs, seeds):  # noqa: B905
            self.states[env].built_with = seed
            self.states[env].other_calls.clear()
        attributes = [dict(self.states[env].attributes) for env in envs]
        self._issue(Start(envs, seeds, attributes, [self._is_first_ready] * len(envs)), work)

    def _begin_episodes(
        self, envs: tuple[int, ...], options: Mapping[str, Any] | None, work: State
    ) -> None:
        seeds = [self._seed_for_reset(env) for env in envs]
        chosen = [self.states[env].options if options is None else options for env in envs]
        for env in envs:
            self.states[env].is_outdated = False
        self.slots.choose_targets(envs)
        self._issue(Reset(envs, seeds, chosen), work)

    def _seed_for_reset(self, env: int) -> Any:
        if not self.states[env].seeds_episodes:
            return self._recovery.unused_seed(env)
        return episode_seed(self._recovery.seed(env), self.states[env].upcoming)

    def _issue(self, command: Command, work: State) -> None:
        envs = command.env_ids
        if not envs:
            return
        for env in envs:
            self.states[env].set_work(work)
            self.states[env].command = command
        try:
            self._backend.submit(command)
        except ConfigError:
            for env in envs:
                self.states[env].set_work(IDLE)
            raise

    def _commit(self, reply: Reply) -> RestartLimitError | None:
        """Take in a reply, and return the error that ends the run, if it brings one."""
        envs, failures = reply.env_ids, reply.failures
        if not reply.is_ordinary():
            self._keep_news(reply)
        fatal, rebuilt = None, []
        for env in envs:
            state = self.states[env]
            if failures and env in failures:
                spent = self._fail(state, self._stop_episode(state, failures[env], reply))
                fatal = fatal or spent
                continue
            if self.journal is not None:
                self.journal.note(state, reply)
            if state.is_over or type(state.command) is Reset:
                self._number_episode(state, reply)
            if type(state.command) is Call:
                self._note_request(state, state.own_entry(state.command.requests), reply)
            if state.work is IN_FLIGHT:
                state.set_work(IDLE)
            elif self._continue_repair(state):
                rebuilt.append(state.env)
        if rebuilt:
            self._begin_episodes(tuple(rebuilt), None, RESETTING)
        return fatal

    def _note_request(self, state: EnvState, request: Request, reply: Reply) -> None:
        """Keep what a request has changed for the env's later games, even if nobody waits now."""
        setting = as_setting(request, reply.values.get(state.env))
        is_users = not is_own(request.name)
        if setting is not None:
            if displaces_another(state.attributes, setting):
                state.other_calls.add(request.name)
            keep(state.attributes, setting)
        elif request.name == OPTIONS:
            state.options = request.args[0]
        elif request.verb is Verb.CALL and is_users:
            state.other_calls.add(request.name)
        if request.name == OPTIONS or (setting is not None and is_users):
            is_prepared = state.episode is NEXT_READY or state.episode is CUT
            state.is_outdated = is_prepared and not self._never_resets

    def _number_episode(self, state: EnvState, reply: Reply) -> None:
        """Record the index and seed of the new episode, if the env's command has begun one."""
        is_automatic = self._resets_at_once or state.env not in reply.episodes
        if not (is_automatic if type(state.command) is Step else type(state.command) is Reset):
            return
        state.index, state.seed = state.next_index(), state.next_seed()
        state.upcoming, state.is_over = state.index + 1, False
        if self._standby_seeds is not None:
            state.seed = self._standby_seeds(state.env)[1]
        if self.journal is not None:
            self.journal.begin(state, self._built_with(state), reply)

    def _stop_episode(self, state: EnvState, failure: Failure, reply: Reply) -> Failure:
        """Note what a failure does to the episode, and return the failure with any trace."""
        if failure.kind is FailureKind.ERROR and failure.phase is Phase.CALL:
            if self.journal is not None:
                self.journal.note_failed_request(state)
            return failure
        if self.journal is not None:
            failure = self.journal.fail(state, self._built_with(state), failure, reply)
        is_recycled = failure.kind is FailureKind.RECYCLED
        if failure.phase is Phase.RESET and failure.blamed and not is_recycled:
            state.upcoming = state.next_index() + 1  # its seed may be what broke the reset
        state.is_over = False
        return failure

    def _built_with(self, state: EnvState) -> int:
        seeds = self._standby_seeds
        return state.built_with if seeds is None else seeds(state.env)[0]

    def _keep_news(self, reply: Reply) -> None:
        for entries in reply.logs.values():
            for entry in entries:
                self._logs.deliver(entry)
        if reply.objects:
            self.objects.add(reply.objects)
        for env, record in reply.episodes.items():
            state = self.states[env]
            state.record = (*record, state.index, state.seed, self._recorder.tags[env])
            state.is_over = True
        if reply.episodes and self._has_had_failures:
            self._recovery.finished_episodes(reply.episodes)
        for env, info in reply.infos.items():
            self.states[env].info = info
        for env, info in reply.reset_infos.items():
            self.states[env].reset_info = info
        for env, value in reply.values.items():
            self.states[env].answer = (value,)
        for env, spec in reply.specs.items():
            if self._game is None:
                self.states[env].answer = (spec,)
                continue
            try:
                self._declare(env, spec)
            except ConfigError as error:
                cause = f"after a restart, {error}"
                reply.failures[env] = Failure(FailureKind.ERROR, Phase.START, cause)

    def _declare(self, env: int, spec: GameSpec) -> None:
        """Check the spec of a game that has replaced another, and take over its action bounds."""
        assert self._game is not None
        check_alike(env, spec, self.own_specs[env] if self.own_specs else self._game)
        self.bounds.declare(env, as_joined(spec, self._game) if self.own_specs else spec)

    def _continue_repair(self, state: EnvState) -> bool:
        """Finish a stage of a repair. Return True if the new game should be reset next."""
        wanted = state.episode is not NO_EPISODE or state.request is AWAITED
        # With auto-reset disabled, a new game's first reset is the caller's to ask for.
        may_reset = state.episode is NO_EPISODE or not self._never_resets
        if wanted and state.work is BUILDING and may_reset:
            return True
        if wanted and state.work is RESETTING:
            self._recovery.used_seed(state.env)
            if state.episode is ENDED and state.request is NOT_AWAITED:
                state.set_episode(NEXT_READY)
        state.set_work(IDLE)
        return False

    def _fail(self, state: EnvState, failure: Failure) -> RestartLimitError | None:
        """Keep an error for the caller, or begin a repair. Return any error that ends the run."""
        is_error = failure.kind is FailureKind.ERROR
        if is_error or (failure.phase is Phase.CALL and failure.blamed):
            message = f"env {self._config.first_env + state.env}: {failure.cause}"
            state.error = explained(GameError, message, state.env, failure)
        if is_error:
            if failure.phase is not Phase.CALL:
                state.set_episode(NO_EPISODE)
            state.set_work(IDLE)
            return None
        # A fault while a recycled game is being replaced cuts nothing: its episode has ended.
        # But the envs of a game that steps only whole batches must all begin again at one step.
        cuts = state.episode is RUNNING or (state.episode is ENDED and self._faults_together)
        if failure.kind is FailureKind.FAULT:
            failure = naming_lost_calls(failure, state.other_calls)
            if state.work is IN_FLIGHT and cuts:
                state.set_episode(CUT if state.record is None else FINISHED)
                state.fault_cause = failure.cause
        state.set_work(BACKOFF)
        self._has_had_failures = True
        return self._recovery.schedule(state.env, failure)
