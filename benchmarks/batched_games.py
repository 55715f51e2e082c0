"""Sets batched games under vecenv beside themselves, and writes a table in docs/performance.md.

    python benchmarks/batched_games.py [CASE ...] [--pairs 41] [--seconds 0.15]

The table is written only when every case has run.
"""

import functools
import itertools

import numpy as np
import pairs
import report
from environments import ROOT
from numpy_spread import NumpySpread
from pairs import Case

import vecenv
from vecenv.games import mpe
from vecenv.rollout import Collector, gae
from vecenv.table.batch_arrays import allocate

STEPS = 25  # an episode of each of these games


def _drawn(build, count):
    with vecenv.make(build, count, workers=0) as envs:
        return itertools.cycle(pairs.drawn_for(envs))


def alone(build, count):
    game, rows, drawn = build(), np.arange(count), _drawn(build, count)
    game.attach(allocate(game.spec, count)[0])
    nothing = [None] * count
    game.reset(rows, range(count), nothing)
    while True:
        for actions in itertools.islice(drawn, STEPS):
            game.step(rows, actions)
        yield game.reset(rows, nothing, nothing)


def stepping(build, count):
    drawn = _drawn(build, count)
    with vecenv.make(build, count, workers=0, seed=0) as envs:
        envs.reset()
        while True:
            for actions in itertools.islice(drawn, STEPS):
                envs.step(actions)
            yield


def collecting(build, count):
    drawn, values = _drawn(build, count), np.zeros((STEPS, count), np.float32)
    with vecenv.make(build, count, workers=0, seed=0) as envs:
        collector = Collector(envs, lambda batch: next(drawn))
        while True:
            yield gae(collector.collect(STEPS), values, values[0], values)


GAMES = {
    "spread": ("`mpe:simple_spread`", 8192, mpe.resolve("simple_spread", {})),
    "few": ("`mpe:simple_spread`", 32, mpe.resolve("simple_spread", {})),
    "continuous": (
        "`mpe:simple_spread`, continuous",
        8192,
        mpe.resolve("simple_spread", {"continuous_actions": True}),
    ),
    "groups": ("`mpe:simple_tag`, two groups", 8192, mpe.resolve("simple_tag", {})),
    "numpy": ("simple_spread in numpy", 1024, NumpySpread),
}
WAYS = {"step": ("`step`", stepping), "rollout": ("a rollout and `gae`", collecting)}
CASES = {
    f"{game}-{way}": Case(
        f"{title}: {doing}",
        count,
        functools.partial(play, build),
        "The game alone",
        functools.partial(alone, build),
        steps=STEPS,
    )
    for game, (title, count, build) in GAMES.items()
    for way, (doing, play) in WAYS.items()
}

if __name__ == "__main__":
    if table := pairs.main(CASES):
        report.write_between(ROOT / "docs/performance.md", "batched games", table)
