"""How far a run has come, and the plain ways of telling: lines of text and TensorBoard scalars."""

from __future__ import annotations

import abc
import math
import os
import time
from collections.abc import Mapping
from typing import Any

from vecenv.cli.terminal import echo
from vecenv.errors import pip_install, require
from vecenv.runner.runner import Runner
from vecenv.table.totals import MEANS

_LONGEST_SHARE = 0.03  # of a run's time that a watcher may take
_HEADLINE = (
    "steps",
    "steps_per_second",
    "episodes",
    "mean_return",
    "win_rate",
    "faults",
    "resumed",
)


class Clock:
    """Counts vector steps and seconds against their limits, from the end of the first reset."""

    def __init__(self, step_limit: int | None, limit_s: float | None) -> None:
        self.steps = 0
        self._step_limit = math.inf if step_limit is None else step_limit
        self._limit_s = limit_s or math.inf
        self.start()

    def start(self) -> None:
        self._began = time.perf_counter()

    @property
    def elapsed_s(self) -> float:
        return time.perf_counter() - self._began

    @property
    def fraction(self) -> float:
        by_steps = self.steps / self._step_limit if self._step_limit else 1.0
        return min(max(by_steps, self.elapsed_s / self._limit_s), 1.0)

    def summary(self, envs: Runner) -> dict[str, Any]:
        summary = envs.stats.summary()
        return {**summary, "steps_per_second": summary["steps"] / self.elapsed_s}


def figures(summary: Mapping[str, Any]) -> dict[str, str]:
    """A summary's names and numbers as people read them."""
    return {key.replace("_", " "): _spell(key, value) for key, value in summary.items()}


def headline(summary: Mapping[str, Any]) -> dict[str, str]:
    return figures({key: summary[key] for key in _HEADLINE if key in summary})


def _spell(key: str, value: float | None) -> str:
    if value is None or math.isnan(value):
        return "-"
    if key == "win_rate":
        return f"{value:.1%}"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.4g}"


class Watcher(abc.ABC):
    """Something that is shown a run every so often."""

    def __init__(self, interval_s: float, first_s: float) -> None:
        self._interval_s = interval_s
        self._due_s = first_s

    def show_if_due(self, envs: Runner, clock: Clock) -> None:
        if (began_s := clock.elapsed_s) >= self._due_s:
            cpu_s = time.thread_time()
            self.show(envs, clock)
            pause_s = (time.thread_time() - cpu_s) / _LONGEST_SHARE
            self._due_s = began_s + max(self._interval_s, pause_s)

    @abc.abstractmethod
    def show(self, envs: Runner, clock: Clock) -> None: ...


class Lines(Watcher):
    """For a pipe or a file. A long run's lines come more and more rarely."""

    def __init__(self) -> None:
        super().__init__(2.0, 2.0)

    def show(self, envs: Runner, clock: Clock) -> None:
        parts = [f"{name} {value}" for name, value in headline(clock.summary(envs)).items()]
        echo(f"{clock.elapsed_s:4.0f} s {clock.fraction:4.0%}  {'  '.join(parts)}")
        self._interval_s = min(max(2.0, clock.elapsed_s / 10), 60.0)


class Scalars(Watcher):
    """Scalars of the run so far under `total/` and `by_tag/`, and of its end under `recent/`."""

    def __init__(self, folder: str) -> None:
        super().__init__(1.0, 1.0)
        module = require("tensorboardX", f"run: {pip_install('tensorboardX')}")
        # Absolute, or the writer would take s3:... for a cloud address. The suffix keeps two
        # runs that start within a second from writing to one file.
        self._writer = module.SummaryWriter(
            os.path.abspath(folder), flush_secs=5, filename_suffix=f".{os.urandom(4).hex()}"
        )

    def __enter__(self) -> Scalars:
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.close()

    def show(self, envs: Runner, clock: Clock) -> None:
        total, recent = clock.summary(envs), envs.stats.recent()
        scalars = {f"total/{key}": value for key, value in total.items()}
        for key in recent.keys() & MEANS:
            scalars[f"recent/{key}"] = recent[key]
        for tag, summary in envs.stats.by_tag().items():
            for key in summary.keys() & {"episodes", *MEANS}:
                scalars[f"by_tag/{key}/{tag}"] = summary[key]
        for name, value in scalars.items():
            if math.isfinite(value):
                self._writer.add_scalar(name, value, total["steps"])
