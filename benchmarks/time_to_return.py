"""Times the example MAPPO on both simple_spreads, and writes a table in docs/performance.md.

python benchmarks/time_to_return.py        (needs torch and mpe2)
"""

import json
import subprocess
import sys

import report
from environments import ROOT

from vecenv.bench.machine import describe_machine, machine_in_words

GAMES = ("mpe:simple_spread", "pettingzoo:simple_spread")
RETURN, STEPS, SEEDS = -19, 100_000, range(3)


def reached(game, seed):
    """When the mean return of the latest 100 training episodes first gets there."""
    command = [
        sys.executable,
        ROOT / "examples/mappo.py",
        game,
        f"--seed={seed}",
        f"--steps={STEPS}",
    ]
    output = subprocess.run(command, check=True, capture_output=True).stdout
    random, *training, _ = map(json.loads, output.splitlines())
    for line in training:
        if line["mean_return"] >= RETURN:
            return f"{line['seconds'] - random['seconds']:.1f} s ({line['steps']:,} steps)"
    return "not reached"


if __name__ == "__main__":
    lines = [[seed, *[reached(game, seed) for game in GAMES]] for seed in SEEDS]
    table = report.table(["Seed", *[f"`{game}`" for game in GAMES]], lines)
    machine = machine_in_words(describe_machine())
    how = f"Measured by `python benchmarks/time_to_return.py` on {machine}."
    print(table)
    report.write_between(ROOT / "docs/performance.md", "time to return", f"{table}\n\n{how}")
