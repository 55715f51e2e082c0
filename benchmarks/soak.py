"""Runs with faults and recycling for ten minutes, and checks that nothing grows.

    python benchmarks/soak.py [--minutes 10] [--pause-ms 0]

Every row is checked. After a warm-up, the medians of the first and last thirds of the samples are
compared: for the trainer, for a worker that is never replaced, and for the whole process tree.
The exit status is 0 only if all are flat and nothing is left at the end.
"""

import argparse
import faulthandler
import json
import logging
import statistics
import sys
import time

import psutil
from audited_game import Auditor, Digest, expect

import vecenv
from vecenv.faults import Inject
from vecenv.supervisor.keeper import adopt_orphans

SAMPLES, WARM_UP = 120, 15
# The tree's figures depend on how far the leaky worker has got, and on restarts under way.
ALLOWED_GROWTH = {
    "trainer_mb": 2,
    "trainer_fds": 0,
    "steady_worker_mb": 2,
    "steady_worker_fds": 0,
    "tree_mb": 45,
    "tree_fds": 0,
    "tree_processes": 0,
}


def sample(steady):
    us = psutil.Process()
    tree = []
    for process in us.children(recursive=True):
        try:
            tree.append((process.memory_info().rss, process.num_fds()))
        except psutil.Error:  # it has just ended
            continue
    return {
        "trainer_mb": us.memory_info().rss / 2**20,
        "trainer_fds": us.num_fds(),
        "steady_worker_mb": steady.memory_info().rss / 2**20,
        "steady_worker_fds": steady.num_fds(),
        "tree_mb": sum(rss for rss, _ in tree) / 2**20,
        "tree_fds": sum(fds for _, fds in tree),
        "tree_processes": len(tree),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--pause-ms", type=float, default=0, help="after each step, to go gently")
    options = parser.parse_args()
    logging.getLogger("vecenv").setLevel(logging.ERROR)
    adopt_orphans()
    # Of the three workers, the first only loses games, the second dies, and the third leaks.
    faults = [
        Inject("lose", probability=3e-4),
        Inject("raise", phase="reset", probability=3e-4),
        Inject("crash", probability=2e-4, env_ids=[2, 3]),
        Inject("hang", probability=2e-5, env_ids=[2, 3]),
        Inject("leak", phase="reset", leak_mb=0.03, env_ids=[4, 5]),
    ]
    samples, restarts = [], {}
    with vecenv.make(
        Digest,
        6,
        workers=3,
        seed=0,
        transforms=faults,
        on_error="restart",
        step_timeout_s=3,
        recycle_above_mb=130,
    ) as envs:
        auditor = Auditor(envs, 0, lock_step=True)
        steady = psutil.Process(envs.processes()[0].pid)
        began = time.monotonic()
        while len(samples) < SAMPLES:
            faulthandler.dump_traceback_later(120 + options.minutes * 60 / SAMPLES, exit=True)
            while time.monotonic() - began < options.minutes * 60 * (len(samples) + 1) / SAMPLES:
                auditor.send()
                auditor.receive()
                time.sleep(options.pause_ms / 1000)
            samples.append(sample(steady))
        auditor.check_totals()
        for info in envs.processes():
            if info.kind == "worker":
                restarts.update(dict.fromkeys(info.env_ids, info.restarts))
    faulthandler.cancel_dump_traceback_later()
    expect("what is left running", psutil.Process().children(recursive=True), [])

    third = (SAMPLES - WARM_UP) // 3
    ends = samples[WARM_UP : WARM_UP + third], samples[-third:]
    medians = {
        name: [round(statistics.median(one[name] for one in end), 1) for end in ends]
        for name in ALLOWED_GROWTH
    }
    summary = envs.stats.summary()
    counts = {key: summary[key] for key in ("steps", "episodes", "faults")}
    counts.update(workers_lost=restarts[2], workers_recycled=restarts[4])
    problems = [f"{name} grew" for name, (a, b) in medians.items() if b - a > ALLOWED_GROWTH[name]]
    problems += [f"no {name}: run for longer" for name, count in counts.items() if not count]
    print(json.dumps({**counts, "first_and_last": medians, "problems": problems}, indent=2))
    sys.exit(bool(problems))


if __name__ == "__main__":
    main()
