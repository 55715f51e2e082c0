"""Times two sides in short turns in one process, so that the machine's drift cancels out.

A side is a generator that steps all of its envs once for each `next`, and reads every array.
"""

import argparse
import contextlib
import itertools
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import gymnasium
import numpy as np
import report
from trial import touch

import vecenv
from vecenv.bench.machine import describe_machine, machine_in_words
from vecenv.compiled import DESCRIPTION

DRAWN_STEPS = 101
HEADER = ["Game", "Envs", "Env-steps/s", "Against", "Ratio", "Quartiles"]


def drawn_actions(space, *shape):
    """The same actions for both sides, as arrays of `shape` and then the space's own."""
    rng, shape = np.random.default_rng(0), (DRAWN_STEPS, *shape)
    if isinstance(space, gymnasium.spaces.Discrete):
        return rng.integers(space.n, size=shape)
    return rng.uniform(space.low, space.high, (*shape, *space.shape)).astype(space.dtype)


def runner(game, count, choose=None, **settings):
    """The caller reads every array. `choose` picks from the masks, where actions must be legal."""
    with vecenv.make(game, count, seed=0, **settings) as envs:
        batch = envs.reset()
        for actions in itertools.cycle(drawn_for(envs)):
            batch = envs.step(actions if choose is None else choose(batch.avail_actions))
            yield touch(fields(batch, len(envs.spec.groups) > 1))


def drawn_for(envs):
    drawn = {
        name: drawn_actions(group.action_space, envs.num_envs, len(group.agents))
        for name, group in envs.spec.groups.items()
    }
    if len(drawn) == 1:
        return list(*drawn.values())
    return [dict(zip(drawn, step, strict=True)) for step in zip(*drawn.values(), strict=True)]


def fields(batch, grouped):
    arrays = {"rewards": batch.rewards, "done": batch.done}
    optional = {"state": batch.state}
    for name, part in batch.groups.items() if grouped else [("", batch)]:
        optional |= {f"obs {name}": part.obs, f"masks {name}": part.avail_actions}
    return arrays | {name: array for name, array in optional.items() if array is not None}


def first_legal(masks):
    return masks.argmax(-1)


class Case(NamedTuple):
    """`ours` and `theirs` take the number of envs, and give a side of `steps` steps a `next`.

    `shows_rate` is false where another table of the page has our rate on the same game.
    """

    title: str
    envs: int
    ours: Callable
    against: str
    theirs: Callable
    their_envs: int | None = None
    steps: int = 1
    shows_rate: bool = True


def steps_per_second(side, seconds):
    steps, began = 0, time.perf_counter()
    while (spent := time.perf_counter() - began) < seconds:
        next(side)
        steps += 1
    return steps / spent


def measure(case, pairs, seconds):
    """A line of the table."""
    counts = case.envs, case.their_envs or case.envs
    sides, rates = [case.ours(counts[0]), case.theirs(counts[1])], [[], []]
    with contextlib.closing(sides[0]), contextlib.closing(sides[1]):
        for side in sides:
            next(side)  # builds the games
        for pair in range(pairs):
            for side in (0, 1) if pair % 2 else (1, 0):
                rates[side].append(
                    counts[side] * case.steps * steps_per_second(sides[side], seconds)
                )
    against = case.against + (f", {case.their_envs} envs" if case.their_envs else "")
    return line(case.title, case.envs, rates[0], against, rates[1], case.shows_rate)


def line(title, envs, our_rates, against, their_rates, shows_rate=True):
    low, median, high = statistics.quantiles(np.divide(our_rates, their_rates))
    rate = report.figure(statistics.median(our_rates)) if shows_rate else ""
    return [title, envs, rate, against, _ratio(median), f"{_ratio(low)} to {_ratio(high)}"]


def show(cells):
    print("|", *[f"{cell} |" for cell in cells], flush=True)


def _ratio(value):
    return f"{value:.2f}" if value < 10 else report.figure(value)


def method(command, pairs, seconds):
    return (
        f"Measured by `python benchmarks/{command}` in {pairs} pairs of turns of {seconds:g} s, "
        f"on {machine_in_words(describe_machine())} ({DESCRIPTION})."
    )


def parse_arguments(names, pairs=41, seconds=0.15, parents=()):
    about = sys.modules["__main__"].__doc__.splitlines()[0]
    parser = argparse.ArgumentParser(description=about, parents=parents)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(names)}")
    parser.add_argument("--pairs", type=int, default=pairs)
    parser.add_argument("--seconds", type=float, default=seconds, help="the length of a turn")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"there is no {', '.join(sorted(unknown))}")
    if arguments.pairs < 2 or not arguments.seconds > 0:
        parser.error("quartiles need at least two pairs, of turns longer than 0 s")
    return arguments


def main(cases):
    """Prints a line for each case that the command line names. If that is all, gives the table."""
    arguments, lines = parse_arguments(cases), []
    for name in arguments.names or cases:
        lines.append(measure(cases[name], arguments.pairs, arguments.seconds))
        show(lines[-1])
    if arguments.names:
        return None
    how = method(Path(sys.argv[0]).name, arguments.pairs, arguments.seconds)
    return f"{report.table(HEADER, lines)}\n\n{how}"
