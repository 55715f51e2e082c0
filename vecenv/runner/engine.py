"""The one way into a running set of games. `Runner`, the loops and the adapters are its clients.

Envs are int64 arrays of distinct ids, in any order, which `select` makes and nobody edits. A step
is told its auto-reset `mode`, so each client gets the one that it needs, whatever the runner's is.
"""

from __future__ import annotations

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from vecenv.arguments import mapping, number, require_int
from vecenv.errors import ConfigError, GameError, NotSteppingError
from vecenv.hosts import Host
from vecenv.runner.actions import ActionSplitter
from vecenv.runner.batch import Batch, parts_of
from vecenv.runner.envs import MODES, Envs
from vecenv.runner.guard import Guard
from vecenv.runner.journal import Journal
from vecenv.runner.objects import ObjectTable
from vecenv.runner.parts import FieldReader
from vecenv.runner.presenter import Presenter
from vecenv.runner.replay import Replayer
from vecenv.runner.sampling import ActionSampler
from vecenv.runner.scheduler import Scheduler
from vecenv.runner.specs import Join
from vecenv.runner.states import ENDED, NEXT_READY, NO_EPISODE
from vecenv.settings import Settings
from vecenv.spec.abilities import check_settings, refusal, restarts_ended_rows
from vecenv.spec.groups import Autoreset, InfoPolicy, Spec
from vecenv.spec.padding import own_choices
from vecenv.spec.seeding import Seed, action_generator, env_seeds
from vecenv.store import trace_folder
from vecenv.store.trace import Origin
from vecenv.supervisor.env_context import ProcessInfo
from vecenv.supervisor.forwarded_logs import LogRelay, mark_records
from vecenv.supervisor.interrupts import Hold, deliver
from vecenv.table.actions import ActionStore
from vecenv.table.blocks import NO_BLOCK
from vecenv.table.kernels import is_ascending
from vecenv.table.layout import Layout
from vecenv.table.stats import Recorder
from vecenv.table.table import pick, table_bytes
from vecenv.values.copying import kept_copy
from vecenv.worker.commands import Request, Verb

logger = logging.getLogger("vecenv")

EnvIds = int | Sequence[int] | np.ndarray | None


class Order(NamedTuple):
    """What was asked of `make`, besides the settings.

    Attributes:
        chose_infos: The caller gave `infos`, so an adapter should not change it.
        origin: With a journal, what its traces say of the games.
        is_shelved: The game's observations and states stay where it makes them.
    """

    name: str | None
    seed: Seed
    seeds: list[int]
    join: Join
    chose_infos: bool
    origin: Origin | None
    is_shelved: bool = False


class EnvStatus(NamedTuple):
    """Where one env stands.

    Attributes:
        stepping: Its step has been sent and not yet received.
        needs_reset: It has never been reset, or an error or an interrupt has stopped it.
        ended: Its latest row ended an episode, and the next has not been shown.
    """

    stepping: bool
    needs_reset: bool
    ended: bool


class Counts(NamedTuple):
    """Three of those in `stats.summary()`, cheap enough to ask for at every step."""

    steps: int
    episodes: int
    faults: int


class Engine:
    """`start` builds the games, and sets the attributes that depend on them.

    Attributes:
        counts_play: Whether the steps that are sent now, and their episodes, go into the
            statistics. Faults always do.
        rng: What `sample_actions` draws from.
        notes: Plain data that clients keep in the runner's checkpoints. A load replaces the dict.
        loaded_at: The `version` that the latest load has left, or `None`.
    """

    def __init__(self, host: Host, settings: Settings, order: Order) -> None:
        seeds = order.seeds
        self.host, self.settings, self.order = host, settings, order
        self.recorder = Recorder(settings.num_envs, settings.stats_window, bool(settings.journal))
        self.envs = Envs(settings, seeds, self.recorder)
        self._states, self._logs = self.envs.states, LogRelay()
        # A journal relies on seeds even in an unseeded run.
        for seed in (order.seed, seeds[0] if settings.journal else None):
            self._logs.note_seed(seed)
        mark_records()
        self.scheduler = Scheduler(host, self.envs, self._logs)
        self.everyone = self.scheduler.everyone
        self.presenter = Presenter(self.envs)
        self.guard = Guard(self.scheduler, host, self.presenter)
        self.scheduler.on_abandon = self.presenter.forget_unclaimed
        self.counts_play, self.rng = True, action_generator(seeds)
        self.notes: dict[str, Any] = {}
        self.loaded_at: int | None = None
        self._mode = MODES[settings.autoreset]

    def start(self) -> None:
        with self.guard:
            try:
                self.scheduler.build_all()
                self._lay_out()
                deliver()
            except BaseException:
                self.guard.close()  # inside the guard, where a second interrupt has to wait
                raise

    def _lay_out(self) -> None:
        settings, envs, specs = self.settings, self.envs, self.envs.specs
        of_any_game = settings.num_rows, settings.family, self.order.is_shelved
        self.layout = layout = specs.lay_out(self.order.join, lambda g: Layout(g, *of_any_game))
        self.game = layout.game
        check_settings(self.game, settings)
        try:
            table, blocks = self.host.attach(layout)
        except (OSError, MemoryError) as error:
            raise ConfigError(
                f"the system will not give {table_bytes(layout) / 2**30:,.1f} GiB of address space "
                f"for {settings.num_envs} envs ({error}); use fewer envs or smaller observations"
            ) from error
        groups = {group.spec.name: group.spec.indices for group in layout.groups}
        self.recorder.choose_game(layout.family, groups)
        envs.attach(table)
        self.reader = reader = FieldReader(layout, settings.pad)
        self.scheduler.objects = objects = ObjectTable(table) if layout.object_places else None
        self.presenter.attach(reader, blocks, objects)
        own_counts = own_choices(specs.own, self.game) if specs.own else None
        clip_to = specs.bounds if settings.clip_actions else None
        self._actions = ActionStore(table, settings.check_masks, clip_to, own_counts)
        self.splitter, self._sampler = ActionSplitter(reader), ActionSampler(reader, specs.bounds)
        self.spec = self._describe()
        if self.order.origin is not None:
            report = trace_folder.reporter(settings.journal, self.order.origin, layout)
            is_batched = specs.built[0].is_batched
            envs.journal = Journal(table, settings.num_envs, objects, is_batched, report)
            self.scheduler.recovery.replayer = Replayer(envs, envs.journal)

    def _describe(self) -> Spec:
        game, asked = self.game, self.settings.max_episode_steps
        limit = min(filter(None, (game.max_episode_steps, asked)), default=None)
        if limit is not None and limit < (asked or 0):
            logger.warning(
                "max_episode_steps=%d has no effect, since the game ends its episodes after %d "
                "steps. For longer ones, raise its own limit, usually in game_kwargs",
                asked,
                limit,
            )
        name, groups = game.name or self.order.name, self.reader.groups
        return Spec(name, tuple(game.agents), groups, game.state_space, limit, self.layout.family)

    # Choosing envs, and asking where they stand.

    def select(self, env_ids: EnvIds) -> np.ndarray:
        if env_ids is None:
            return self.everyone
        given: Any = sorted(env_ids) if isinstance(env_ids, (set, frozenset)) else env_ids
        if type(given) is not np.ndarray or not given.ndim:
            given = np.atleast_1d(given)
        if given.dtype.kind == "b" and given.shape == self.everyone.shape:
            given = np.flatnonzero(given)
        is_listed = given.ndim == 1 and given.dtype.kind in "iu"
        ids: np.ndarray = np.array(given if is_listed else (), np.int64)
        ordered = self._ordered(ids)
        is_listed &= is_ascending(ordered) and len(ids) > 0
        if len(given) and not (is_listed and 0 <= ordered[0] <= ordered[-1] < len(self.everyone)):
            raise ConfigError(
                f"env_ids must be distinct ints from 0 to {len(self.everyone) - 1}, "
                f"or a boolean mask over all envs, not {env_ids!r}"
            )
        return ids

    def _ordered(self, ids: np.ndarray) -> np.ndarray:
        return ids if ids is self.everyone or is_ascending(ids) else np.sort(ids)

    @property
    def version(self) -> int:
        """A count of resets and steps, by which a loop can tell that another has been here."""
        return self.presenter.version

    def status(self, env: int) -> EnvStatus:
        self.guard.settle()
        episode, awaited = self._states.episode.item(env), self._states.awaited.item(env)
        return EnvStatus(awaited, episode == NO_EPISODE, episode in (ENDED, NEXT_READY))

    def totals(self) -> Counts:
        sums = self.recorder.by_env
        return Counts(int(sums.steps.sum()), int(sums.outcomes.sum()), int(sums.faults.sum()))

    def check_begins_episodes(self) -> None:
        """Raise unless an ended env can begin its next episode while the others wait."""
        if len(self.everyone) > 1 and not restarts_ended_rows(self.game):
            raise ConfigError(
                "this game cannot begin one env's next episode while the others wait, as this "
                "needs; call the runner's step() yourself"
            )
        check_settings(self.game, dataclasses.replace(self.settings, autoreset=Autoreset.SAME_STEP))

    @property
    def steps_subsets(self) -> bool:
        return self.game.steps_subsets or len(self.everyone) == 1

    # Steps.

    def step(self, actions: Any, ids: np.ndarray, mode: int | None = None) -> Batch:
        """If it fails, all these envs need a reset."""
        with self.guard:
            self._send(actions, ids, mode, True)
            batch = self._wait(ids)
        self.guard.unfinished = None
        return batch

    def send(
        self, actions: Any, ids: np.ndarray, mode: int | None = None, together: bool = False
    ) -> None:
        """`together` says that one `wait` will receive just these envs."""
        with self.guard:
            self._send(actions, ids, mode, together or ids is self.everyone)
        self.guard.unfinished = None

    def _send(self, actions: Any, ids: np.ndarray, mode: int | None, together: bool) -> None:
        states, scheduler = self._states, self.scheduler
        mode = self._mode if mode is None else mode
        if not self.game.steps_subsets and 0 < len(ids) < len(self.everyone):
            raise refusal("step")
        if not (are_running := states.are_running(ids)) or scheduler.closed:
            scheduler.check_can_step(ids, mode)
        arrays = self.splitter.split(actions, len(ids))
        if not len(ids):
            return
        shown = states.shown if ids is self.everyone else pick(states.shown, ids)
        self._actions.write(arrays, ids, self.envs.rows_of(ids), shown)
        self.guard.unfinished = ids
        ordered = self._ordered(ids)
        block = self.presenter.reserve_block(ids) if together and ordered is ids else NO_BLOCK
        step = scheduler.step if are_running else scheduler.step_any
        step(ordered, mode, self.counts_play, block)

    def wait(self, ids: np.ndarray) -> Batch:
        """For envs that `send` has stepped. If that has failed, they all need a reset."""
        with self.guard:
            self.scheduler.check_open()
            if self._states.count(ids, self._states.awaited, False):
                raise NotSteppingError(
                    "step_wait() needs every env to be stepping; call step_async() first, "
                    "or use recv() after send()"
                )
            self.guard.unfinished = batch = self._wait(ids)
        self.guard.unfinished = None
        return batch

    def _wait(self, ids: np.ndarray) -> Batch:
        try:
            self.scheduler.wait_for(ids)
        except (GameError, NotSteppingError):
            self.scheduler.abandon(ids)
            raise
        return self.presenter.hand_over(ids)

    def receive(self, count: int, ids: np.ndarray | None = None, timeout_s: Any = None) -> Batch:
        """Whichever envs have answered once `count` have, or else all of `ids`."""
        scheduler, states = self.scheduler, self._states
        with self.guard:
            scheduler.check_open()
            timeout_s = None if timeout_s is None else number("timeout_s", timeout_s)
            if ids is None:
                ids = states.select(self.everyone, states.awaited, True)
                if require_int("min_envs", count) > len(ids):
                    raise NotSteppingError(
                        f"recv({count}) would wait for ever: {len(ids)} envs are stepping; "
                        "send() to more, or ask for fewer"
                    )
            elif len(missing := states.select(ids, states.awaited, False)):
                raise NotSteppingError(f"env {missing.min()} is not stepping; send() to it first")
            ready = scheduler.wait_for_some(ids, count, timeout_s)
            self.guard.unfinished = batch = self.presenter.hand_over(ready)
        self.guard.unfinished = None
        return batch

    def cancel(self) -> None:
        """Stop waiting for every step under way, so that a reset is accepted."""
        with Hold():
            self.guard.settle()
            self.scheduler.abandon(self._states.select(self.everyone, self._states.awaited, True))

    def answer_within(self, timeout_s: float) -> bool:
        """Wait for whatever is under way, and return False if time is up first."""
        with self.guard:
            self.scheduler.check_open()
            return self.scheduler.wait(self.everyone, len(self.everyone), False, max(timeout_s, 0))

    def observe(self, ids: np.ndarray) -> Batch:
        with self.guard:
            self.scheduler.check_open()
            return self.presenter.observe(ids)

    def sample_actions(self, batch: Batch | None) -> Any:
        if batch is not None:
            return self._sampler.sample(parts_of(batch).frame, parts_of(batch).envs, self.rng)
        if (ids := self.presenter.latest) is None:
            raise NotSteppingError("there is no batch to sample actions for; call reset() first")
        # From the table, since the caller may have edited its own masks.
        return self._sampler.sample(self.presenter.masks(ids), ids, self.rng)

    # Resets and calls. Each `start_` method returns the function that waits for the result.

    def reset(self, ids: np.ndarray, seed: Seed = None, options: Any = None) -> Batch:
        with self.guard:
            batch = self._start_reset(ids, seed, options)()
        self.guard.unfinished = None
        return batch

    def start_reset(self, ids: np.ndarray, seed: Seed, options: Any) -> Callable[[], Batch]:
        with self.guard:
            return functools.partial(self._finish, self._start_reset(ids, seed, options))

    def _finish(self, finish: Callable[[], Any]) -> Any:
        with self.guard:
            self.scheduler.check_open()
            result = finish()
        self.guard.unfinished = None
        return result

    def _start_reset(self, ids: np.ndarray, seed: Seed, options: Any) -> Callable[[], Batch]:
        self.scheduler.check_idle(ids)
        mapping("options", options)
        if not self.game.resets_subsets and 0 < len(ids) < len(self.everyone):
            have_ended = len(self.scheduler.having(ENDED, ids)) == len(ids)
            if not (have_ended and restarts_ended_rows(self.game) and seed is options is None):
                raise refusal("reset")
        seeds = None
        if seed is not None:
            chosen = env_seeds(seed, (ids + self.settings.numbers.start).tolist())
            seeds = [chosen[place] for place in ids.argsort().tolist()]
            self._logs.note_seed(seed)
        options = None if options is None else kept_copy(options)
        earlier = self.scheduler.start_reset(self._ordered(ids), seeds, options)
        return functools.partial(self._finish_reset, ids, earlier, seeds is not None)

    def _finish_reset(self, ids: np.ndarray, earlier: list[Any], seeded: bool) -> Batch:
        try:
            self.scheduler.finish_reset(self._ordered(ids), earlier)
        except BaseException:
            self.scheduler.abandon(ids)
            raise
        self.guard.unfinished = ids
        if seeded:
            self.rng = action_generator(self.envs.seeds.given)
        return self.presenter.hand_over(ids)

    def ask(self, ids: np.ndarray, request: Request) -> list[Any]:
        with self.guard:
            return self._start_call(ids, request)()

    def start_call(self, ids: np.ndarray, request: Request) -> Callable[[], list[Any]]:
        with self.guard:
            return functools.partial(self._finish, self._start_call(ids, request))

    def _start_call(self, ids: np.ndarray, request: Request) -> Callable[[], list[Any]]:
        self.scheduler.check_idle(ids)
        self.scheduler.start_call(ordered := self._ordered(ids), request)
        return lambda: list(map(self.scheduler.finish_call(ordered, request).get, ids.tolist()))

    def check_reach(self, ids: np.ndarray, name: str, verb: str) -> None:
        """Raise if a setting for these envs is one for others too."""
        if not 0 < len(ids) < len(self.everyone) or not self.envs.specs.built[0].is_batched:
            return
        chosen = set(ids.tolist())
        for first, count in set(map(tuple, self.ask(ids, Request(Verb.SHARERS, name)))):
            if count > 1 and not chosen.issuperset(range(first, first + count)):
                raise ConfigError(
                    f"{name!r} {verb} all of the envs {first} to {first + count - 1}, which are "
                    "one batched game; leave env_ids out, or give each env a game of its own with "
                    "a list of game_kwargs"
                )

    def set_options(self, ids: np.ndarray, options: Any) -> None:
        self.ask(ids, Request(Verb.OPTIONS, "", (kept_copy(options),)))

    def set_tag(self, ids: np.ndarray, tag: str | None) -> None:
        with self.guard:
            self.scheduler.check_idle(ids)
            self.note_tag(ids, tag)

    def note_tag(self, ids: np.ndarray, tag: str | None) -> None:
        self.recorder.set_tag(tag, ids.tolist())
        size = self.envs.games_per_env
        self.host.tag((ids[:, None] * size + np.arange(size)).ravel(), tag)

    def keep_every_info(self, even_if_declined: bool = False) -> None:
        """Turn to `infos="all"`, unless the caller of `make` has chosen otherwise."""
        self.envs.all_infos |= even_if_declined or not self.order.chose_infos

    @property
    def infos(self) -> InfoPolicy:
        chosen: InfoPolicy = self.settings.infos
        return InfoPolicy.ALL if self.envs.all_infos else chosen

    def processes(self) -> list[ProcessInfo]:
        with self.guard:
            found = [] if self.scheduler.closed else self.host.processes()
        described = [
            self._of_envs(info) for info in found if info.env_ids or not self.settings.standby
        ]
        return sorted(described, key=lambda info: info.env_ids[:1])

    def _of_envs(self, info: ProcessInfo) -> ProcessInfo:
        """A host knows only rows, and the restarts of its own workers."""
        if info.kind == "game":
            # A dead game still counts as running until its env next steps, but it has no memory.
            state = "failed" if info.state == "running" and not info.memory_bytes else info.state
            restarts = info.restarts + self.envs.restarts[info.env_ids[0]]
            info = dataclasses.replace(info, restarts=restarts, state=state)
        if not self.settings.standby:
            return info
        env = (row := info.env_ids[0]) // self.envs.games_per_env
        return dataclasses.replace(
            info, env_ids=(env,), standby=row != self._states.playing.item(env)
        )


class CancelOnError:
    """A context that cancels the steps under way if anything is raised in it, Ctrl-C included.

    Trainers recover from an error with a reset, which a step under way would bar. This is not a
    generator, because one that a second Ctrl-C left suspended would cancel later steps when it was
    collected.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if kind is not None:
            self._engine.cancel()
