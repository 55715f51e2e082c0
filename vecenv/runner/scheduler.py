"""Keeps track of what each env has been asked, and sees every request through, faults or not."""

from __future__ import annotations

import dataclasses
import logging
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from vecenv.backends import Backend
from vecenv.core.buffers import Layout, Selection, select
from vecenv.core.env_context import ProcessInfo
from vecenv.core.errors import (
    ConfigError,
    GameError,
    NotSteppingError,
    RestartLimitError,
    VecEnvError,
)
from vecenv.core.game import GameSpec
from vecenv.core.messages import (
    Call,
    Command,
    Failure,
    FailureKind,
    Phase,
    Reply,
    Request,
    Reset,
    Start,
    Step,
    StepperConfig,
    Verb,
)
from vecenv.core.spec import Autoreset, InfoPolicy, check_alike
from vecenv.core.stats import Episode, Recorder
from vecenv.runner.recovery import Recovery
from vecenv.runner.slots import Rows

logger = logging.getLogger("vecenv")


class Delivery(NamedTuple):
    """What goes with the envs' newly shown rows. The dicts are keyed by env."""

    episodes: list[Episode]
    infos: Mapping[int, Any]
    reset_infos: Mapping[int, Any]
    faulted: Sequence[int]


class Scheduler:
    """Every method takes envs in ascending order. Sets hold env ids.

    Attributes:
        asked: The caller waits for their next row.
        unstarted: They have no episode: never reset, or stopped by an error.
        ended: Their last row ended an episode, and no reset has followed.
    """

    def __init__(
        self, backend: Backend, config: StepperConfig, recovery: Recovery, recorder: Recorder
    ) -> None:
        self.asked: set[int] = set()
        self.unstarted = set(range(config.num_envs))
        self.ended: set[int] = set()
        self._backend = backend
        self._config = config
        self._recovery = recovery
        self._recorder = recorder
        self._busy: set[int] = set()  # a command or a repair is under way
        self._repairs: dict[int, Phase] = {}  # how far each has come: START, then RESET
        self._held: set[int] = set()  # their next row is there already, from a repair
        self._cut: dict[int, str] = {}  # their next row reports this fault
        self._errors: dict[int, VecEnvError] = {}
        self._news = Reply(())  # what has been answered but not yet handed over
        self._options: dict[int, Mapping[str, Any] | None] = {}
        self._attributes: dict[int, dict[str, Any]] = {}
        self._game: GameSpec | None = None

    def start(self) -> Layout:
        """Build every game, and lay out the memory for what they declare."""
        envs = tuple(range(self._config.num_envs))
        self._build(envs)
        self.wait_for(envs)
        specs = [self._news.specs.pop(env) for env in envs]
        limits = [spec.max_episode_steps for spec in specs]
        longest = max(filter(None, limits)) if all(limits) else None
        layout = Layout(dataclasses.replace(specs[0], max_episode_steps=longest), len(envs))
        for env, spec in enumerate(specs):
            check_alike(env, spec, layout.game)
        self._game = layout.game
        self.buffers = self._backend.attach(layout)
        self.rows = Rows(self.buffers)
        return layout

    def reset(
        self, envs: Selection, seeds: Sequence[int] | None, options: Mapping[str, Any] | None
    ) -> Delivery:
        self._finish_abandoned(envs.ids)
        if seeds is not None:
            self._recovery.reseed(envs.ids, seeds)
        self._begin_episodes(envs, options)
        earlier = dict(self._options)
        if options is not None:
            self._options.update(dict.fromkeys(envs.ids, options))
        for undelivered in (self._cut, self._news.infos, self._news.reset_infos):
            _take(undelivered, envs.ids)
        self._held.difference_update(envs.ids)
        self.buffers.clear_results(envs.at)
        self.unstarted.update(envs.ids)
        self.asked.update(envs.ids)
        try:
            self.wait_for(envs.ids)
        except GameError:
            self._options = earlier  # or what a game has refused would spoil every later reset
            raise
        for env in envs.ids:
            self._recovery.unused_seeds.pop(env, None)
        self.unstarted.difference_update(envs.ids)
        self.ended.difference_update(envs.ids)
        return self._hand_over(envs)

    def _begin_episodes(self, envs: Selection, options: Mapping[str, Any] | None = None) -> None:
        seeds = [self._recovery.unused_seeds.get(env) for env in envs.ids]
        chosen = [self._options.get(env) if options is None else options for env in envs.ids]
        self._submit(Reset(envs.ids, self.rows.aim(envs), seeds, chosen))

    def step(self, envs: Selection) -> None:
        if self._busy and not self._busy.isdisjoint(envs.ids):
            stuck = self._busy.intersection(envs.ids)
            self.abandon(stuck)
            raise NotSteppingError(f"env {min(stuck)} was interrupted in a call; reset() it first")
        stepping = envs
        if self.ended or self._held:
            self.buffers.clear_results(sorted((self.ended | self._held).intersection(envs.ids)))
            stepping = select(tuple([env for env in envs.ids if env not in self._held]))
            self._held.difference_update(envs.ids)
        try:
            self.asked.update(envs.ids)
            self._submit(Step(stepping.ids, self.rows.aim(stepping)))
        except BaseException:
            self.abandon(envs.ids)
            raise

    def receive(self, envs: Selection) -> Delivery:
        """Hand over steps that are ready."""
        if len(envs.ids) == self._config.num_envs:
            self._recorder.add_round()
        else:
            self._recorder.add_steps(envs.at)
        if self.ended or self._cut:
            unplayed = self.ended.union(self._cut).intersection(envs.ids)
            self._recorder.add_steps(sorted(unplayed), -1)
            self.ended.difference_update(envs.ids)
        delivery = self._hand_over(envs)
        if self._config.autoreset is not Autoreset.SAME_STEP:
            self.ended.update(envs.array[self.buffers.results.done[envs.at]].tolist())
        return delivery

    def _hand_over(self, envs: Selection) -> Delivery:
        self.asked.difference_update(envs.ids)
        news, same_step = self._news, self._config.autoreset is Autoreset.SAME_STEP
        if news.ordinary and not self._cut:
            self.rows.show(envs)
            return Delivery([], {}, {}, ())
        faulted = [env for env in envs.ids if env in self._cut]
        cut_rows = [self.rows.cut(env, same_step) for env in faulted]
        self.rows.show(envs)
        for env, row in zip(faulted, cut_rows, strict=True):
            self.rows.shown[env] = row
            cause = self._cut.pop(env)
            if self._config.infos is not InfoPolicy.NONE:
                news.infos[env] = {"fault": cause}
            if not same_step:
                self._held.add(env)
        episodes = list(_take(news.episodes, envs.ids).values())
        for episode in episodes:
            self._recorder.add_episode(episode)
        begun = envs.ids if same_step or not faulted else sorted(set(envs.ids) - self._held)
        return Delivery(
            episodes, _take(news.infos, envs.ids), _take(news.reset_infos, begun), faulted
        )

    def call(self, envs: Selection, requests: Sequence[Request]) -> dict[int, Any]:
        self._finish_abandoned(envs.ids)
        waiting, values = dict(zip(envs.ids, requests, strict=True)), self._news.values
        _take(values, envs.ids)
        try:
            # An env whose game turns out to be gone gets a new one, and is then asked again.
            while pending := tuple([env for env in waiting if env not in values]):
                self._submit(Call(pending, [waiting[env] for env in pending]))
                self._pump_until(lambda: self._busy.isdisjoint(envs.ids))
                self._raise_error(envs.ids)
        finally:
            for env, request in waiting.items():
                if request.verb is Verb.SET and env in values:
                    self._attributes.setdefault(env, {})[request.name] = request.args[0]
            _take(self._errors, envs.ids)
        return _take(values, envs.ids)

    def abandon(self, envs: Iterable[int]) -> None:
        """Stop waiting for these envs. They need a reset."""
        self.asked.difference_update(envs)
        self.unstarted.update(envs)

    def _finish_abandoned(self, envs: Sequence[int]) -> None:
        """Wait for whatever an error or an interrupt left running, and tidy up after it."""
        self._pump_until(lambda: self._busy.isdisjoint(envs))
        for error in _take(self._errors, envs).values():
            logger.warning("%s", str(error).partition("\n")[0])
        for episode in _take(self._news.episodes, envs).values():
            self._recorder.add_episode(episode)

    def wait_for(self, envs: Sequence[int]) -> None:
        if len(envs) == self._config.num_envs:
            self._pump_until(lambda: not self._busy or bool(self._errors))
        else:
            self._pump_until(lambda: self._busy.isdisjoint(envs) or self._has_error(envs))
        self._raise_error(envs)

    def wait_for_some(self, envs: set[int], count: int, timeout_s: float | None) -> set[int]:
        """Wait until `count` of `envs` can be received, and give all that can."""
        if len(envs - self._busy) >= count:
            self._pump(0.0)  # whoever else has answered by now should not sit idle
        self._pump_until(
            lambda: len(envs - self._busy) >= count or self._has_error(envs), timeout_s
        )
        self._raise_error(envs)
        return envs - self._busy

    def _has_error(self, envs: Iterable[int]) -> bool:
        return bool(self._errors) and not self._errors.keys().isdisjoint(envs)

    def _raise_error(self, envs: Iterable[int]) -> None:
        if self._has_error(envs):
            env = min(self._errors.keys() & envs)
            self.asked.discard(env)
            raise self._errors.pop(env)

    def _pump_until(self, condition: Callable[[], bool], timeout_s: float | None = None) -> None:
        until = None if timeout_s is None else time.monotonic() + timeout_s
        while not condition():
            left_s = None if until is None else max(until - time.monotonic(), 0.0)
            if not self._pump(left_s) and self._backend.idle and not self._recovery.due:
                self._write_off()
            if left_s == 0.0:
                return

    def _write_off(self) -> None:
        """An interrupt has landed between a command and its answer, which will now never come."""
        assert self._busy
        for env in self._busy & self.asked:
            self._errors[env] = NotSteppingError(f"env {env} was interrupted in a step; reset() it")
        self.unstarted |= self._busy
        self._busy.clear()
        self._repairs.clear()

    def _pump(self, timeout_s: float | None) -> bool:
        """Take in what has been answered, and say whether anything was."""
        if self._recovery.due:
            self._build(self._recovery.take_due())
            if (due_s := self._recovery.wait_s()) is not None:
                timeout_s = due_s if timeout_s is None else min(timeout_s, due_s)
        fatal: RestartLimitError | None = None
        replies = self._backend.collect(timeout_s)
        for reply in replies:
            fatal = self._absorb(reply) or fatal
        if fatal is not None:
            raise fatal
        if self._recovery.due:
            self._build(self._recovery.take_due())
        return bool(replies)

    def _submit(self, command: Command) -> None:
        if not command.env_ids:
            return
        # Busy first: after an interrupt, an answer that never comes is written off, whereas one
        # that nobody expects would pass for the next command's.
        self._busy.update(command.env_ids)
        try:
            self._backend.submit(command)
        except ConfigError:
            self._busy.difference_update(command.env_ids)
            raise

    def _build(self, envs: tuple[int, ...]) -> None:
        seeds = [self._recovery.unused_seeds[env] for env in envs]
        self._submit(Start(envs, seeds, [self._attributes.get(env, {}) for env in envs]))

    def _absorb(self, reply: Reply) -> RestartLimitError | None:
        self._busy.difference_update(reply.env_ids)
        if reply.ordinary and not self._repairs:
            return None
        news = self._news
        news.episodes.update(reply.episodes)
        news.infos.update(reply.infos)
        news.reset_infos.update(reply.reset_infos)
        news.values.update(reply.values)
        for env in reply.episodes:
            self._recovery.finished_episode(env)
        for env, spec in reply.specs.items():
            self._check_spec(env, spec, reply.failures)
        if self._repairs:
            self._continue_repairs([env for env in reply.env_ids if env not in reply.failures])
        fatal = [self._fail(env, failure) for env, failure in sorted(reply.failures.items())]
        return next(filter(None, fatal), None)

    def _check_spec(self, env: int, spec: GameSpec, failures: dict[int, Failure]) -> None:
        if self._game is None:
            self._news.specs[env] = spec
            return
        try:
            check_alike(env, spec, self._game)
        except ConfigError as error:
            failures[env] = Failure(FailureKind.ERROR, Phase.START, f"after a restart, {error}")

    def _continue_repairs(self, answered: Sequence[int]) -> None:
        built = []
        for env in answered:
            stage = self._repairs.pop(env, None)
            if stage is None or (env in self.unstarted and env not in self.asked):
                continue
            # With auto-reset disabled, the new game's first reset is the caller's to ask for.
            wants_reset = env in self.unstarted or self._config.autoreset is not Autoreset.DISABLED
            if stage is Phase.START and wants_reset:
                built.append(env)
                continue
            if stage is Phase.RESET:
                del self._recovery.unused_seeds[env]
            if env not in self.asked:
                self._held.add(env)
        if built:
            self._repairs.update(dict.fromkeys(built, Phase.RESET))
            self._begin_episodes(select(tuple(built)))

    def _fail(self, env: int, failure: Failure) -> RestartLimitError | None:
        repairing = self._repairs.pop(env, None) is not None
        is_fault = failure.kind is FailureKind.FAULT
        if failure.kind is FailureKind.ERROR or (failure.phase is Phase.CALL and failure.blamed):
            message = f"env {env}: {failure.cause}\n{failure.detail}".rstrip()
            self._errors[env] = GameError(message, env)
        if failure.kind is FailureKind.ERROR:
            if failure.phase is not Phase.CALL:
                self.unstarted.add(env)
            return None
        if is_fault and not repairing and env not in self.unstarted and env not in self.ended:
            self._cut.setdefault(env, failure.cause)
        self._busy.add(env)
        self._repairs[env] = Phase.START
        return self._recovery.schedule(env, failure)

    def processes(self) -> list[ProcessInfo]:
        return [
            dataclasses.replace(
                info,
                restarts=info.restarts + self._recovery.restarts[info.env_ids[0]],
                # Its supervisor finds out only when the env next steps.
                state="failed" if info.state == "running" and not info.memory_bytes else info.state,
            )
            if info.kind == "game"
            else info
            for info in sorted(self._backend.processes(), key=lambda info: info.env_ids[:1])
        ]


def _take(news: dict[int, Any], envs: Iterable[int]) -> dict[int, Any]:
    return {env: news.pop(env) for env in envs if env in news} if news else {}
