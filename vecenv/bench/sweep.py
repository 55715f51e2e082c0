"""Chooses the settings to try, measures each, and picks the one to recommend."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import psutil

from vecenv.bench.shares import measure_shares
from vecenv.bench.timing import FIRST_READY, LOCK_STEP, MODES, measure
from vecenv.core.errors import ConfigError, VecEnvError
from vecenv.core.spec import Autoreset
from vecenv.factory import make_in_a_working_mode

Result = dict[str, Any]

BUDGET_S = 45.0
# A simpler setting is recommended if it reaches this share of the best rate.
_AS_GOOD = 0.95


class Setting(NamedTuple):
    """One point of a sweep: how many envs and workers, and how they are stepped."""

    envs: int
    workers: int
    mode: str

    @classmethod
    def of(cls, result: Mapping[str, Any]) -> Setting:
        return cls(result["envs"], result["workers"], result["mode"])

    def __str__(self) -> str:
        envs, workers = "s" * (self.envs != 1), "s" * (self.workers != 1)
        return f"{self.envs} env{envs}, {self.workers} worker{workers}, {self.mode}"


def plan(
    envs: Sequence[int], workers: Sequence[int], modes: Sequence[str], cpus: int
) -> list[Setting]:
    """Every combination that makes sense. An empty list stands for its default."""
    least = max(1, min(workers, default=0))
    envs = envs or [max(count, least) for count in (2 * cpus, 8 * cpus, min(32 * cpus, 512))]
    settings = []
    for count in envs:
        # Twice as many workers as CPUs pays when a game waits for a process of its own.
        counts = workers or [0, min(cpus, count), min(2 * cpus, count)]
        for each, mode in itertools.product(counts, modes or MODES):
            if each <= count and (modes or mode == LOCK_STEP or each > 1):
                settings.append(Setting(count, each, mode))
    if not settings:
        raise ConfigError("each --workers is more than each --envs; a worker needs an env")
    return in_order(settings)


def in_order(settings: Iterable[Setting]) -> list[Setting]:
    """Games run in this process come last: what they leave in it would count for the others."""
    return sorted(set(settings), key=lambda s: (not s.workers, *s[:2], MODES.index(s.mode)))


@dataclass(frozen=True)
class Job:
    """With `budget_s`, settings that would overrun it, or fill the memory, are skipped."""

    game: str
    game_kwargs: Mapping[str, Any]
    max_episode_steps: int | None
    seconds: float
    rounds: int
    budget_s: float | None = None
    autoreset: Autoreset = Autoreset.SAME_STEP


class Sweep:
    """`progress` gets the share that is done, and what is under way.

    Attributes:
        job: After `run`, with the mode of auto-reset that the game has needed.
    """

    def __init__(
        self, job: Job, settings: Sequence[Setting], progress: Callable[[float, str], None]
    ) -> None:
        self.results: list[Result] = []
        self.skipped: list[Result] = []
        self.job, self._settings, self._progress = job, settings, progress
        self._rounds_done = 0
        self._overhead_s = 0.0  # of the latest runner, beyond the time asked for

    def run(self) -> None:
        """Raises if the first setting fails. A later one that fails is listed as skipped."""
        deadline = time.monotonic() + (self.job.budget_s or float("inf"))
        for _, group in itertools.groupby(self._settings, key=lambda setting: setting[:2]):
            settings = list(group)
            try:
                if (reason := self._too_costly(settings, deadline)) is None:
                    self._measure(settings)
            except VecEnvError as error:
                if not self.results:
                    raise
                reason = _headline(error)
            measured = set(map(Setting.of, self.results))
            for setting in settings:
                if setting not in measured:
                    self.skipped.append({**setting._asdict(), "reason": reason})
            self._rounds_done = (len(self.results) + len(self.skipped)) * self.job.rounds
        for result in recommendations(self.results):
            self._show(f"{Setting.of(result)}: where the time goes")
            try:
                result["time_shares"] = self._shares(Setting.of(result))
            except VecEnvError as error:
                reason = f"where its time goes is unknown: {_headline(error)}"
                self.skipped.append({**Setting.of(result)._asdict(), "reason": reason})

    def _arguments(self, setting: Setting) -> dict[str, Any]:
        sizes = {"num_envs": setting.envs, "workers": setting.workers}
        return {**sizes, "seed": 0, "max_episode_steps": self.job.max_episode_steps}

    def _shares(self, setting: Setting) -> Any:
        job, arguments = self.job, self._arguments(setting)
        return measure_shares(job.game, job.game_kwargs, setting.mode, job.seconds, **arguments)

    def _show(self, doing: str, rounds: int = 0) -> None:
        self._rounds_done += rounds
        self._progress(self._rounds_done / (len(self._settings) + 1) / self.job.rounds, doing)

    def _measure(self, settings: Sequence[Setting]) -> None:
        job = self.job
        self._show(str(settings[0]))
        began = time.perf_counter()
        arguments = self._arguments(settings[0])
        with make_in_a_working_mode(job.game, game_kwargs=job.game_kwargs, **arguments) as runner:
            self.job = replace(job, autoreset=runner.autoreset)
            runner.reset()
            start_s = time.perf_counter() - began
            for setting in settings:
                advance = functools.partial(self._show, str(setting), 1)
                figures = measure(runner, setting.mode, job.seconds, job.rounds, advance)
                self.results.append(
                    {**setting._asdict(), **figures, "start_s": start_s, "time_shares": None}
                )
        self._overhead_s = time.perf_counter() - began - job.seconds * len(settings)

    def _too_costly(self, settings: Sequence[Setting], deadline: float) -> str | None:
        if self.job.budget_s is None or not self.results:
            return None
        last, envs = self.results[-1], settings[0].envs
        if envs / last["envs"] * last["memory_mb"] * 1e6 > psutil.virtual_memory().available:
            return "might not fit in memory; name it with --envs to try it"
        growth = max(1, envs / last["envs"])
        # Its start is paid for again if it is the one whose time is shared out.
        cost_s = (growth + 1) * self._overhead_s
        if time.monotonic() + cost_s + self.job.seconds * len(settings) > deadline:
            return "would take too long; name it with --envs to try it"
        return None


def _headline(error: Exception) -> str:
    return str(error).partition("\n")[0]


def rate(result: Mapping[str, Any]) -> float:
    return float(result["env_steps_per_s"]["median"])


def recommendations(results: Sequence[Result]) -> list[Result]:
    """The setting to use. If that is first-ready, the best lock-step one comes before it."""
    best = _simplest(results)
    lock_step = [result for result in results if result["mode"] == LOCK_STEP]
    return [_simplest(lock_step), best] if lock_step and best["mode"] == FIRST_READY else [best]


def _simplest(results: Sequence[Result]) -> Result:
    enough = _AS_GOOD * max(map(rate, results))
    return min(
        (result for result in results if rate(result) >= enough),
        key=lambda result: (MODES.index(result["mode"]), result["envs"], result["workers"]),
    )


def make_line(job: Job, setting: Setting) -> str:
    words = [repr(job.game), f"num_envs={setting.envs}", f"workers={setting.workers}"]
    if job.game_kwargs:
        words.append(f"game_kwargs={dict(job.game_kwargs)!r}")
    if job.max_episode_steps:
        words.append(f"max_episode_steps={job.max_episode_steps}")
    if job.autoreset is not Autoreset.SAME_STEP:
        words.append(f"autoreset={job.autoreset.value!r}")
    return f"vecenv.make({', '.join(words)})"
