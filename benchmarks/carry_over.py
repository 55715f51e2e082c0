"""Trains the example MAPPO on a built-in grid game, and evaluates that policy in the original.

    python benchmarks/carry_over.py        (needs torch, lbforaging and rware; about 20 minutes)

The same training runs on the original, with the two taking turns by update. It writes a table in
docs/performance.md, and fails if the two evaluations' intervals do not overlap.
"""

import runpy
import sys
import time

import report
import torch
from environments import ROOT

import vecenv
from vecenv.bench.machine import describe_machine, machine_in_words

STEPS = {"lbf:Foraging-8x8-2p-2f-coop": 1_500_000, "rware:rware-tiny-4ag-easy": 2_000_000}
ENVS, EPISODES, SEED = 256, 1024, 0
MAPPO = runpy.run_path(str(ROOT / "examples/mappo.py"))
HEADER = [
    *("Task", "Env-steps", "Training", "The same on `gym:`"),
    *("Random play", "Return", "The same policy in `gym:`", "Trained and played in `gym:`"),
]


def training(game, steps):
    """Yields the team after each update."""
    with vecenv.make(game, ENVS, seed=SEED) as envs:
        team = MAPPO["Team"](envs, normalise=True)
        for _ in MAPPO["train"](envs, team, steps):
            yield team


def train_in_turns(games, steps):
    """Gives the teams, and the seconds that each took."""
    runs = [training(game, steps) for game in games]
    teams, seconds, is_running = [None] * len(games), [0.0] * len(games), True
    while is_running:
        for side, run in enumerate(runs):
            torch.manual_seed(SEED)  # a run reads it once, and seeds each update from that
            began, team = time.perf_counter(), next(run, None)
            seconds[side] += time.perf_counter() - began
            teams[side], is_running = team or teams[side], team is not None
    return teams, seconds


def mean_return(game, team, seed):
    """The mean over agents and episodes, and half the width of its 95% interval."""
    torch.manual_seed(seed)
    with vecenv.make(game, ENVS, seed=seed) as envs:
        policy, device = (envs.sample_actions, None) if team is None else (team.act, "cpu")
        results = vecenv.evaluate(envs, policy, EPISODES, device=device)
    return results["mean_return"], results["mean_return_interval"][1] - results["mean_return"]


def compare(game, steps):
    """A line of the table, and whether the result has carried over."""
    original = f"gym:{game.partition(':')[2]}"
    (ours, theirs), seconds = train_in_turns([game, original], steps)
    # Each has seeds of its own, since equal seeds would give equal episodes.
    plays = [(game, None), (game, ours), (original, ours), (original, theirs)]
    results = [mean_return(*play, seed) for seed, play in enumerate(plays, SEED + 1)]
    (here, here_margin), (there, there_margin) = results[1:3]
    line = [f"`{game}`", f"{steps:,}", *[f"{each:.0f} s" for each in seconds]]
    line += [f"{mean:.3f} ± {margin:.3f}" for mean, margin in results]
    print(*line, sep=" | ", flush=True)
    return line, abs(here - there) <= here_margin + there_margin


if __name__ == "__main__":
    torch.set_num_threads(1)  # as in the example
    lines, agreements = zip(*[compare(game, steps) for game, steps in STEPS.items()], strict=True)
    how = (
        f"Measured by `python benchmarks/carry_over.py` on {machine_in_words(describe_machine())}, "
        f"with one seed, {ENVS} envs and `--normalise`. The two trainings take turns by update. A "
        f"return is the mean over agents in {EPISODES:,} episodes, with its 95% interval."
    )
    table = report.table(HEADER, lines)
    report.write_between(ROOT / "docs/performance.md", "carry over", f"{table}\n\n{how}")
    sys.exit(None if all(agreements) else "a policy scores differently in the original")
