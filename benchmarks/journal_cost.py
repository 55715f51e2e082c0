"""Times runners that keep a journal against the same runners without one.

With no names, it writes its table in docs/performance.md.

python benchmarks/journal_cost.py [NAME...]
"""

import functools

import pairs
import report
from environments import ROOT


def case(title, game, choose=None, envs=64, **settings):
    side = functools.partial(pairs.runner, game, choose=choose, **settings)
    return pairs.Case(title, envs, functools.partial(side, journal=True), "No journal", side)


CASES = {
    "battle": case("`mock:battle`", "mock:battle", pairs.first_legal),
    "battle-inline": case(
        "`mock:battle`, `workers=0`", "mock:battle", pairs.first_legal, workers=0
    ),
    "cartpole": case("CartPole", "gym:CartPole-v1"),
    "mpe": case("`mpe:simple_spread`", "mpe:simple_spread", envs=1024),
}

if __name__ == "__main__":
    if table := pairs.main(CASES):
        report.write_between(ROOT / "docs/performance.md", "journal", table)
