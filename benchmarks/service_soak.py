"""Eight clients use one server while some are killed and replaced. Prints JSON.

    python benchmarks/service_soak.py [--seconds 300] [--pause-s 0]

Exits 1 unless the server's memory is flat, no living client met a fault, and nothing is left.
"""

import argparse
import itertools
import json
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

import vecenv

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests/support"))

from processes import until
from serving import Server

GAME = "mock:battle"
CLIENTS = 8
FLAT_MB = 5  # allowed growth from the second quarter of the run to the last


def play(address, pause_s):
    with vecenv.connect(address, GAME, 8, workers=1, max_restarts=0) as envs:
        envs.reset()
        while True:
            envs.step(envs.sample_actions())
            time.sleep(pause_s)


def soak(server, options):
    def start():
        command = [sys.executable, __file__, "--client", server.address]
        return subprocess.Popen([*command, "--pause-s", str(options.pause_s)])

    process, luck = psutil.Process(server.process.pid), random.Random(0)
    clients, samples, killed = [start() for _ in range(CLIENTS)], [], 0
    began = time.monotonic()
    try:
        for second in itertools.count(1):
            time.sleep(max(began + second - time.monotonic(), 0))
            samples.append((process.memory_info().rss / 2**20, process.num_fds()))
            if second >= options.seconds:
                break
            if second % options.kill_every_s == 0:
                victim = luck.randrange(CLIENTS // 2)  # the others run from first to last
                if clients[victim].poll() is None:
                    clients[victim].kill()
                    clients[victim].wait()
                    clients[victim], killed = start(), killed + 1
        failed = sum(client.poll() is not None for client in clients)
    finally:
        for client in clients:
            client.kill()
            client.wait()
    return samples, killed, failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--kill-every-s", type=int, default=10)
    parser.add_argument("--pause-s", type=float, default=0.0, help="after each client's step")
    parser.add_argument("--client", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.client:
        play(options.client, options.pause_s)
    if options.seconds < 4:
        parser.error("--seconds must be 4 or more")
    with Server(GAME) as server:
        samples, killed, failed = soak(server, options)
        until(lambda: not server.status()["clients"])
        stats, left = server.status()["games"][GAME]["stats"], len(server.descendants())
    size = len(samples) // 4
    quarters = [samples[start : start + size] for start in range(0, 4 * size, size)]
    memory = [round(statistics.median(mb for mb, _ in quarter), 1) for quarter in quarters]
    report = {
        "seconds": options.seconds,
        "pause_s": options.pause_s,
        "clients": CLIENTS,
        "clients_killed": killed,
        "clients_failed": failed,
        "steps": stats["steps"],
        "faults": stats["faults"],
        "server_mb_by_quarter": memory,
        "descriptors_by_quarter": [statistics.median(n for _, n in part) for part in quarters],
        "processes_left": left,
        "server_exit_code": server.process.returncode,
        "flat": memory[3] - memory[1] < FLAT_MB,
    }
    print(json.dumps(report, indent=2))
    sys.exit(
        int(not report["flat"] or any((failed, left, stats["faults"], server.process.returncode)))
    )


if __name__ == "__main__":
    main()
