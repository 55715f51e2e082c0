"""The runner: the object that `make` returns."""

from __future__ import annotations

import dataclasses
import functools
import logging
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vecenv.arguments import LONGEST_TAG, MOST_TAGS, is_tag, mapping, number, require_int
from vecenv.errors import ConfigError, FailureKind, GameError, NotSteppingError
from vecenv.hosts import Backend
from vecenv.runner.actions import ActionSplitter
from vecenv.runner.batch import Batch, FieldReader
from vecenv.runner.call_guard import CallGuard
from vecenv.runner.env_state import AWAITED, ENDED, NOT_AWAITED
from vecenv.runner.journal.journal import Journal
from vecenv.runner.journal.resumer import Resumer
from vecenv.runner.loading import Loader
from vecenv.runner.presenter import Presenter
from vecenv.runner.recovery import Recovery
from vecenv.runner.sampling import ActionSampler
from vecenv.runner.saving import Saver
from vecenv.runner.scheduler import Scheduler
from vecenv.runner.standby import StandbyBackend
from vecenv.spec.family import find_family
from vecenv.spec.game import GameSpec
from vecenv.spec.groups import Spec
from vecenv.spec.padding import own_choices
from vecenv.spec.seeding import Seed, action_generator, env_seeds
from vecenv.store import checkpoint, trace, trace_folder
from vecenv.store.trace import Origin
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.supervisor.interrupts import Hold, deliver
from vecenv.table.legal_actions import ActionStore
from vecenv.table.stats import Episode, Stats
from vecenv.table.tally import Recorder
from vecenv.values.copying import kept_copy
from vecenv.worker.abilities import refusal, restarts_ended_rows
from vecenv.worker.game_settings import ForOneEnv, callers_request
from vecenv.worker.logs import LogRelay, mark_records
from vecenv.worker.messages import Request, StepperConfig, Verb
from vecenv.worker.own_requests import IS_BATCHED, OPTIONS, SHARERS, TAG

logger = logging.getLogger("vecenv")

EnvIds = int | Sequence[int] | np.ndarray | None


@dataclass(frozen=True)
class RunnerConfig:
    """The settings that only the caller's side needs.

    Attributes:
        chose_infos: The caller gave `infos`, so an adapter should not change it.
        resumes: `on_fault` is "resume".
        origin, trace_folder: With a journal, what its traces say and where they go.
        join: Makes one spec of all the envs', or refuses them.
        on_server: The games run on a server, which keeps statistics too and so needs the tags.
    """

    name: str | None
    seed: Seed
    seeds: Sequence[int]
    chose_infos: bool
    standby: int
    copy: bool
    pad: bool
    max_restarts: int
    check_masks: bool
    clip_actions: bool
    stats_window: int
    resumes: bool
    origin: Origin | None
    trace_folder: Path | None
    join: Callable[[list[GameSpec]], GameSpec]
    on_server: bool


class Runner:
    """Plays many instances of a game, one in each env. Get a runner from `make` or `connect`.

    Use it from one thread at a time, and close it when you have finished, as `with` does. In
    shapes, E is the number of envs in a call and A the number of agents in the roster.

    Wherever a method takes `env_ids`, that is an id, a sequence of distinct ids or a boolean mask
    over all envs, and `None` means all. Anything else raises `ConfigError`. Rows and results come
    in the order given.

    Methods that reach the games share three more errors. `NotSteppingError` means that the runner
    is closed, or belongs to the process from which this one was forked. `AlreadySteppingError`
    means that a chosen env has a step which you have not received. `RestartLimitError` means that
    an env keeps faulting, and closes the runner.

    Attributes:
        num_envs: The number of envs. Their ids run from 0.
        agents: The roster, as a list in the game's order.
        spec: The `Spec`, which has the groups and their spaces.
        stats: The `Stats` of the episodes and faults so far.
        autoreset: The auto-reset mode. It compares equal to the string that `make` takes.
        infos: Which infos are kept, likewise.
    """

    def __init__(self, backend: Backend, config: StepperConfig, settings: RunnerConfig) -> None:
        self.num_envs = config.num_envs
        self.autoreset = config.autoreset
        self.infos, self._chose_infos = config.infos, settings.chose_infos
        recorder = Recorder(config.num_envs, settings.stats_window)
        self.stats = Stats(recorder)
        self._has_standbys = settings.standby > 0
        standby_seeds = None
        if self._has_standbys:
            backend = StandbyBackend(
                backend,
                config,
                games_per_env=settings.standby + 1,
                seeds=settings.seeds,
                max_restarts=settings.max_restarts,
                recorder=recorder,
                resumes=settings.resumes,
            )
            standby_seeds = backend.seeds_of
        self._backend = backend
        self._recovery = Recovery(
            settings.seeds, settings.max_restarts, recorder, pauses=not self._has_standbys
        )
        if settings.resumes:
            backend = Resumer(backend, self._recovery, settings.max_restarts, self._has_standbys)
        self._logs = LogRelay()
        self._logs.note_seed(settings.seed)
        mark_records()
        self._scheduler = Scheduler(
            backend, config, self._recovery, recorder, self._logs, standby_seeds
        )
        self._guard = CallGuard(self._scheduler, backend)
        self._close = weakref.finalize(self, self._guard.close)
        try:
            with self._guard.call():
                try:
                    self._start(config, settings, recorder)
                    if settings.origin is not None:
                        self._start_journal(settings.origin, settings.trace_folder, backend)
                    deliver()
                except BaseException:
                    self.close()  # inside the guard, where a second interrupt has to wait
                    raise
        except BaseException:
            self.close()
            raise

    def _start(self, config: StepperConfig, settings: RunnerConfig, recorder: Recorder) -> None:
        layout = self._scheduler.start(settings.join)
        reader = FieldReader(layout, settings.pad)
        family = config.family or find_family(layout.game.family)
        recorder.family = family
        self._game = game = layout.game
        limit = min(filter(None, (game.max_episode_steps, config.max_episode_steps)), default=None)
        if limit is not None and limit < (config.max_episode_steps or 0):
            logger.warning(
                "max_episode_steps=%d has no effect, since the game ends its episodes after %d "
                "steps. For longer ones, raise its own limit, usually in game_kwargs",
                config.max_episode_steps,
                limit,
            )
        self.agents = list(game.agents)
        self.spec = Spec(
            game.name or settings.name,
            tuple(game.agents),
            reader.groups,
            game.state_space,
            limit,
            family,
        )
        buffers, shown = self._scheduler.buffers, self._scheduler.slots.shown
        bounds = self._scheduler.bounds
        clip_to = bounds if settings.clip_actions else None
        self._actions = ActionStore(buffers, shown, settings.check_masks, clip_to)
        if self._scheduler.own_specs:
            self._actions.limit_choices(own_choices(self._scheduler.own_specs, layout.game))
        self._splitter, self._sampler = ActionSplitter(reader), ActionSampler(reader, bounds)
        self._presenter = Presenter(self._scheduler, reader, settings.copy)
        self._everyone = tuple(range(self.num_envs))
        self._rng = action_generator(settings.seeds)
        self._recorder, self._origin = recorder, settings.origin
        self._saver = Saver(self._scheduler, self._recovery, recorder)
        self._on_server = settings.on_server
        self._notes: dict[str, Any] = {}
        self._loaded_at: int | None = None
        self._has_batched_game: bool | None = None

    def _start_journal(self, origin: Origin, folder: Path | None, backend: Backend) -> None:
        scheduler = self._scheduler
        layout = scheduler.buffers.layout
        reporter = None
        if folder is not None:
            reporter = functools.partial(trace_folder.report, folder, origin, layout)
        scheduler.journal = Journal(scheduler.buffers, reporter)
        self._recorder.counts_resumed = True
        self._logs.note_seed(self.seeds[0])  # a journal relies on seeds even in an unseeded run
        if isinstance(backend, Resumer):
            backend.serve(scheduler)
        scheduler.journal.is_batched = self._is_batched(0)

    def __enter__(self) -> Runner:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = ", closed" if self.closed else ""
        return f"Runner({self.spec.name!r}, num_envs={self.num_envs}{state})"

    @property
    def seeds(self) -> list[int]:
        """The seed that each env was last given. Pass it as `seed` to repeat an unseeded run."""
        return self._recovery.seeds

    @property
    def closed(self) -> bool:
        """Whether `close` has been called, or a spent restart budget has closed the runner."""
        return self._scheduler.closed

    def reset(
        self, seed: Seed = None, options: Mapping[str, Any] | None = None, env_ids: EnvIds = None
    ) -> Batch:
        """Begin new episodes in the chosen envs, and return a batch of just those envs.

        An episode that was under way is dropped, and is not counted as finished.

        Args:
            seed: An int from which each env's seed is derived, or a list with a seed for each
                chosen env. Without it, a game that has been seeded goes on with its random stream.
            options: A dict for the games' `reset`. These envs get it at every later reset too,
                until another replaces it. Pass `{}` to clear it.

        Raises:
            ConfigError: The seed or the options cannot be used, or a batched game cannot reset
                these envs without the others.
            GameError: A game raised, or its data does not fit its spaces. Reset the envs again.
        """
        with self._guard.call():
            batch = self._start_reset(self._idle(env_ids), seed, options)()
        self._guard.unfinished = None
        return batch

    def _start_reset(self, envs: tuple[int, ...], seed: Seed, options: Any) -> Callable[[], Batch]:
        """Start a reset, and return the function that waits for its batch."""
        mapping("options", options)
        ordered = tuple(sorted(envs))
        if not self._game.resets_subsets and 0 < len(envs) < self.num_envs:
            ended = self._scheduler.having(ENDED, envs) == envs and restarts_ended_rows(self._game)
            if not ended or seed is not None or options is not None:
                raise refusal("reset")
        seeds = None
        if seed is not None:
            chosen = dict(zip(envs, env_seeds(seed, envs), strict=True))
            seeds = [chosen[env] for env in ordered]
            self._logs.note_seed(seed)
        earlier = self._scheduler.start_reset(ordered, seeds, kept_copy(options))
        return functools.partial(self._finish_reset, envs, earlier, seeds is not None)

    def _finish_reset(self, envs: tuple[int, ...], earlier: list[Any], seeded: bool) -> Batch:
        ordered = tuple(sorted(envs))
        try:
            delivery = self._scheduler.finish_reset(ordered, earlier)
        except BaseException:
            if self._scheduler.having(AWAITED, ordered):
                self._scheduler.abandon(ordered)
            raise
        self._guard.unfinished = ordered
        if seeded:
            self._rng = action_generator(self._recovery.seeds)
        return self._presenter.present(envs, delivery)

    def step(self, actions: Any) -> Batch:
        """Step every env, wait for all of them, and return the batch.

        Where an episode ends, the batch has `done` set and the last frame in its `final_*` fields.
        With `autoreset="same_step"`, that row already shows the next episode's first frame. In the
        other modes it shows the last frame, with nobody acting. Then "next_step" resets the env on
        its next step and ignores that action, while "disabled" waits for you to call `reset`. A
        fault ends an episode in the same way, and sets `faulted` too.

        Args:
            actions: An array, list or tensor of shape (E, A, ...), nested like the action space.
                With several groups, give a dict of these by group name. They are copied, and those
                of agents who are not `acting` are ignored.

        Raises:
            ActionError: An action has the wrong shape or is not allowed. No env has stepped.
            GameError: A game raised, or its data does not fit its spaces. Every env then needs a
                reset.
            NotSteppingError: An env needs a reset first.
        """
        with self._guard.call():
            self._send(actions, self._everyone)
            batch = self._wait_for_everyone()
        self._guard.unfinished = None
        return batch

    def step_async(self, actions: Any) -> None:
        """Start a step in every env and return at once. `step_wait` gives the batch.

        The actions, and the errors for refusing them, are those of `step`.
        """
        self.send(actions)

    def step_wait(self) -> Batch:
        """Wait for the step that `step_async` started, and return its batch as `step` does.

        Raises:
            NotSteppingError: Some env is not stepping.
            GameError: A game raised, or its data does not fit its spaces. Every env then needs a
                reset.
        """
        with self._guard.call():
            self._scheduler.check_open()
            if self._scheduler.having(NOT_AWAITED, self._everyone):
                raise NotSteppingError(
                    "step_wait() needs every env to be stepping; call step_async() first, "
                    "or use recv() after send()"
                )
            self._guard.unfinished = batch = self._wait_for_everyone()
        self._guard.unfinished = None
        return batch

    def _wait_for_everyone(self) -> Batch:
        envs, scheduler = self._everyone, self._scheduler
        try:
            scheduler.wait_for(envs)
        except (GameError, NotSteppingError):
            scheduler.abandon(envs)
            raise
        return self._presenter.present(envs, scheduler.hand_over(envs))

    def send(self, actions: Any, env_ids: EnvIds = None) -> None:
        """Start a step in the chosen envs and return at once. `recv` gives the results.

        `actions` is as for `step`, with a row for each chosen env.

        Raises:
            ActionError: An action has the wrong shape or is not allowed. No env has stepped.
            NotSteppingError: A chosen env needs a reset first.
            ConfigError: A batched game cannot step these envs without the others.
        """
        with self._guard.call():
            self._send(actions, self._select(env_ids))
        self._guard.unfinished = None

    def _send(self, actions: Any, envs: tuple[int, ...]) -> None:
        if not self._game.steps_subsets and 0 < len(envs) < self.num_envs:
            raise refusal("step")
        self._scheduler.check_can_step(envs)
        self._actions.write(self._splitter.split(actions, len(envs)), envs)
        self._guard.unfinished = envs
        self._scheduler.step(envs if envs is self._everyone else tuple(sorted(envs)))

    def recv(
        self, min_envs: int = 1, *, env_ids: EnvIds = None, timeout_s: float | None = None
    ) -> Batch:
        """Wait until `min_envs` envs have answered, and return a batch of all that have.

        `batch.env_ids` says which env each row is. Episodes end as they do in `step`.

        Args:
            env_ids: Wait for exactly these envs, whatever `min_envs` says.
            timeout_s: After this long, return the envs that have answered. There may be none.

        Raises:
            NotSteppingError: Fewer than `min_envs` envs are stepping, or one of `env_ids` is not.
            GameError: A game raised, or its data does not fit its spaces. Only its own env then
                needs a reset, and the others can still be received.
        """
        with self._guard.call():
            self._guard.unfinished = batch = self._receive(min_envs, env_ids, timeout_s)
        self._guard.unfinished = None
        return batch

    def _receive(self, min_envs: int, env_ids: EnvIds, timeout_s: float | None) -> Batch:
        scheduler = self._scheduler
        scheduler.check_open()
        if timeout_s is not None:
            timeout_s = number("timeout_s", timeout_s)
        if env_ids is not None:
            envs = self._select(env_ids)
            if missing := scheduler.having(NOT_AWAITED, envs):
                raise NotSteppingError(f"env {min(missing)} is not stepping; send() to it first")
            among, min_envs = tuple(sorted(envs)), len(envs)
        else:
            among = scheduler.having(AWAITED, self._everyone)
            if require_int("min_envs", min_envs) > len(among):
                raise NotSteppingError(
                    f"recv({min_envs}) would wait for ever: {len(among)} envs are stepping; "
                    "send() to more, or ask for fewer"
                )
        ready = scheduler.wait_for_some(among, min_envs, timeout_s)
        delivery = scheduler.hand_over(ready)
        if env_ids is not None:
            ready = tuple(filter(set(ready).__contains__, envs))
        return self._presenter.present(ready, delivery)

    def observe(self, env_ids: EnvIds = None) -> Batch:
        """Return the frames that the envs showed last, without stepping them.

        The batch's arrays are copies. Its rewards are zero and it marks no episode as ended. You
        may call this while envs are stepping.
        """
        with self._guard.call():
            self._scheduler.check_open()
            return self._presenter.observe(self._select(env_ids))

    def sample_actions(self, batch: Batch | None = None) -> Any:
        """Return random actions that a batch's masks allow, in the form that `step` takes.

        They have shape (E, A, ...), with a row for each row of the batch, and follow from the
        runner's seed.

        Args:
            batch: By default, the batch of the latest reset or step.

        Raises:
            NotSteppingError: No batch was given, and the runner has not been reset yet.
        """
        if batch is not None:
            return self._sampler.sample(batch._frame, batch._envs, self._rng)
        if (latest := self._presenter.latest) is None:
            raise NotSteppingError("there is no batch to sample actions for; call reset() first")
        masks = self._scheduler.slots.copy_masks(latest._envs)  # the caller may have edited its own
        return self._sampler.sample(masks, latest._envs, self._rng)

    def call(self, name: str, /, *args: Any, env_ids: EnvIds = None, **kwargs: Any) -> list[Any]:
        """Call the method `name` of each chosen env's game, and return a list of the results.

        The method is looked for on the object that the factory returned, then on the envs that this
        wraps, and then on the transforms. Each game gets its own copy of the arguments.

        A call that has arguments and returns `None` is a setting. The latest of each name is made
        again in the env's standbys, in a new game after a fault, and on loading a checkpoint.

        Raises:
            ConfigError: It has returned `None`, and has reached other envs of a batched game too.
            GameError: The method is missing or raised. The runner stays usable.
        """
        return self._ask_game(env_ids, callers_request(Verb.CALL, name, args, kwargs))

    def get_attr(self, name: str, env_ids: EnvIds = None) -> list[Any]:
        """Return a list with the attribute `name` of each chosen env's game, found as in `call`.

        Raises:
            GameError: A game has no such attribute.
        """
        return self._ask_game(env_ids, callers_request(Verb.GET, name))

    def set_attr(self, name: str, value: Any, env_ids: EnvIds = None) -> None:
        """Set the attribute `name` of each chosen env's game, found as in `call`.

        Every game gets its own copy of the one `value`, and gets it again after a restart.

        Raises:
            ConfigError: The value cannot be copied, or other envs of a batched game would get it.
            GameError: A game refused to have the attribute set.
        """
        self._ask_game(env_ids, callers_request(Verb.SET, name, (value,)))

    def set_options(self, options: Mapping[str, Any] | None, env_ids: EnvIds = None) -> None:
        """Replace the options that the chosen envs' later resets get. No episode is cut.

        An env whose row is `done` in same-step mode, or that `on_reset` names, has begun its next
        episode already, so the options reach the one after that.

        Raises:
            ConfigError: The options are not a dict or `None`, a batched game cannot reset single
                envs, or the server is too old for this call.
        """
        mapping("options", options)
        if not self._game.resets_subsets and self.num_envs > 1:
            raise ConfigError(
                "the game begins its envs' episodes itself, without options; give them to reset()"
            )
        try:
            self._ask(env_ids, Request(Verb.CALL, OPTIONS, (kept_copy(options),)))
        except GameError as error:
            if f"--allow-call {OPTIONS}" not in str(error):
                raise
            raise ConfigError(
                "the server is too old for set_options; upgrade it, or give options to reset()"
            ) from None

    def set_tag(self, tag: str | None, env_ids: EnvIds = None) -> None:
        """Tag the chosen envs' present and later episodes, or stop tagging them with `None`.

        The tag appears in `Episode.tag`, and `stats.by_tag()` splits the statistics by it.

        Raises:
            ConfigError: The tag is not a short line of text, or the runner has had 1,000 others.
        """
        if tag is not None and not is_tag(tag):
            raise ConfigError(
                f"a tag must be None or 1 to {LONGEST_TAG} printable characters, not {tag!r:.200}"
            )
        if tag is not None and not self._recorder.has_room_for(tag):
            raise ConfigError(
                f"a runner keeps statistics for {MOST_TAGS:,} tags at most; tag kinds of episode, "
                "and tell single ones apart by their env and index"
            )
        tag = None if tag is None else str.__str__(tag)  # an enum's or numpy's, as plain text
        with self._guard.call():
            self._recorder.set_tag(tag, envs := self._idle(env_ids))
            if self._on_server:
                self._try_asking(envs, Request(Verb.SET, TAG, (tag,)))

    def render(self, env_ids: EnvIds = None) -> list[Any]:
        """Return a list with a picture of each chosen env.

        A picture is a (height, width, 3) uint8 array, or `None` if the game draws none.

        Raises:
            GameError: A game raised while it was drawing.
        """
        return self._ask(env_ids, Request(Verb.RENDER))

    def state_dict(self) -> dict[str, Any]:
        """Return a checkpoint for `load_state_dict`, as plain data that `json` can write.

        Raises:
            AlreadySteppingError: An env is stepping; receive its step first.
        """
        with self._guard.call():
            self._scheduler.finish_abandoned(self._idle(None))
            return self._saver.save(self.spec, self._rng, self._notes)

    def load_state_dict(self, state: Mapping[str, Any]) -> Batch:
        """Go on from a checkpoint, with its seeds, options, settings and statistics.

        With a journal, each env is played back to where it was. Without one, or where its game does
        not repeat, it begins an episode that the run has not seen.

        Returns:
            A batch of what every env shows, without rewards. Its `done` marks the envs that wait
            for their reset.

        Raises:
            ConfigError: The checkpoint is damaged, is from another game or number of envs, or
                lacks a setting that was not plain data and has not been given again. Nothing has
                changed.
        """
        with self._guard.call():
            scheduler, envs = self._scheduler, self._idle(None)
            saved = checkpoint.read(state, self.spec, scheduler.buffers.layout, scheduler.own_specs)
            scheduler.finish_abandoned(envs)  # or a late answer would undo what has been loaded
            loader = Loader(scheduler, self._recovery, saved)
            for name, chosen in saved.partial_settings():
                self._check_reach(chosen, name, "of the state would reach")
            self._guard.unfinished = envs
            try:
                batch = self._presenter.present(envs, loader.load_games())
            finally:  # the replay must not count, even if it is cut short
                loader.load_statistics(self._recorder)
                self.stats._forget_episodes()
            self._rng, self._notes = saved.sampler, saved.notes
            self._loaded_at = self._presenter.version
            for env in envs if self._on_server else ():
                self._try_asking(env, Request(Verb.SET, TAG, (saved.envs[env].tag,)))
        self._guard.unfinished = None
        return batch

    def save_trace(self, path: str | os.PathLike[str], episode: Episode | int) -> None:
        """Write the trace of an episode to a file, which `vecenv.replay` can play.

        Args:
            episode: A recent `Episode`, or an env's id for that env's episode so far.

        Raises:
            ConfigError: The runner has no journal, or the journal no longer has the episode or
                cannot play it again.
        """
        with self._guard.call():
            if self._origin is None:
                raise ConfigError("only a journal keeps episodes; pass journal=True to make()")
            env = (
                episode.env if isinstance(episode, Episode) else require_int("episode", episode, 0)
            )
            journal, (env,) = self._scheduler.journal, self._select(env)
            tape = journal.find(episode) if isinstance(episode, Episode) else journal.tapes[env]
            if tape is None:
                raise ConfigError(f"the journal does not have that episode of env {env}")
            layout = self._scheduler.buffers.layout
            trace.write(trace.describe(tape, None, self._origin, layout), Path(path))

    def processes(self) -> list[ProcessInfo]:
        """Measure each worker and each supervised game process, and list them in order of env.

        The list is empty once the runner is closed.
        """
        with self._guard.call():
            found = [] if self.closed else self._backend.processes()
        found.sort(key=lambda info: info.env_ids[:1])
        return [self._as_game(info) if info.kind == "game" else info for info in found]

    def _as_game(self, info: ProcessInfo) -> ProcessInfo:
        # A dead game still counts as running until its env next steps, but it has no memory.
        gone = info.state == "running" and not info.memory_bytes
        restarts = info.restarts
        if not self._has_standbys:  # with standbys, the back end has added each instance's own
            restarts += self._recovery.restarts(info.env_ids[0])
        return dataclasses.replace(info, restarts=restarts, state="failed" if gone else info.state)

    def close(self) -> None:
        """Close every game and end every process, within a bounded time.

        It is safe to repeat, and `stats` stays readable. It also runs when the caller exits.
        """
        with Hold():
            self._close.detach()
            self._guard.close()

    def _ask_game(self, env_ids: EnvIds, request: Request) -> list[Any]:
        """Make one of the caller's requests."""
        envs, name = self._select(env_ids), request.name
        if request.verb is Verb.SET:
            self._check_reach(envs, name, "would reach")
        results = self._ask(envs, ForOneEnv(*request) if len(envs) == 1 else request)
        if request.verb is Verb.CALL and results and results[0] is None:
            self._check_reach(envs, name, "has reached")  # only its result tells it from a question
        return results

    def _is_batched(self, idle_env: int) -> bool:
        if self._has_batched_game is None:
            (self._has_batched_game,) = self._ask(idle_env, Request(Verb.CALL, IS_BATCHED))
        return bool(self._has_batched_game)

    def _check_reach(self, envs: tuple[int, ...], name: str, verb: str) -> None:
        """Raise if a setting for these envs is one for others too."""
        if not 0 < len(envs) < self.num_envs or not self._is_batched(envs[0]):
            return
        for first, count in set(self._ask(envs, Request(Verb.CALL, SHARERS, (name,)))):
            if count > 1 and not set(envs).issuperset(range(first, first + count)):
                raise ConfigError(
                    f"{name!r} {verb} all of the envs {first} to {first + count - 1}, which are "
                    "one batched game; leave env_ids out, or give each env a game of its own with "
                    "a list of game_kwargs"
                )

    def _ask(self, env_ids: EnvIds, request: Request) -> list[Any]:
        with self._guard.call():
            return self._start_call(self._idle(env_ids), request)()

    def _try_asking(self, env_ids: EnvIds, request: Request) -> list[Any] | None:
        """Make one of vecenv's own requests, and return `None` if a server refuses it."""
        try:
            return self._ask(env_ids, request)
        except GameError as error:
            if error.failure is None or error.failure.kind is not FailureKind.ERROR:
                raise
            return None

    def _start_call(self, envs: tuple[int, ...], request: Request) -> Callable[[], list[Any]]:
        """Send a request to these envs, and return the function that waits for the answers."""
        self._scheduler.start_call(tuple(sorted(envs)), [request] * len(envs))
        return functools.partial(self._finish_call, envs, request)

    def _finish_call(self, envs: tuple[int, ...], request: Request) -> list[Any]:
        ordered = tuple(sorted(envs))
        values = self._scheduler.finish_call(ordered, [request] * len(envs))
        by_env = dict(zip(ordered, values, strict=True))
        return [by_env[env] for env in envs]

    def _idle(self, env_ids: EnvIds) -> tuple[int, ...]:
        """Return the chosen envs, or raise if one of them is stepping."""
        envs = self._select(env_ids)
        self._scheduler.check_idle(envs)
        return envs

    def _select(self, env_ids: EnvIds) -> tuple[int, ...]:
        if env_ids is None:
            return self._everyone
        given: Any = env_ids
        if type(given) is not np.ndarray or not given.ndim:
            given = np.atleast_1d(given if hasattr(given, "__array__") else _listed(given))
        if given.dtype.kind == "b" and given.shape == (self.num_envs,):
            given = np.flatnonzero(given)
        ids = tuple(given.tolist())
        if ids and (
            given.ndim != 1
            or given.dtype.kind not in "iu"
            or min(ids) < 0
            or max(ids) >= self.num_envs
            or len(set(ids)) != len(ids)
        ):
            raise ConfigError(
                f"env_ids must be distinct ints from 0 to {self.num_envs - 1}, "
                f"or a boolean mask over all envs, not {env_ids!r}"
            )
        return ids


def _listed(env_ids: Any) -> Any:
    return sorted(env_ids) if isinstance(env_ids, (set, frozenset)) else env_ids
