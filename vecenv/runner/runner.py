"""The runner: the object that `make` returns."""

from __future__ import annotations

import contextlib
import copy
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vecenv.backends import Backend
from vecenv.core.arguments import require_int
from vecenv.core.buffers import Selection, select, take_rows
from vecenv.core.env_context import ProcessInfo
from vecenv.core.errors import (
    AlreadySteppingError,
    ConfigError,
    GameError,
    NotSteppingError,
    RestartLimitError,
)
from vecenv.core.family import find_family
from vecenv.core.messages import Request, StepperConfig, Verb
from vecenv.core.seeding import Seed, action_generator, env_seeds
from vecenv.core.spec import Autoreset, Spec
from vecenv.core.stats import Recorder
from vecenv.runner.actions import ActionWriter
from vecenv.runner.batch import Batch, FieldReader
from vecenv.runner.recovery import Recovery
from vecenv.runner.sampling import sample_actions
from vecenv.runner.scheduler import Delivery, Scheduler

EnvIds = int | Sequence[int] | np.ndarray | None


@dataclass(frozen=True)
class RunnerConfig:
    """The settings that only the caller's side needs."""

    name: str | None
    seeds: Sequence[int]
    copy: bool
    pad: bool
    max_restarts: int
    check_masks: bool
    clip_actions: bool
    stats_window: int


class Runner:
    """Many instances of a game. Get one from `make`; use it from one thread at a time.

    Wherever `env_ids` is taken it is an id, a sequence of ids or a boolean mask over all envs.
    `None` means all. Rows and results come in the order given.

    Attributes:
        agents: The fixed roster, in the game's order.
        autoreset, infos: The modes, as given to `make`.
    """

    def __init__(self, backend: Backend, config: StepperConfig, settings: RunnerConfig) -> None:
        self._close = weakref.finalize(self, _close_in_owner, backend, os.getpid())
        self.num_envs = config.num_envs
        self.autoreset = config.autoreset
        self.infos = config.infos
        recorder = Recorder(config.num_envs, settings.stats_window)
        self.stats = recorder.stats
        self._recovery = Recovery(settings.seeds, settings.max_restarts, recorder)
        self._scheduler = Scheduler(backend, config, self._recovery, recorder)
        try:
            layout = self._scheduler.start()
            self._reader = FieldReader(layout, settings.pad)
            family = config.family or find_family(layout.game.family)
        except BaseException:
            self.close()
            raise
        recorder.set_family(family)
        game = layout.game
        limit = min(filter(None, (game.max_episode_steps, config.max_episode_steps)), default=None)
        self.agents = list(game.agents)
        self.spec = Spec(
            game.name or settings.name,
            tuple(game.agents),
            self._reader.groups,
            game.state_space,
            limit,
            family,
        )
        self._buffers = self._scheduler.buffers
        self._actions = ActionWriter(
            self._buffers, self._reader, settings.check_masks, settings.clip_actions
        )
        self._copy = settings.copy
        self._everyone = self._presented = select(tuple(range(self.num_envs)))
        self._rng = action_generator(settings.seeds)
        self._latest: Batch | None = None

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
        return list(self._recovery.seeds)

    @property
    def closed(self) -> bool:
        return not self._close.alive

    def reset(
        self, seed: Seed = None, options: Mapping[str, Any] | None = None, env_ids: EnvIds = None
    ) -> Batch:
        """Begin new episodes, and give a batch of just those envs.

        Without `seed`, a game that has been seeded goes on with its random stream. `options` go to
        the games, and again at every later reset of these envs until others replace them.
        """
        envs = self._idle(env_ids)
        if options is not None and not isinstance(options, Mapping):
            raise ConfigError(f"options must be a dict, not {options!r}")
        ordered = _ascending(envs)
        seeds = None
        if seed is not None:
            chosen = dict(zip(envs.ids, env_seeds(seed, envs.ids), strict=True))
            seeds = [chosen[env] for env in ordered.ids]
        with self._waiting(ordered):
            delivery = self._scheduler.reset(ordered, seeds, _own_copy(options))
        if seeds is not None:
            self._rng = action_generator(self._recovery.seeds)
        return self._present(envs, delivery)

    def step(self, actions: Any) -> Batch:
        """Step every env. `actions` is (E, A, ...), or a dict of such by group name."""
        self.send(actions)
        try:
            return self.step_wait()
        except KeyboardInterrupt:
            self._scheduler.abandon(self._everyone.ids)
            raise

    def step_async(self, actions: Any) -> None:
        """The first half of `step`: start it and return at once."""
        self.send(actions)

    def step_wait(self) -> Batch:
        """The second half of `step`. After a `GameError`, every env needs a reset."""
        self._check_open()
        envs = self._everyone
        if len(self._scheduler.asked) != self.num_envs:
            raise NotSteppingError(
                "step_wait() needs every env to be stepping; call step_async() first, "
                "or use recv() after send()"
            )
        try:
            self._scheduler.wait_for(envs.ids)
        except RestartLimitError:
            self.close()
            raise
        except (GameError, NotSteppingError):
            self._scheduler.abandon(envs.ids)
            raise
        return self._present(envs, self._scheduler.receive(envs))

    def send(self, actions: Any, env_ids: EnvIds = None) -> None:
        """Start a step in some envs, with a row of actions for each, and return at once."""
        envs, pool = self._idle(env_ids), self._scheduler
        if pool.unstarted and (stuck := pool.unstarted.intersection(envs.ids)):
            raise NotSteppingError(f"env {min(stuck)} has no episode under way; reset() it first")
        if self.autoreset is Autoreset.DISABLED and (stuck := pool.ended.intersection(envs.ids)):
            raise NotSteppingError(
                f"env {min(stuck)} has ended its episode and autoreset is disabled; "
                f"call reset(env_ids={sorted(stuck)}) first"
            )
        self._actions.write(actions, envs, pool.rows.shown)
        pool.step(_ascending(envs))

    def recv(
        self, min_envs: int = 1, *, env_ids: EnvIds = None, timeout_s: float | None = None
    ) -> Batch:
        """Wait for `min_envs` steps, and give all that are ready; `batch.env_ids` says whose.

        With `env_ids`, wait for exactly those instead. After `timeout_s`, give whatever is ready,
        which may be nothing. A `GameError` costs only its own env, which then needs a reset.
        """
        self._check_open()
        pool = self._scheduler
        if env_ids is not None:
            envs = self._select(env_ids)
            if missing := set(envs.ids) - pool.asked:
                raise NotSteppingError(f"env {min(missing)} is not stepping; send() to it first")
            among, min_envs = set(envs.ids), len(envs.ids)
        elif require_int("min_envs", min_envs) > len(pool.asked):
            raise NotSteppingError(
                f"recv({min_envs}) would wait for ever: {len(pool.asked)} envs are stepping; "
                "send() to more, or ask for fewer"
            )
        else:
            among = pool.asked
        try:
            ready = pool.wait_for_some(among, min_envs, timeout_s)
        except RestartLimitError:
            self.close()
            raise
        ordered = select(tuple(sorted(ready)))
        if env_ids is None:
            return self._present(ordered, pool.receive(ordered))
        given = select(tuple([env for env in envs.ids if env in ready]))
        return self._present(given, pool.receive(ordered))

    def observe(self, env_ids: EnvIds = None) -> Batch:
        """What the envs showed last, as a batch with no rewards or flags. Nothing steps."""
        self._check_open()
        envs = self._select(env_ids)
        view = [array[self._scheduler.rows.shown[envs.at]] for array in self._buffers.views]
        results = self._buffers.layout.new_results(len(envs.ids))
        faulted = results.done.copy()
        return Batch(self._reader, envs.array.copy(), view, results, faulted, None, [], {}, {})

    def sample_actions(self, batch: Batch | None = None) -> Any:
        """Seeded random actions for a batch's envs, legal under its masks. Default: the latest."""
        batch = self._latest if batch is None else batch
        if batch is None:
            raise NotSteppingError("there is no batch to sample actions for; call reset() first")
        return sample_actions(self._reader, batch._view, self._rng)

    def call(self, name: str, /, *args: Any, env_ids: EnvIds = None, **kwargs: Any) -> list[Any]:
        """Call a method of each env's own game object, and give the results."""
        envs = self._idle(env_ids)
        return self._ask(envs, [Request(Verb.CALL, name, args, kwargs)] * len(envs.ids))

    def get_attr(self, name: str, env_ids: EnvIds = None) -> list[Any]:
        envs = self._idle(env_ids)
        return self._ask(envs, [Request(Verb.GET, name)] * len(envs.ids))

    def set_attr(self, name: str, value: Any, env_ids: EnvIds = None) -> None:
        """Give every chosen env a copy of the one `value`. It is set again after a restart."""
        envs = self._idle(env_ids)
        self._ask(envs, [Request(Verb.SET, name, (_own_copy(value),)) for _ in envs.ids])

    def render(self, env_ids: EnvIds = None) -> list[Any]:
        """A picture per env: (height, width, 3) uint8, or `None` from a game that has none."""
        envs = self._idle(env_ids)
        return self._ask(envs, [Request(Verb.RENDER)] * len(envs.ids))

    def processes(self) -> list[ProcessInfo]:
        """Each worker and each supervised game process, measured now, in order of env."""
        return [] if self.closed else self._scheduler.processes()

    def close(self) -> None:
        """Close every game and end every process. Safe to repeat; `stats` stays readable."""
        self._close()

    def _ask(self, envs: Selection, requests: Sequence[Request]) -> list[Any]:
        by_env = dict(zip(envs.ids, requests, strict=True))
        ordered = _ascending(envs)
        with self._waiting(None):
            values = self._scheduler.call(ordered, [by_env[env] for env in ordered.ids])
        return [values[env] for env in envs.ids]

    @contextlib.contextmanager
    def _waiting(self, abandon: Selection | None) -> Iterator[None]:
        try:
            yield
        except RestartLimitError:
            self.close()
            raise
        except BaseException:
            if abandon is not None and not self._scheduler.asked.isdisjoint(abandon.ids):
                self._scheduler.abandon(abandon.ids)
            raise

    def _present(self, envs: Selection, delivery: Delivery) -> Batch:
        buffers, at, self._presented = self._buffers, envs.at, envs
        if self._copy:
            results = take_rows(buffers.results, envs)
        else:
            results = [array[at] for array in buffers.results]
        last_views = None
        if b"\1" in (done := results[-1]).tobytes():  # any(), at a tenth of the cost
            ended = envs.array[done]
            last_views = [array[ended] for array in buffers.final]
        faulted = np.zeros(len(envs.ids), bool)
        if delivery.faulted:
            faulted = np.isin(envs.array, delivery.faulted)
        self._latest = batch = Batch(
            self._reader,
            envs.array.copy(),
            self._scheduler.rows.view(envs, self._copy),
            results,
            faulted,
            last_views,
            delivery.episodes,
            delivery.infos,
            delivery.reset_infos,
        )
        return batch

    def _check_open(self) -> None:
        if not self._close.alive:
            raise NotSteppingError("the runner is closed; make() another")

    def _idle(self, env_ids: EnvIds) -> Selection:
        self._check_open()
        envs = self._select(env_ids)
        if self._scheduler.asked and (stepping := self._scheduler.asked.intersection(envs.ids)):
            raise AlreadySteppingError(
                f"env {min(stepping)} is still stepping; call step_wait() or recv() first"
            )
        return envs

    def _select(self, env_ids: EnvIds) -> Selection:
        if env_ids is None:
            return self._everyone
        if (
            type(env_ids) is np.ndarray
            and env_ids.dtype.kind == "i"
            and env_ids.tolist() == list(self._presented.ids)
        ):
            return self._presented  # as in a first-ready loop
        given = np.atleast_1d(env_ids if hasattr(env_ids, "__array__") else _listed(env_ids))
        if given.dtype == bool and given.shape == (self.num_envs,):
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
        return select(ids)


def _listed(env_ids: Any) -> Any:
    return sorted(env_ids) if isinstance(env_ids, (set, frozenset)) else env_ids


def _ascending(envs: Selection) -> Selection:
    return envs if envs.consecutive else select(tuple(sorted(envs.ids)))


def _own_copy(value: Any) -> Any:
    """Kept for restarts, so it must not change when the caller edits the original."""
    try:
        return copy.deepcopy(value)
    except Exception as error:
        raise ConfigError(f"each env needs its own copy of {value!r}, but: {error}") from error


def _close_in_owner(backend: Backend, owner: int) -> None:
    if os.getpid() == owner:  # a forked copy of the caller exits without touching the games
        backend.close()
