"""Measures what supervision costs in throughput and memory.

    python benchmarks/supervision_cost.py [--pairs 400] [--seconds 0.1]

Two runners take short turns. One has deadlines, and watches its games' servers, which a supervisor
or the game itself has launched. The other has no deadlines, and its games disown the same servers.
The games do next to no work, which is the worst case. Workers run under a keeper in both, since
that cannot be turned off; it sleeps.
"""

import argparse
import json
import socket
import statistics
import subprocess
import sys
import time

import numpy as np
import psutil
from audited_game import SERVER, Digest, mix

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


class InProcess(Digest):
    def __init__(self):
        self.episode = 0

    def ask(self, digest, move):
        return mix(digest, move)

    def close(self):
        pass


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


def compare(watched_game, bare_game, options):
    size = {"num_envs": options.envs, "workers": options.workers, "seed": 0}
    with (
        vecenv.make(watched_game, **size) as watched,
        vecenv.make(bare_game, **size, **NO_DEADLINES) as bare,
    ):
        rates = {watched: [], bare: []}
        for envs in rates:
            envs.reset()
            steps_per_s(envs, options.seconds)
        for pair in range(options.pairs):
            for envs in (watched, bare) if pair % 2 else (bare, watched):
                rates[envs].append(steps_per_s(envs, options.seconds))
        costs = [100 * (1 - a / b) for a, b in zip(rates[watched], rates[bare], strict=True)]
        low, median, high = (round(cost, 1) for cost in statistics.quantiles(costs))
        return {
            "supervised_steps_per_s": round(statistics.median(rates[watched])),
            "unsupervised_steps_per_s": round(statistics.median(rates[bare])),
            "cost_percent": {"median": median, "quartiles": [low, high]},
            "mb_per_supervised_process": keepers_mb(watched),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pairs", type=int, default=400)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each turn")
    parser.add_argument("--envs", type=int, default=16)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    if options.pairs < 2:
        parser.error("quartiles need at least two pairs")
    results = {
        "deadlines": compare(InProcess, InProcess, options),
        "deadlines_and_launched_programs": compare(Launching, Unwatched, options),
        "deadlines_and_supervised_programs": compare(Digest, Unwatched, options),
    }
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
