"""Sets the built-in particle games beside mpe2's, and writes a table in docs/performance.md.

    python benchmarks/particles.py [CASE ...] [--pairs 41] [--seconds 0.15]

The table is written only when every case has run.
"""

import functools
import itertools

import numpy as np
import pairs
import report
from environments import ROOT
from numpy_spread import AGENTS, NumpySpread
from pairs import Case, drawn_actions, runner
from trial import touch

from vecenv.games.mpe import GAMES
from vecenv.table.batch_arrays import allocate

ENVS = 1024
# mpe2's rate is no higher with more envs, and one step of 1,024 would outlast a turn.
MPE2_ENVS = 64


def alone(count):
    """The game's own calls on its own arrays, which the caller reads where they are."""
    game, rows = NumpySpread(), np.arange(count)
    out, _ = allocate(game.spec, count)
    game.attach(out)
    game.reset(rows, range(count), [None] * count)
    for actions in itertools.cycle(list(drawn_actions(game.spec.action_space, count, AGENTS))):
        game.step(rows, actions)
        done = out.truncated[:, 0]
        if done.any():
            game.reset(ended := rows[done], [None] * len(ended), [None] * len(ended))
        arrays = {"obs": out.obs, "state": out.state, "masks": out.avail_actions}
        yield touch({**arrays, "rewards": out.rewards, "done": done})


def _against_mpe2(name):
    ours = functools.partial(runner, f"mpe:{name}")
    theirs = functools.partial(runner, f"pettingzoo:{name}")
    case = Case(f"`mpe:{name}`", ENVS, ours, f"`pettingzoo:{name}`", theirs, MPE2_ENVS)
    return case._replace(shows_rate=name != "simple_spread")


CASES = {name: _against_mpe2(name) for name in GAMES}
CASES["numpy"] = Case(
    "simple_spread in numpy, `workers=0`",
    ENVS,
    functools.partial(runner, NumpySpread, workers=0),
    "The game alone",
    alone,
)

if __name__ == "__main__":
    if table := pairs.main(CASES):
        report.write_between(ROOT / "docs/performance.md", "particles", table)
