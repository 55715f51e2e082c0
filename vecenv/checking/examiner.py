"""Plays the game under examination, inside a worker, where it may crash or hang.

One long play looks at values, endings and memory, and keeps a trace of its beginning. New
instances then replay that trace: with the same seed, with another, and beside a second instance.
That trace is no journal's tape, since a journal seeds every reset, and this must see those without.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import logging
import pickle
import random
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from vecenv.checking.instances import Company
from vecenv.checking.leaks import ChildProcesses, MemoryWatch
from vecenv.checking.report import Finding
from vecenv.checking.tracebacks import from_game_code
from vecenv.checking.values import Inspector, watch_dicts
from vecenv.errors import (
    ConfigError,
    FailureCode,
    GameError,
    MissingPackageError,
    RestartLimitError,
)
from vecenv.factory import make
from vecenv.games.common.seeding import global_states
from vecenv.games.pettingzoo.game import ParallelGame
from vecenv.games.registry.building import GameBuilder
from vecenv.runner.batch import Batch
from vecenv.runner.runner import Runner
from vecenv.spec.abilities import takes_any_rows
from vecenv.spec.game import BatchedGame, Game, GameSpec, Timestep
from vecenv.spec.nested import map_arrays
from vecenv.spec.seeding import env_seeds
from vecenv.spec.wrappers import layers

_TRACE_STEPS = 200
_TRACE_SHARE = 0.2  # of the time to play
_WATCHED_RESETS = 4
# A game with little chance in it also repeats an episode now and then, but not this often, while
# so many seeds change it.
_FEWEST_REPEATS, _MOST_REPEATS = 4, 30
_SEEDS_TRIED, _SEEDS_THAT_DIFFER = 12, 5
_MEMORY_SAMPLES = 25
_TURN_S = 0.25

# The findings for what the runner itself refuses.
_REFUSALS = {
    FailureCode.SPACE_MISMATCH: "space",
    FailureCode.NOT_FINITE: "nan",
    FailureCode.EMPTY_MASK: "empty-mask",
    FailureCode.MISSING_AGENT: "missing-agent",
    FailureCode.SHARED_GAME: "shared-state",
}
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class TraceStep(NamedTuple):
    """What led to a frame (`None` for a reset), its checksums, and where it is in words."""

    actions: Any
    digest: dict[str, int]
    place: str


@dataclass(frozen=True)
class CheckPlan:
    """What an `Examiner` is to do. With a `trace`, it only replays that."""

    factory: Callable[..., Any]
    options: list[str]
    seeds: list[int]
    steps: int
    seconds: float
    max_episode_steps: int | None
    caller: int
    trace: list[TraceStep] | None = None


@dataclass
class CheckProgress:
    """What is known so far.

    Attributes:
        findings: The first of each kind for each subject.
        unrepeated: Where a second instance with the same seed first differed.
        first_repeats: That was not in the first episode.
        trace: Only filled in when `unrepeated` is.
        mistake: Why the game could not be built as it was asked for.
        company: The other instances that the one in play has, or has had, in its process.
        played_through: Nothing has stopped play. Only then are `is_batched` and
            `takes_any_rows` known.
    """

    findings: dict[tuple[str, str], Finding] = field(default_factory=dict)
    unchecked: list[str] = field(default_factory=list)
    steps: int = 0
    episodes: int = 0
    unrepeated: str | None = None
    first_repeats: bool = False
    trace: list[TraceStep] | None = None
    mistake: Exception | None = None
    company: Company = Company.NONE
    played_through: bool = False
    is_batched: bool = False
    takes_any_rows: bool = True
    finished: bool = False

    def note_early_stop(self, kind: str, problem: str, detail: str) -> None:
        # The runner's refusal of a missing agent may only repeat what has been found.
        if kind != "missing-agent" or all(k != kind for k, _ in self.findings):
            blamed = self.company if kind in ("error", "crash", "hang") else Company.NONE
            problem = f"{_sentence(problem)} {blamed.value}".rstrip()
            self.findings[kind, "stop"] = Finding(kind, problem, detail, blamed is Company.BESIDE)
        self.unchecked.append("whatever comes after the problem that stopped play.")


class Examiner(Game):
    """A game only so that a runner will host it; `advance` does the work."""

    spec = GameSpec(["examiner"], spaces.Discrete(1), spaces.Discrete(1))

    def __init__(self, plan: CheckPlan) -> None:
        self._plan = plan
        self._progress = CheckProgress()
        self._children = ChildProcesses(plan.caller)
        self._trace = plan.trace or []
        self._games: list[Game | BatchedGame] = []
        self._episode = 0
        self._frames_alike = 0  # in the latest replay
        self._opening: set[bytes] = set()  # the generators' states when this episode began
        self._globals: list[bytes] = []  # the global generators, as env 0's game last left them
        self._place = "at the start"
        self._work = self._examine()

    def reset(self, seed: Any, options: Any) -> Timestep:
        return Timestep([0])

    def step(self, actions: Any) -> Timestep:
        return Timestep([0])

    def close(self) -> None:
        self._work.close()

    def advance(self) -> CheckProgress:
        """Work for a moment, so that the host's deadline is about one call into the game."""
        until, company = time.monotonic() + _TURN_S, self._progress.company
        for _ in self._work:
            # The caller must know the company before a hang or a crash in it.
            if time.monotonic() > until or self._progress.company is not company:
                break
        else:
            self._progress.finished = True
        return self._progress

    def _find(self, kind: str, problem: str, subject: str = "", detail: str = "") -> None:
        takes_two = kind == "shared-state" and self._progress.company is Company.BESIDE
        finding = Finding(kind, _sentence(problem), detail, takes_two)
        self._progress.findings.setdefault((kind, subject), finding)

    def _examine(self) -> Generator[None, None, None]:
        try:
            if self._plan.trace is None:
                yield from self._compare((yield from self._play()))
                self._progress.played_through = True
            else:
                self._progress.unrepeated, _ = yield from self._replay(self._plan.seeds[:1])
        except (GameError, RestartLimitError, ConfigError) as error:
            self._progress.note_early_stop(*_refusal(error))

    def _build(self, seed: int) -> Game | BatchedGame:
        try:
            game = GameBuilder(self._plan.factory)(seed)
        except Exception as error:
            self._note_mistake(error)
            raise
        if isinstance(game, ParallelGame):
            watch_dicts(game.env, self._note_gap)
        if not self._games:
            self._watch_globals(game)
        self._games.append(game)
        return game

    def _watch_globals(self, game: Any) -> None:
        """A game's own states of the global generators can be seen only during its calls."""

        def watched(method: Callable[..., Any], *args: Any) -> Any:
            result = method(*args)
            self._globals = global_states()
            return result

        self._globals = []
        with contextlib.suppress(AttributeError):  # a frozen game
            for name in ("reset", "step"):
                setattr(game, name, functools.partial(watched, getattr(game, name)))

    def _note_mistake(self, error: Exception) -> None:
        if self._trace:  # it has been built before
            return
        if isinstance(error, (ConfigError, MissingPackageError)):
            self._progress.mistake = error
        elif isinstance(error, TypeError) and any(
            f"unexpected keyword argument {option!r}" in str(error) for option in self._plan.options
        ):
            self._progress.mistake = ConfigError(f"the game has no such option: {error}")

    def _note_gap(self, name: str, problem: str) -> None:
        self._find("missing-agent", f"{self._place}, {problem}", name)

    @contextlib.contextmanager
    def _runner(self, seeds: list[int]) -> Iterator[Runner]:
        self._games, killed = [], list[str]()
        try:
            with (
                _close_errors_to(lambda cause: self._find("error", cause, "close"), killed),
                make(
                    self._build,
                    len(seeds),
                    workers=0,
                    seed=seeds,
                    autoreset="disabled",
                    max_episode_steps=self._plan.max_episode_steps,
                    max_restarts=0,
                ) as envs,
            ):
                yield envs
        finally:
            if left := killed + self._children.survivors():
                count = "a process was" if len(left) == 1 else f"{len(left)} processes were"
                self._find("processes", f"{count} still running after close()", "", "\n".join(left))

    def _play(self) -> Generator[None, None, set[bytes]]:
        """Gives the states of the game's generators at the end of the trace."""
        plan, progress = self._plan, self._progress
        generators: set[bytes] = set()
        with self._runner(plan.seeds[:1]) as envs, _quick_collections():
            yield
            inspector, limit = Inspector(envs.spec), envs.spec.max_episode_steps
            memory = MemoryWatch(self._children, max(plan.steps // _MEMORY_SAMPLES, 1))
            # A turn-based game may count its limit in rounds.
            longest = plan.steps if limit is None else min(plan.steps, 2 * limit * len(envs.agents))
            batch, actions, length, began = self._begin_episode(envs), None, 0, time.monotonic()
            tracing, steps_before, spent_before = True, 0, 0.0
            while True:
                for kind, subject, problem in inspector.problems(batch):
                    self._find(kind, f"{self._place}, {problem}", subject)
                spent, cut = (time.monotonic() - began) / plan.seconds, False
                if tracing:
                    self._trace.append(TraceStep(actions, inspector.digest(batch), self._place))
                    generators = self._generator_states()
                    is_long = progress.steps - steps_before >= _TRACE_STEPS
                    if length and (is_long or spent - spent_before > _TRACE_SHARE):
                        # The trace needs episodes without a seed, so a long first one is cut.
                        tracing = cut = self._episode == 1
                    if cut or (batch.done[0] and self._episode == 1):
                        steps_before, spent_before = progress.steps, spent
                memory.sample(progress.steps, after_reset=actions is None)
                yield
                enough = progress.steps >= plan.steps and not length
                if batch.done[0]:
                    progress.episodes += 1
                elif enough or length >= longest or spent > 1 or memory.is_alarming:
                    break
                if batch.done[0] or cut:
                    batch, actions, length = self._begin_episode(envs), None, 0
                    continue
                length += 1
                self._place = f"on step {length} of episode {self._episode}"
                batch = envs.step(actions := envs.sample_actions())
                progress.steps += 1
        self._judge_ending(length, longest, limit)
        if growth := memory.growth():
            self._find("memory", growth)
        elif not memory.can_judge:
            progress.unchecked.append("memory growth, for which too little was played.")
        return generators

    def _begin_episode(self, envs: Runner) -> Batch:
        self._episode += 1
        self._place = f"at the start of episode {self._episode}"
        if self._episode > _WATCHED_RESETS:
            return envs.reset()
        before, batch, after = self._generator_states(), envs.reset(), self._generator_states()
        if before != after == self._opening:
            self._find(
                "seed",
                f"{self._place}, reset() set the generator back to where the last episode began, "
                "so every episode draws the same random numbers",
            )
        self._opening = after
        return batch

    def _judge_ending(self, length: int, longest: int, limit: int | None) -> None:
        if length >= longest and (limit is None or length > limit):
            declared = "no time limit" if limit is None else f"a limit of {limit:,}"
            self._find(
                "endless",
                f"episode {self._episode} was still going after {length:,} random steps, and the "
                f"game declares {declared}",
            )
        elif not self._progress.episodes:
            self._progress.unchecked.append(
                f"how episodes end; none did in {length:,} steps. Allow more steps or seconds."
            )

    def _compare(self, generators: set[bytes]) -> Iterator[None]:
        first, second = self._plan.seeds
        self._progress.company = Company.AFTER
        yield
        self._progress.unrepeated, _ = yield from self._replay([first])
        self._progress.first_repeats = self._frames_alike >= len(self._first_episode())
        difference, others = yield from self._replay([second])
        # A game without chance also plays alike, and is sound. So it is a flaw only if one of its
        # generators is in the same state after both seeds.
        if difference is None and generators & others:
            self._find(
                "seed",
                "the game draws the same random numbers whatever its seed, so every env would "
                "play the same episodes",
            )
        elif difference is not None and self._progress.unrepeated is None:
            yield from self._look_for_one_scenario()
        difference = None
        self._progress.is_batched = isinstance(self._games[0], BatchedGame)
        self._progress.takes_any_rows = takes_any_rows(self._games[0].spec)
        if self._progress.takes_any_rows:
            self._progress.company = Company.AFTER if self._progress.is_batched else Company.BESIDE
            yield
            try:
                difference, _ = yield from self._replay([first, second])
            except ConfigError as error:
                if error.code is not FailureCode.CROWDED:  # it has asked to play alone
                    raise
        if self._progress.unrepeated is not None:
            self._progress.trace = self._trace
        elif difference is not None and not self._progress.is_batched:
            self._find(
                "shared-state",
                f"an instance plays differently when another plays beside it: {difference}",
            )

    def _replay(self, seeds: list[int]) -> Generator[None, None, tuple[str | None, set[bytes]]]:
        """Gives where env 0 leaves the trace, if it does, and its generators' last states."""
        with self._runner(seeds) as envs:
            yield
            difference = yield from self._follow(envs, self._trace)
            return difference, self._generator_states() if difference is None else set()

    def _follow(
        self, envs: Runner, trace: list[TraceStep], seed: int | None = None
    ) -> Generator[None, None, str | None]:
        """Gives where env 0 leaves the trace, if it does."""
        inspector = Inspector(envs.spec)
        for index, moment in enumerate(trace):
            self._place, self._frames_alike = moment.place, index
            if not index:
                batch = envs.reset(None if seed is None else [seed])
            elif moment.actions is None:
                batch = envs.reset(env_ids=0)
            else:
                actions = envs.sample_actions(envs.observe())
                batch = envs.step(map_arrays(_with_first_row, actions, moment.actions))
            if len(batch) > 1 and batch.done[1]:
                envs.reset(env_ids=1)
            yield
            for name, checksum in inspector.digest(batch).items():
                if checksum != moment.digest[name]:
                    return f"the {name} differ {moment.place}"
        self._frames_alike = len(trace)
        return None

    def _first_episode(self) -> list[TraceStep]:
        steps = itertools.takewhile(lambda moment: moment.actions is not None, self._trace[1:])
        return [self._trace[0], *steps]

    def _look_for_one_scenario(self) -> Iterator[None]:
        """Whether only a seed makes an episode differ from the one before, for equal actions."""
        episode, differing = self._first_episode(), 0
        until = time.monotonic() + self._plan.seconds * _TRACE_SHARE
        with self._runner(self._plan.seeds[:1]) as envs:
            yield
            for repeats in range(_MOST_REPEATS + 1):
                if (yield from self._follow(envs, episode)) is not None:
                    return
                if repeats >= _FEWEST_REPEATS and time.monotonic() > until:
                    break
            for tried, seed in enumerate(env_seeds(self._plan.seeds[0], range(_SEEDS_TRIED)), 1):
                differing += (yield from self._follow(envs, episode, seed)) is not None
                if differing == _SEEDS_THAT_DIFFER:
                    self._find(
                        "seed",
                        f"the game keeps its first seed: with the same actions, {repeats + 1} "
                        "episodes in a row were alike, though other seeds give other episodes. "
                        "Each env would play one scenario for ever",
                    )
                    return
                if tried - differing > _SEEDS_TRIED - _SEEDS_THAT_DIFFER:
                    return

    def _generator_states(self) -> set[bytes]:
        """The states of the global generators, and of those that the game keeps as attributes."""
        game = self._games[0]
        states: list[Any] = []
        for layer in layers(getattr(game, "source", game)):
            held = getattr(layer, "__dict__", {}).values()
            states += [
                value
                for value in held
                if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom)
            ]
        return {*self._globals, *map(pickle.dumps, states)}


def _sentence(problem: str) -> str:
    return problem[0].upper() + problem[1:].rstrip(".") + "."


def _refusal(error: GameError | RestartLimitError | ConfigError) -> tuple[str, str, str]:
    """The kind, problem and detail of the finding for an error that has stopped play."""
    failure = getattr(error, "failure", None)
    if failure is None:
        headline, _, detail = str(error).partition("\n")
        return "error", headline, detail
    theirs = from_game_code(failure.detail)
    if isinstance(error, RestartLimitError):
        return "crash", failure.cause, theirs or failure.detail
    if failure.code is FailureCode.SPACE_MISMATCH and "action mask" in failure.fact:
        return "mask", failure.fact, ""
    if failure.code in _REFUSALS:
        return _REFUSALS[failure.code], failure.fact, ""
    if failure.code in (FailureCode.UNUSABLE, FailureCode.PROBE) and not theirs:
        return "error", f"the game cannot be used: {failure.fact}", ""
    return "error", failure.cause, theirs or failure.detail


def _with_first_row(array: np.ndarray, row: np.ndarray) -> np.ndarray:
    return np.concatenate([row, array[1:]])


@contextlib.contextmanager
def _quick_collections() -> Iterator[None]:
    """Keeps the collector from going through every imported module at each memory sample."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@contextlib.contextmanager
def _close_errors_to(note: Callable[[str], None], killed: list[str]) -> Iterator[None]:
    """The runner only logs an exception in a game's `close`, and the programs that it leaves."""

    def divert(record: logging.LogRecord) -> bool:
        failure = getattr(record, "failure", None)
        if failure is not None and failure.code is FailureCode.CLOSE_RAISED:
            note(failure.cause)
        elif failure is not None and failure.code is FailureCode.LEFT_RUNNING:
            killed.append(failure.cause)
        return False

    logger = logging.getLogger("vecenv")
    logger.addFilter(divert)
    try:
        yield
    finally:
        logger.removeFilter(divert)
