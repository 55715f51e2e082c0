"""Sets the built-in particle games beside mpe2's, and writes a table in docs/performance.md.

    python benchmarks/particles.py [CASE ...] [--pairs 41] [--seconds 0.15]

The table is written only when every case has run.
"""

import functools

import pairs
import report
from environments import ROOT
from pairs import Case, runner

from vecenv.games.mpe import GAMES

ENVS = 1024
# mpe2's rate is no higher with more envs, and one step of 1,024 would outlast a turn.
MPE2_ENVS = 64


def _against_mpe2(name):
    ours = functools.partial(runner, f"mpe:{name}")
    theirs = functools.partial(runner, f"pettingzoo:{name}")
    case = Case(f"`mpe:{name}`", ENVS, ours, f"`pettingzoo:{name}`", theirs, MPE2_ENVS)
    return case._replace(shows_rate=name != "simple_spread")


CASES = {name: _against_mpe2(name) for name in GAMES}

if __name__ == "__main__":
    if table := pairs.main(CASES):
        report.write_between(ROOT / "docs/performance.md", "particles", table)
