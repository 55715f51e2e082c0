"""Shows where a step's time goes, and writes two blocks of docs/performance.md.

The first block times the stages of a lock-step, by wrapping two private methods in forked workers.
The second sets two workers against a plain loop in turns too short for the machine to drift.
"""

import contextlib
import mmap
import statistics
import time
from unittest import mock

import numpy as np
import report
from environments import ROOT
from runners import loops, ours
from trial import touch
from workloads import WORKLOADS

import vecenv
from vecenv.stepper.game_calls import PerEnvGames, SharedBatchedGame

STEPS, PAIRS = 6000, 300
CASES = [
    ("No-op, two workers", "no-op", "Game", {"workers": 2}),
    ("No-op, in process", "no-op", "Game", {"workers": 0}),
    ("Batched, in process", "no-op", "BatchedGame", {"workers": 0, "copy": False}),
    ("Pixels, two workers", "pixels", "Game", {"workers": 2}),
    ("Pixels, in process", "pixels", "Game", {"workers": 0}),
]
STAGES = ["Send", "Games", "Packing", "Hand-over", "Batch", "Caller reads", "Total"]


def _timed(method, seconds):
    """Adds each call's time to `seconds[0]` for the first worker, and `[1]` for the second."""

    def timed(cohort, envs, *args):
        began = time.perf_counter()
        result = method(cohort, envs, *args)
        seconds[envs.ids[0] > 0] += time.perf_counter() - began
        return result

    return timed


def stages_us(workload, interface, settings):
    """The mean time in each of `STAGES`. Games and packing are one worker's."""
    shared = memoryview(mmap.mmap(-1, 32)).cast("d")
    with contextlib.ExitStack() as stack:
        for cohort in (PerEnvGames, SharedBatchedGame):
            for name, seconds in (("step", shared[:2]), ("draft", shared[2:])):
                timed = _timed(getattr(cohort, name), seconds)
                stack.enter_context(mock.patch.object(cohort, name, timed))
        game = ours.game_for(workload, interface)
        envs = stack.enter_context(
            vecenv.make(game, workload.envs, start_method="fork", **settings)
        )
        envs.reset()
        drawn, marks, now = list(workload.draw_actions()), [], time.perf_counter
        for step in range(STEPS):
            began = now()
            envs.send(drawn[step % len(drawn)])
            sent = now()
            envs._scheduler.wait_for(envs._everyone.ids)
            answered = now()
            arrays = ours.read(workload, envs.step_wait())[2]
            presented = now()
            touch(arrays)
            marks.append((began, sent, answered, presented, now()))
    send, wait, batch, read = np.diff(marks).mean(axis=0)
    games, packing = (max(part) / STEPS for part in (shared[:2], shared[2:]))
    stages = [send, games, packing, wait - games - packing, batch, read]
    return [1e6 * stage for stage in (*stages, sum(stages))]


def against_plain_loop():
    workload = WORKLOADS["spread"]
    sides = [loops.bare(workload), ours.lock_step(workload, "PettingZoo", workers=2)]
    seconds = [[], []]
    for pair in range(PAIRS + 1):
        for side in (0, 1) if pair % 2 else (1, 0):
            began = time.perf_counter()
            for _ in range(workload.episode_steps):
                next(sides[side])
            seconds[side].append(time.perf_counter() - began)
    sides[1].close()
    plain, workers = (np.array(found[1:]) for found in seconds)  # the first turn builds the games
    low, median, high = statistics.quantiles(plain / workers)
    return (
        f"In {PAIRS} pairs of turns, each an episode long, two workers ran simple_spread at a "
        f"median of {median:.2f} times a plain loop's rate (quartiles {low:.2f} and {high:.2f}; "
        f"{plain.sum() / workers.sum():.2f} by total time)."
    )


def main():
    lines = [
        [title, *map(round, stages_us(WORKLOADS[workload], interface, settings))]
        for title, workload, interface, settings in CASES
    ]
    blocks = {"stages": report.table(["µs a step", *STAGES], lines), "pairs": against_plain_loop()}
    for name, text in blocks.items():
        print(text)
        report.write_between(ROOT / "docs/performance.md", name, text)


if __name__ == "__main__":
    main()
