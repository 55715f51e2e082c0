"""Sets the built-in grid games beside their originals, and writes a table in docs/performance.md.

    python benchmarks/grid_games.py [CASE ...] [--pairs 41] [--seconds 0.15]

The table is written only when every case has run.
"""

import functools

import pairs
import report
from environments import ROOT
from pairs import Case, runner

ENVS = 4096
# The originals' rates are no higher with more envs, and one step of 4,096 would outlast a turn.
ORIGINAL_ENVS = 64
FORAGING = "5x5-2p-1f 8x8-2p-2f-coop 2s-10x10-3p-3f 15x15-4p-3f 2s-19x19-9p-4f"
WAREHOUSES = "tiny-2ag small-4ag medium-6ag-hard large-19ag"
GAMES = [f"lbf:Foraging-{task}" for task in FORAGING.split()]
GAMES += [f"rware:rware-{task}" for task in WAREHOUSES.split()]


def against_original(name):
    ours = functools.partial(runner, name)
    theirs = functools.partial(runner, f"gym:{name.partition(':')[2]}")
    return Case(f"`{name}`", ENVS, ours, "`gym:`", theirs, ORIGINAL_ENVS)


if __name__ == "__main__":
    if table := pairs.main({name: against_original(name) for name in GAMES}):
        report.write_between(ROOT / "docs/performance.md", "grid games", table)
