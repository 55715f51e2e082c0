"""Measures one setting after another, within the budget."""

from __future__ import annotations

import functools
import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from vecenv.bench.advice import recommendations
from vecenv.bench.costs import Costs
from vecenv.bench.settings import Job, Result, Setting, in_order
from vecenv.bench.shares import measure_shares
from vecenv.bench.timing import measure, time_a_reset
from vecenv.bench.work import measure_work
from vecenv.errors import ConfigError, VecEnvError
from vecenv.factory import make_in_a_working_mode

BUDGET_S = 45.0
# Standbys are tried if resets can hold lock-step up for this share of the time.
_LARGE_SHARE = 0.2
# A swap is a message to another process and back, so it cannot beat a quicker reset.
_SLOW_RESET_S = 0.002


def resets_are_slow(reset_s: float, episodes_per_s: float) -> bool:
    return reset_s >= _SLOW_RESET_S and reset_s * episodes_per_s >= _LARGE_SHARE


class Sweep:
    """`progress` gets the share that is done, and what is under way.

    Args:
        for_slow_resets: More settings, which are added if the first shows that resets are slow.
            Nobody has asked for these, so their cost is judged even without a budget.

    Attributes:
        job: After `run`, with the mode of auto-reset that the game has needed.
    """

    def __init__(
        self,
        job: Job,
        settings: Sequence[Setting],
        progress: Callable[[float, str], None],
        for_slow_resets: Sequence[Setting] = (),
    ) -> None:
        self.results: list[Result] = []
        self.skipped: list[Result] = []
        self.job, self._settings, self._progress = job, list(settings), progress
        self._for_slow_resets = for_slow_resets
        self._rounds_done = 0
        self._costs = Costs()
        self._standby_refusal: str | None = None

    def run(self) -> None:
        """Raises if the first setting fails. A later one that fails is listed as skipped."""
        began = time.monotonic()
        while left := self._settings[len(self.results) + len(self.skipped) :]:
            settings = [each for each in left if each.sizes == left[0].sizes]
            reason = self._try(settings, time.monotonic() - began)
            measured = set(map(Setting.of, self.results))
            for setting in settings:
                if setting not in measured:
                    self.skipped.append({**setting._asdict(), "reason": reason})
            self._rounds_done = (len(self.results) + len(self.skipped)) * self.job.rounds
        if self.job.is_kept:
            for _, alike in itertools.groupby(self.results, lambda each: Setting.of(each).sizes):
                self._add_work(list(alike))
        for result in recommendations(self.results):
            self._show(f"{Setting.of(result)}: where the time goes")
            try:
                result["time_shares"] = self._shares(Setting.of(result))
            except VecEnvError as error:
                reason = f"where its time goes is unknown: {_headline(error)}"
                self.skipped.append({**Setting.of(result)._asdict(), "reason": reason})

    def _add_work(self, results: Sequence[Result]) -> None:
        """For the results of settings that share one runner."""
        first, modes = Setting.of(results[0]), [result["mode"] for result in results]
        self._show(f"{first}: CPU time")
        try:
            costs = measure_work(self.job, modes, **self._arguments(first))
        except VecEnvError as error:
            reason = f"its CPU time is unknown: {_headline(error)}"
            self.skipped += [{**Setting.of(each)._asdict(), "reason": reason} for each in results]
            return
        for result, cost in zip(results, costs, strict=True):
            result["cpu_time"] = cost

    def _try(self, settings: Sequence[Setting], spent_s: float) -> str | None:
        """Measure settings that share one runner. Give the reason if not all were measured."""
        first = settings[0]
        if first.standby and self._standby_refusal:
            return self._standby_refusal
        if reason := self._too_costly(settings, spent_s):
            if not self.results:
                raise ConfigError(f"{first} {reason}")
            return reason
        try:
            self._measure(settings)
        except VecEnvError as error:
            if not self.results:
                raise
            has_worked = any(result["standby"] for result in self.results)
            if first.standby and isinstance(error, ConfigError) and not has_worked:
                self._standby_refusal = _headline(error)  # larger ones would fare no better
            return _headline(error)
        return None

    def _too_costly(self, settings: Sequence[Setting], spent_s: float) -> str | None:
        if self.job.budget_s is not None:
            spare_s = self.job.budget_s - spent_s - self.job.seconds * len(settings)
            return self._costs.objection(settings[0], spare_s)
        if settings[0] in self._for_slow_resets:
            return self._costs.objection(settings[0], BUDGET_S)
        return None

    def _arguments(self, setting: Setting) -> dict[str, Any]:
        sizes = {"num_envs": setting.envs, "workers": setting.workers, "standby": setting.standby}
        return {**sizes, "seed": 0, "max_episode_steps": self.job.max_episode_steps}

    def _shares(self, setting: Setting) -> Any:
        return measure_shares(self.job, setting.mode, **self._arguments(setting))

    def _show(self, doing: str, rounds: int = 0) -> None:
        self._rounds_done += rounds
        self._progress(self._rounds_done / (len(self._settings) + 1) / self.job.rounds, doing)

    def _measure(self, settings: Sequence[Setting]) -> None:
        job, first, is_the_start = self.job, settings[0], not self.results
        self._show(str(first))
        began = time.perf_counter()
        arguments = self._arguments(first)
        with make_in_a_working_mode(job.game, game_kwargs=job.game_kwargs, **arguments) as runner:
            self.job = replace(job, autoreset=runner.autoreset)
            runner.reset()
            start_s = time.perf_counter() - began
            for setting in settings:
                advance = functools.partial(self._show, str(setting), 1)
                figures = measure(runner, setting.mode, job, advance)
                later = dict.fromkeys(("cpu_time", "time_shares"))
                self.results.append({**setting._asdict(), **figures, "start_s": start_s, **later})
            # The shares would show slow resets too, but only once the budget is spent.
            if is_the_start and self._for_slow_resets:
                reset_s = time_a_reset(runner, first.workers)
                if resets_are_slow(reset_s, self.results[0]["episodes"] / job.seconds):
                    self._settings = in_order([*self._settings, *self._for_slow_resets])
        overhead_s = time.perf_counter() - began - job.seconds * len(settings)
        self._costs.note(first, overhead_s, self.results[-1]["memory_mb"])


def _headline(error: Exception) -> str:
    return str(error).partition("\n")[0]
