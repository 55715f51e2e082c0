"""Throughput over gRPC and on Ray, against local workers. Prints JSON.

    python benchmarks/remote.py [--only grpc|delay|ray] [--rounds N] [--seconds S]

The sides of each ratio take turns, and a ratio is the median over the rounds. Ray is measured only
where it is installed and nothing but loopback is up, since it probes an outside address as it
starts. After `tests/suites/run ray`:

    unshare --net --map-root-user sh -c \\
      'ip link set lo up && ~/.cache/vecenv/venvs/ray/bin/python benchmarks/remote.py'
"""

import argparse
import contextlib
import importlib.util
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import vecenv

HERE = Path(__file__).resolve().parent
sys.path += [str(HERE.parent / "tests/support"), str(HERE.parent / "tests/suites/ray")]

import local_cluster  # noqa: E402
from serving import Relay, Server  # noqa: E402

SPREAD, NO_OP = "pettingzoo:simple_spread", "python:workloads.NoOp"
ENVS = 64
# While one worker's answer and next actions travel, the others must have steps to play.
FIRST_READY_WORKERS = 8


def lock_step(envs, seconds):
    envs.reset()
    actions = envs.sample_actions()  # legal throughout, in both games
    for _ in range(5):
        envs.step(actions)
    steps, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds:
        steps += len(envs.step(actions).env_ids)
    return steps / elapsed


def first_ready(envs, seconds):
    batch = envs.reset()
    actions = envs.sample_actions()
    steps, began = 0, time.perf_counter()
    while time.perf_counter() - began < seconds:
        envs.send(actions[batch.env_ids], batch.env_ids)
        batch = envs.recv(1)
        steps += len(batch.env_ids)
    if under_way := envs.num_envs - len(batch.env_ids):
        steps += len(envs.recv(under_way).env_ids)
    return steps / (time.perf_counter() - began)


def compare(play, makers, options):
    """Env steps a second for each runner, and as a share of the first's."""
    with contextlib.ExitStack() as stack:
        runners = {name: stack.enter_context(make()) for name, make in makers.items()}
        rates = {name: [] for name in runners}
        for _ in range(options.rounds):
            for name, envs in runners.items():
                rates[name].append(play(envs, options.seconds))
        faults = {name: envs.stats.summary()["faults"] for name, envs in runners.items()}
    base = next(iter(rates.values()))
    return {
        name: {
            "steps_per_s": round(statistics.median(own)),
            "ratio": round(statistics.median(a / b for a, b in zip(own, base, strict=True)), 3),
            "rounds": list(map(round, own)),
            "faults": faults[name],
        }
        for name, own in rates.items()
    }


def over_grpc(options):
    with Server(SPREAD, NO_OP, path=HERE) as server:
        return {
            game: compare(
                lock_step,
                {
                    "local": lambda game=game: vecenv.make(game, ENVS, seed=0),
                    "grpc": lambda game=game: vecenv.connect(server.address, game, ENVS, seed=0),
                },
                options,
            )
            for game in (SPREAD, NO_OP)
        }


@contextlib.contextmanager
def relay(port, round_trip_ms):
    """In a process of its own, so that it does not wait for the client's interpreter."""
    command = [sys.executable, __file__, "--relay", str(port), str(round_trip_ms)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process.stdout.readline().decode().strip()


def with_delay(options):
    def connect(address):
        return lambda: vecenv.connect(address, SPREAD, ENVS, workers=FIRST_READY_WORKERS, seed=0)

    with (
        Server(SPREAD, "--insecure") as server,
        relay(server.port, 5) as near,
        relay(server.port, 10) as far,
    ):
        addresses = {"direct": server.address, "5_ms_round_trip": near, "5_ms_each_way": far}
        makers = {name: connect(address) for name, address in addresses.items()}
        return {SPREAD: compare(first_ready, makers, options), "workers": FIRST_READY_WORKERS}


def on_ray(options):
    if importlib.util.find_spec("ray") is None or not local_cluster.only_loopback():
        return {"not_measured": "needs Ray, in a network namespace with only loopback"}
    makers = {
        "local": lambda: vecenv.make(SPREAD, ENVS, workers=2, seed=0),
        "ray": lambda: vecenv.make(SPREAD, ENVS, workers=2, seed=0, backend="ray"),
    }
    with local_cluster.cluster(HERE):
        return {SPREAD: compare(lock_step, makers, options), "nodes": 2}


def main():
    parts = {"grpc": over_grpc, "delay": with_delay, "ray": on_ray}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=1.0, help="of each runner's turn")
    parser.add_argument("--relay", nargs=2, type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.relay:
        with Relay(options.relay[0], options.relay[1] / 2000) as running:
            print(running.address, flush=True)
            sys.stdin.read()
        return
    chosen = [options.only] if options.only else parts
    print(json.dumps({"envs": ENVS, **{name: parts[name](options) for name in chosen}}, indent=2))


if __name__ == "__main__":
    main()
