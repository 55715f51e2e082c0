"""Measures what supervision costs in throughput and memory.

    python benchmarks/supervision_cost.py [--rounds 80] [--turns 15] [--seconds 0.03]

Runners take short turns. The bare one has no deadlines, and its games disown their servers. The
games do next to no work. What cannot be turned off is in all of them, and so in no figure: the
workers' keepers, which sleep, and the search for newly launched programs.

Two runners that are alike differ by several percent for as long as they live, and by tens where the
scheduler may place their servers. So all share one CPU, each round builds them anew, and a second
bare runner shows what noise is left.
"""

import argparse
import contextlib
import json
import math
import os
import random
import socket
import statistics
import subprocess
import sys
import time

import numpy as np
import psutil
from audited_game import SERVER, Digest

import vecenv
from vecenv.supervisor.env_context import abandon_programs

NO_DEADLINES = dict.fromkeys(("step_timeout_s", "reset_timeout_s", "start_timeout_s"))


class Launching(Digest):
    def __init__(self):
        self.episode = 0
        code = SERVER.replace('"listening"', "server.getsockname()[1]")
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-c", code, "0"], stdout=subprocess.PIPE
        )
        self.client = socket.create_connection(("127.0.0.1", int(self.process.stdout.readline())))

    def close(self):
        self.client.close()
        self.process.kill()
        self.process.communicate()


class Unwatched(Launching):
    def __init__(self):
        super().__init__()
        abandon_programs(SystemExit())


RUNNERS = {
    "bare": (Unwatched, NO_DEADLINES),
    "bare_again": (Unwatched, NO_DEADLINES),
    "deadlines": (Unwatched, {}),
    "deadlines_and_launched_programs": (Launching, {}),
    "deadlines_and_supervised_programs": (Digest, {}),
}


def steps_per_s(envs, seconds):
    actions = np.zeros((envs.num_envs, 2), int)
    began, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < seconds:
        envs.step(actions)
        steps += envs.num_envs
    return steps / elapsed


def keepers_mb(envs):
    """Each supervised process, worker or game, costs the memory of its keeper."""
    kept = [info for info in envs.processes() if info.log_path]
    usage = [psutil.Process(info.pid).parent().memory_full_info() for info in kept]
    return {
        "resident": round(max(one.rss for one in usage) / 2**20, 1),
        "unshared": round(max(one.uss for one in usage) / 2**20, 1),
    }


def shuffled(names):
    return random.sample(list(names), len(names))


def one_round(options):
    """The rate of each runner, as the median of its turns."""
    with contextlib.ExitStack() as stack:
        runners, rates = {}, {name: [] for name in RUNNERS}
        for name in shuffled(RUNNERS):
            game, settings = RUNNERS[name]
            envs = vecenv.make(game, num_envs=options.envs, workers=1, seed=0, **settings)
            runners[name] = stack.enter_context(envs)
            envs.reset()
        for _ in range(options.turns):
            for name in shuffled(runners):
                rates[name].append(steps_per_s(runners[name], options.seconds))
    return {name: statistics.median(turns) for name, turns in rates.items()}


def cost_percent(rounds, name):
    costs = [100 * math.log(rates["bare"] / rates[name]) for rates in rounds]
    mean, error = statistics.mean(costs), statistics.stdev(costs) / len(costs) ** 0.5
    return {"mean": round(mean, 1), "two_standard_errors": round(2 * error, 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=80)
    parser.add_argument("--turns", type=int, default=15, help="for each runner in a round")
    parser.add_argument("--seconds", type=float, default=0.03, help="for each turn")
    parser.add_argument("--envs", type=int, default=8)
    options = parser.parse_args()
    if options.rounds < 2 or options.turns < 1:
        parser.error("it takes at least two rounds of one turn")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rounds = [one_round(options) for _ in range(options.rounds)]
    with vecenv.make(Digest, num_envs=1, workers=1) as envs:
        memory = keepers_mb(envs)
    results = {
        "bare_steps_per_s": round(statistics.median(rates["bare"] for rates in rounds)),
        "cost_percent": {name: cost_percent(rounds, name) for name in RUNNERS if name != "bare"},
        "mb_per_supervised_process": memory,
    }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
