"""Standby games: a back end whose envs each have several instances, which take turns.

The scheduler above sees ordinary envs, whose resets and restarts happen to be quick. It hears only
of the playing instance's faults; those of the others are dealt with here. What each instance is
told, and in which order, depends only on the scheduler's commands and never on timing.
"""

from __future__ import annotations

import dataclasses
import pickle
import time
from collections.abc import Mapping, Sequence
from typing import Any

from vecenv.errors import DISCARDED, ConfigError, Failure, FailureCode, FailureKind, Phase
from vecenv.hosts import Backend
from vecenv.runner.instances import Instance, Instances
from vecenv.runner.recovery import Recovery
from vecenv.spec.groups import Autoreset
from vecenv.spec.seeding import episode_seed, instance_seeds
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.table.buffers import Buffers, copy_frame
from vecenv.table.layout import Layout
from vecenv.table.tally import Recorder
from vecenv.values.copying import holds_shared
from vecenv.worker.game_settings import as_setting, keep
from vecenv.worker.messages import Call, Command, Request, Reset, Step, StepperConfig, Verb
from vecenv.worker.own_requests import CHECK, DISCARD, OPTIONS, TAG
from vecenv.worker.reply import Reply

_CHECK = [Request(Verb.CALL, CHECK)]
_DISCARD = [Request(Verb.CALL, DISCARD, (False,))]
_CHECK_EVERY_S = 0.5


class _Env:
    """One env's instances, and what the caller has chosen for all of them.

    Attributes:
        following: The place in `instances` of the one whose turn is next.
        version: Counts the changes of seed, `options` and `attributes`.
        asked: The playing instance's command, if the scheduler waits for just that.
        answer: The reply that waits for the playing instance to be ready.
        ended: The episode has ended, and no other has begun.
        refreshed: In this episode, outdated standbys have been prepared again once already.
        replacement_seed: The seed of the scheduler's latest restart. The reset that follows brings
            it too, and must not seed the instances again.
        next_seed: If every reset has one, the seed of its next episode, whichever instance plays.
        discarded: The scheduler has asked for new games, whose seed its next `Start` will bring.
    """

    def __init__(self, env: int, instances: Sequence[Instance]) -> None:
        self.id, self.instances = env, instances
        self.playing, self.following = instances[0], 0
        self.options: Mapping[str, Any] | None = None
        self.attributes: dict[str, Any] = {}
        self.version = 0
        self.spec: Any = None
        self.asked: Command | None = None
        self.answer: Reply | None = None
        self.ended = self.refreshed = self.discarded = False
        self.next_seed: int | None = None
        self.replacement_seed: int | None = None

    def standbys(self) -> list[Instance]:
        return [each for each in self.instances if each is not self.playing]


class StandbyBackend:
    """Wraps `hosts`, which has `games_per_env` consecutive instances for every env of `config`."""

    def __init__(
        self,
        hosts: Backend,
        config: StepperConfig,
        games_per_env: int,
        seeds: Sequence[int],
        max_restarts: int,
        recorder: Recorder,
        resumes: bool,
    ) -> None:
        every_seed = [own for seed in seeds for own in instance_seeds(seed, games_per_env)]
        self._hosts, self._games_per_env = hosts, games_per_env
        self._recovery = Recovery(
            every_seed, max_restarts, recorder, games_per_env, resumes=resumes
        )
        self._instances = Instances(hosts, self._recovery)
        self._envs = [
            _Env(env, self._instances.all[env * games_per_env : (env + 1) * games_per_env])
            for env in range(config.num_envs)
        ]
        self._resets_at_once = config.autoreset is Autoreset.SAME_STEP
        self._has_journal = config.journal
        self._ready: list[Reply] = []
        self._is_starting = True
        self._next_check = float("inf")

    @property
    def idle(self) -> bool:
        waiting = any(env.asked or env.answer for env in self._envs)
        return not (waiting or self._ready or self._is_starting)

    def attach(self, layout: Layout) -> Buffers:
        """Make buffers for the envs, `_ours`, and for the instances, `_theirs`.

        Each instance uses only its first slot, since the last good frame is kept in the env's
        slots.
        """
        self._theirs = self._hosts.attach(Layout(layout.game, len(self._instances.all)))
        self._ours = Buffers(layout)
        self._next_check = time.monotonic() + _CHECK_EVERY_S
        return self._ours

    def seeds_of(self, env: int) -> tuple[int, int | None]:
        playing = self._envs[env].playing
        return playing.built_with, playing.reset_with

    # The scheduler's commands.

    def submit(self, command: Command) -> None:
        envs = [self._envs[env] for env in command.env_ids]
        if isinstance(command, Step):
            self._step(envs)
        elif isinstance(command, Reset):
            for env, seed, options in zip(envs, command.seeds, command.options, strict=True):
                self._reset(env, seed, options)
        elif isinstance(command, Call):
            for env, request in zip(envs, command.requests, strict=True):
                self._ask(env, request)
        elif self._is_starting:
            # One game is built first, so that an unfit one is refused before there are many.
            self._instances.build(self._instances.all[0], {})
        else:
            for env, seed, attributes in zip(envs, command.seeds, command.attributes, strict=True):
                self._restart(env, seed, attributes)
            self._ready.append(Reply(command.env_ids))

    def _ask(self, env: _Env, request: Request) -> None:
        if request.name == DISCARD:
            env.discarded = True
            self._ready.append(Reply((env.id,), {env.id: DISCARDED}))
        else:
            env.asked = Call(env.playing.ids, [request])
            self._instances.queue(env.playing, env.asked)

    def _restart(self, env: _Env, seed: int, attributes: Mapping[str, Any]) -> None:
        """Take a `Start` that follows a fault or a request for new games.

        After a fault, the lost instance is being rebuilt already. But all are replaced if the
        attributes have changed, since only a new game can forget one.
        """
        names = attributes.keys() - {TAG}
        is_alike = names == env.attributes.keys() - {TAG} and all(
            _are_same(attributes[name], env.attributes[name]) for name in names
        )
        if is_alike and not env.discarded:
            env.replacement_seed = seed
            return
        env.discarded, env.attributes = False, dict(attributes)
        self._reseed(env, seed)
        for instance in env.instances:
            self._instances.queue(instance, Call(instance.ids, _DISCARD))

    def _reseed(self, env: _Env, seed: int) -> None:
        indices = [instance.index for instance in env.instances]
        self._recovery.reseed(indices, instance_seeds(seed, self._games_per_env))
        env.version, env.following = env.version + 1, 0

    def _step(self, envs: Sequence[_Env]) -> None:
        playing = [env for env in envs if not env.ended]
        if playing:
            command = Step(tuple([env.playing.index for env in playing]))
            for env in playing:
                copy_frame(self._theirs.actions, env.playing.index, self._ours.actions, env.id)
                env.asked = command
            self._instances.step([env.playing for env in playing], command)
        for env in envs:
            if env.ended:  # in next-step mode, this step is spent on the reset
                self._swap(env, Reply((env.id,)))
            elif not env.refreshed:  # only once, or frequent changes would pile resets up
                env.refreshed = self._prepare_outdated(env, env.standbys())

    def _reset(self, env: _Env, seed: int | None, options: Mapping[str, Any] | None) -> None:
        if self._has_journal or env.spec.seed_every_reset:
            env.next_seed = seed
        elif seed is not None and seed != env.replacement_seed:
            self._reseed(env, seed)
        self._choose_options(env, options)
        env.replacement_seed = None
        self._swap(env, Reply((env.id,)))

    def _choose_options(self, env: _Env, options: Mapping[str, Any] | None) -> None:
        if not _are_same(options, env.options):
            env.version, env.options = env.version + 1, options

    def _swap(self, env: _Env, answer: Reply) -> None:
        """Give the next instance its turn. `answer` is sent once that has its first frame."""
        env.playing = env.instances[env.following]
        if (seed := env.next_seed) is not None:
            for later in range(self._games_per_env):
                instance = env.instances[(env.following + later) % self._games_per_env]
                instance.seed = episode_seed(seed, later)
            env.next_seed = episode_seed(seed, 1)
        env.following = (env.following + 1) % self._games_per_env
        env.answer, env.ended, env.refreshed = answer, False, False
        self._prepare_outdated(env, [env.playing])
        # If it has died while it waited, that must come out before its first frame is shown.
        self._instances.queue(env.playing, Call(env.playing.ids, _CHECK))
        self._prepare_outdated(env, env.standbys())

    def _prepare_outdated(self, env: _Env, instances: Sequence[Instance]) -> bool:
        """Reset those that are not prepared for the present settings. Say if there were any."""
        outdated = [each for each in instances if each.prepared_for != (env.version, each.seed)]
        for instance in outdated:
            self._instances.prepare(instance, env.options, env.attributes, env.version)
        return bool(outdated)

    # The instances' replies.

    def collect(self, timeout_s: float | None, wanted: int) -> list[Reply]:
        if time.monotonic() >= self._next_check:
            self._check_standbys()
        absorb = self._absorb_first_build if self._is_starting else self._absorb
        for reply in self._instances.replies(0 if self._ready else timeout_s, wanted):
            if reply.logs:
                self._ready.append(Reply((), logs=reply.logs))
            for index in reply.env_ids:
                absorb(self._envs[index // self._games_per_env], self._instances.all[index], reply)
        replies, self._ready = self._ready, []
        return replies

    def _check_standbys(self) -> None:
        """Send a check to the idle standbys, since a death shows only as a command's answer."""
        self._next_check = time.monotonic() + _CHECK_EVERY_S
        for env in self._envs:
            for instance in env.standbys():
                if not instance.todo and instance.error is None:
                    self._instances.queue(instance, Call(instance.ids, _CHECK))

    def _absorb(self, env: _Env, instance: Instance, reply: Reply) -> None:
        command, failure = self._instances.answered(instance), reply.failures.get(instance.index)
        is_lost = failure is not None and failure.kind is not FailureKind.ERROR
        if command is env.asked and not (failure and failure.kind is FailureKind.UNBUILT):
            env.asked = None
            self._pass_on(env, command, reply)
            if failure is not None and is_lost:
                self._rebuild(env, instance, failure, counted=False)  # the scheduler counts it
        elif isinstance(command, Reset) and failure and failure.kind is FailureKind.RECYCLED:
            self._recovery.schedule(instance.index, failure)
            instance.retry_in_new_game(command)
        elif failure is not None and is_lost and _is_fatal_again(instance, command, failure):
            self._rebuild(env, instance, failure, counted=False, prepared=False)
            instance.error = failure  # the scheduler goes on to another seed
        elif failure is not None and is_lost:
            failure = dataclasses.replace(failure, cause=f"a standby game: {failure.cause}")
            self._rebuild(env, instance, failure, counted=True)
        else:
            instance.keep(command, reply)
        self._instances.go_on(instance)
        if instance is env.playing and not instance.todo:
            self._finish_waiting(env)

    def _rebuild(
        self, env: _Env, instance: Instance, failure: Failure, counted: bool, prepared: bool = True
    ) -> None:
        if (fatal := self._recovery.schedule(instance.index, failure, counted)) is not None:
            raise fatal
        instance.drop_commands()
        self._instances.build(instance, env.attributes)
        if prepared and instance.prepared_for is not None:
            self._instances.prepare(instance, env.options, env.attributes, env.version)
        if env.asked is not None and instance is env.playing:
            self._instances.queue(instance, env.asked)

    def _pass_on(self, env: _Env, command: Command, reply: Reply) -> None:
        """Give the scheduler the playing instance's answer to a step or a call."""
        index, answer = env.playing.index, Reply((env.id,))
        if not reply.is_ordinary():
            _copy_news(answer, env.id, reply, index)
        if answer.failures:
            self._ready.append(answer)
        elif isinstance(command, Step):
            self._finish_step(env, answer)
        else:
            self._ready.append(answer)
            assert isinstance(command, Call)
            self._tell_standbys(env, command.requests[0], answer.values.get(env.id))

    def _tell_standbys(self, env: _Env, request: Request, result: Any) -> None:
        """Apply to the standbys a change that the playing instance has accepted."""
        if request.name == OPTIONS:
            self._choose_options(env, request.args[0])
        elif (setting := as_setting(request, result)) is not None:
            keep(env.attributes, setting)
            env.version += request.name != TAG
            for instance in env.standbys():
                self._instances.queue(instance, Call(instance.ids, [setting]))

    def _finish_step(self, env: _Env, answer: Reply) -> None:
        ours, theirs, index = self._ours, self._theirs, env.playing.index
        copy_frame(ours.results, env.id, theirs.results, index)
        if answer.episodes:
            answer.episodes[env.id] = (env.id, *answer.episodes[env.id][1:])
            copy_frame(ours.final, env.id, theirs.final, index)
            self._recovery.finished_episodes(env.playing.ids)
            if self._resets_at_once:
                self._swap(env, answer)
                return
            env.ended = True
        copy_frame(ours.frames, ours.target_row(env.id), theirs.frames, index)
        self._ready.append(answer)

    def _finish_waiting(self, env: _Env) -> None:
        """Answer any command that waited for the playing instance, whose queue is now empty."""
        answer, instance = env.answer, env.playing
        if answer is None and env.asked is None:
            return
        env.answer = env.asked = None
        if answer is None:  # a call has waited for a game whose constructor has raised
            answer = Reply((env.id,))
        instance.prepared_for = None
        if instance.error is not None:
            answer.failures[env.id] = dataclasses.replace(instance.error, phase=Phase.RESET)
            instance.error = None
        else:
            self._recovery.used_seed(instance.index)
            row = self._ours.target_row(env.id)
            copy_frame(self._ours.frames, row, self._theirs.frames, instance.index)
            _copy_news(answer, env.id, instance.first, instance.index)
            if instance.spec is not env.spec:  # its bounds may be its own
                if instance.spec != env.spec:
                    answer.specs[env.id] = env.spec = instance.spec  # type: ignore[assignment]
                instance.spec = env.spec
        self._ready.append(answer)

    # Starting: the scheduler's first `Start` is answered once every instance has its game.

    def _absorb_first_build(self, env: _Env, instance: Instance, reply: Reply) -> None:
        command, failure = self._instances.answered(instance), reply.failures.get(instance.index)
        if failure is not None and failure.kind is not FailureKind.ERROR:
            self._rebuild(env, instance, failure, counted=True)
        else:
            instance.keep(command, reply)
        self._instances.go_on(instance)
        self._go_on_starting(env, instance)

    def _go_on_starting(self, env: _Env, instance: Instance) -> None:
        everyone = self._instances.all
        if (error := instance.error) is not None:
            if sum(each.error is not None for each in everyone) > 1:  # `make` fails with the first
                return
            if error.code is FailureCode.BATCHED:
                raise ConfigError(error.fact)
            self._ready.append(Reply((env.id,), {env.id: error}))
        elif instance is everyone[0] and not instance.todo:
            for other in everyone[1:]:
                self._instances.build(other, {})
        elif all(each.spec is not None and each.error is None for each in everyone):
            self._finish_starting()

    def _finish_starting(self) -> None:
        self._is_starting = False
        for env in self._envs:
            env.spec = env.playing.spec
            self._ready.append(Reply((env.id,), specs={env.id: env.spec}))

    # The rest of a back end's methods.

    def processes(self) -> list[ProcessInfo]:
        return [self._of_env(info) for info in self._hosts.processes() if info.env_ids]

    def _of_env(self, info: ProcessInfo) -> ProcessInfo:
        (index,) = info.env_ids
        env = self._envs[index // self._games_per_env]
        return dataclasses.replace(
            info,
            env_ids=(env.id,),
            restarts=info.restarts + self._recovery.restarts(index) * (info.kind == "game"),
            standby=index != env.playing.index,
        )

    def survives_fork(self) -> bool:
        return False

    def close(self) -> None:
        self._hosts.close()


def _is_fatal_again(instance: Instance, command: Command, failure: Failure) -> bool:
    """Note the seed of a reset that has killed its game, and say if it did so the last time too.

    This applies only with a journal, where a new game would be given that seed again.
    """
    if instance.seed is None or not isinstance(command, Reset) or failure.phase is not Phase.RESET:
        return False
    earlier, instance.fatal_seed = instance.fatal_seed, command.seeds[0]
    return earlier == instance.fatal_seed == instance.seed


def _copy_news(answer: Reply, env: int, reply: Reply, index: int) -> None:
    for ours, theirs in zip(answer.news(), reply.news(), strict=True):
        if index in theirs and theirs is not reply.logs:
            # A step's objects and the next episode's go in one reply.
            both = ours is answer.objects and env in ours
            ours[env] = ours[env] | theirs[index] if both else theirs[index]


def _are_same(options: Any, others: Any) -> bool:
    """Compare by pickling, since the values may hold arrays, which `==` cannot compare."""
    try:
        if options is others or holds_shared((options, others)):  # which may differ later
            return options is others
        return pickle.dumps(options) == pickle.dumps(others)
    except Exception:
        return False
