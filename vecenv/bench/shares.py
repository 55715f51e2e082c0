"""Where the time goes. It is measured in a pass of its own, with a stopwatch around each game."""

from __future__ import annotations

import collections
import functools
import os
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from vecenv.bench.players import player_for
from vecenv.bench.settings import Job
from vecenv.factory import make_in_a_working_mode
from vecenv.games.registry import names
from vecenv.games.registry.building import GameBuilder
from vecenv.transforms.protocols import hooked

PARTS = ("game", "reset", "runner", "actions", "waiting")


class Reading(NamedTuple):
    """Seconds since a stopwatch was started. The CPU times are those of the stepping thread."""

    pid: int
    watch: int
    wall_s: float
    cpu_s: float
    game_s: float = 0.0
    reset_s: float = 0.0
    inside_cpu_s: float = 0.0


class Stopwatch:
    """Adds up the time in a game's steps and resets, beside the time that has passed."""

    def __init__(self) -> None:
        self._starts_after_reset = False
        self.start_watch()

    def start_watch(self) -> None:
        self._began, self._began_cpu = time.perf_counter(), time.thread_time()
        self._spent = {"step": 0.0, "reset": 0.0}
        self._inside_cpu_s = 0.0

    def start_watch_after_reset(self) -> None:
        self._starts_after_reset = True

    def read_watch(self) -> Reading:
        wall_s, cpu_s = time.perf_counter() - self._began, time.thread_time() - self._began_cpu
        game_s, reset_s = self._spent.values()
        return Reading(os.getpid(), id(self), wall_s, cpu_s, game_s, reset_s, self._inside_cpu_s)

    def enter(self, phase: str, rows: Iterable[int]) -> None:
        self._entered_cpu, self._entered = time.thread_time(), time.perf_counter()

    def leave(self, phase: str) -> None:
        self._spent[phase] += time.perf_counter() - self._entered
        self._inside_cpu_s += time.thread_time() - self._entered_cpu
        if self._starts_after_reset and phase == "reset":
            self._starts_after_reset = False
            self.start_watch()


def _build_timed(builder: GameBuilder, seed: int) -> Any:
    game, watch = builder(seed), Stopwatch()
    timed = hooked(game, watch.enter, watch.leave)
    for button in (watch.start_watch, watch.start_watch_after_reset, watch.read_watch):
        setattr(timed, button.__name__, button)  # for `call`, which reaches a wrapper's own
    return timed


def measure_shares(job: Job, mode: str, **settings: Any) -> dict[str, dict[str, float]]:
    """For the "caller", and the "workers" if there are any, shares of their time that sum to 1."""
    factory = functools.partial(_build_timed, GameBuilder(names.resolve(job.game, job.game_kwargs)))
    with make_in_a_working_mode(factory, **settings) as runner:
        runner.reset()
        # A call reaches only the playing game, and a reset brings on the next.
        for _ in range(settings["standby"]):
            runner.call("start_watch_after_reset")
            runner.reset()
        player = player_for(job, runner, mode)
        player.play(0)
        player.finish()
        player.actions_s = 0.0
        runner.call("start_watch")
        own = Stopwatch()
        player.play(job.seconds)
        player.finish()
        caller = own.read_watch()
        readings = runner.call("read_watch")
        for _ in range(settings["standby"]):
            runner.reset()
            readings += runner.call("read_watch")
    if not settings["workers"]:
        return {"caller": time_shares(readings, player.actions_s)}
    return {"caller": time_shares([caller], player.actions_s), "workers": time_shares(readings)}


def time_shares(readings: Sequence[Reading], actions_s: float = 0.0) -> dict[str, float]:
    """The runner's part is the CPU time spent outside games; what is left over is waiting."""
    by_process: dict[int, dict[int, Reading]] = collections.defaultdict(dict)
    for reading in readings:  # a batched game answers once for each of its envs
        by_process[reading.pid][reading.watch] = reading
    spent, wall_s = dict.fromkeys(PARTS, 0.0), 0.0
    for watches in by_process.values():
        longest = max(watches.values(), key=lambda reading: reading.wall_s)
        wall_s += longest.wall_s
        spent["runner"] += longest.cpu_s
        for reading in watches.values():
            spent["game"] += reading.game_s
            spent["reset"] += reading.reset_s
            spent["runner"] -= reading.inside_cpu_s
    spent.update(actions=actions_s, runner=max(0.0, spent["runner"] - actions_s))
    spent["waiting"] = max(0.0, wall_s - sum(spent.values()))
    return {part: seconds / sum(spent.values()) for part, seconds in spent.items()}
