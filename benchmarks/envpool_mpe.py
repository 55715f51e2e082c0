"""Sets `mpe:simple_spread` beside EnvPool's, and writes a table in docs/performance.md.

    python benchmarks/envpool_mpe.py [CASE ...] [--pairs 41] [--seconds 0.15]

It runs in the environment that peers/install_envpool.sh builds. The table is written only when
every case has run.
"""

import contextlib
import functools
import itertools
import statistics
import sys

import gymnasium
import numpy as np
import pairs
import report
from environments import ROOT
from pairs import Case, drawn_actions, fields, runner, steps_per_second
from trial import touch

import vecenv
from vecenv.hosts.cpus import usable_cpus

sys.path.append(str(ROOT / "tests/support"))

from serving import Server

GAME, AGENTS, MOVES = "mpe:simple_spread", 3, gymnasium.spaces.Discrete(5)
PEER = "EnvPool, in process"
SIDES = (
    "EnvPool steps in lock-step, has the number of threads that was quickest in a trial just "
    "before, and gets its actions as a dict with explicit player ids. Its rows are left in "
    "finishing order, and its steps that are spent on a reset count. On both sides the caller "
    "reads observations, state, rewards and flags."
)


def pool(count, threads):
    import envpool

    envs = envpool.make_gymnasium(
        "mpe2/simple_spread_v3", num_envs=count, num_threads=threads, seed=list(range(count))
    )
    ids = np.arange(count, dtype=np.int32)
    owners = np.repeat(ids, AGENTS)
    drawn = drawn_actions(MOVES, count * AGENTS).astype(np.int32)
    steps = [{"env_id": ids, "players": {"env_id": owners, "action": step}} for step in drawn]
    with contextlib.closing(envs):
        envs.reset()
        for actions in itertools.cycle(steps):
            obs, rewards, terminated, truncated, info = envs.step(actions)
            done = terminated | truncated
            yield touch({"obs": obs, "state": info["state"], "rewards": rewards, "done": done})


def best_pool(count):
    cpus = usable_cpus()
    choices = sorted({cpus, *[2**power for power in range(cpus.bit_length() + 1)]})
    sides = {threads: pool(count, threads) for threads in choices}
    rates = {threads: [] for threads in choices}
    for _ in range(8):
        for threads, side in sides.items():
            rates[threads].append(count * steps_per_second(side, 0.15))
    for side in sides.values():
        side.close()
    medians = {threads: round(statistics.median(own[1:])) for threads, own in rates.items()}
    print(f"EnvPool's env-steps/s by threads: {medians}", file=sys.stderr)
    yield from pool(count, max(medians, key=medians.get))


def served(count):
    with Server(GAME) as server, vecenv.connect(server.address, GAME, count, seed=0) as envs:
        envs.reset()
        for actions in itertools.cycle(list(drawn_actions(MOVES, count, AGENTS))):
            yield touch(fields(envs.step(actions), grouped=False))


CASES = {
    "default": Case(f"`{GAME}`", 1024, functools.partial(runner, GAME), PEER, best_pool),
    "inline": Case(
        f"`{GAME}`, `workers=0`", 16, functools.partial(runner, GAME, workers=0), PEER, best_pool
    ),
    "served": Case(f"`{GAME}`, over loopback gRPC", 1024, served, PEER, best_pool),
}


if __name__ == "__main__":
    if table := pairs.main(CASES):
        report.write_between(ROOT / "docs/performance.md", "envpool", f"{table} {SIDES}")
