"""Times one runner: `trial.py MODULE` answers each line of JSON on stdin with one on stdout.

The process imports the runner once and then only sleeps. Each trial runs in a fork of it, which is
gone, workers and all, before the answer is given.
"""

import contextlib
import gc
import importlib
import importlib.metadata
import json
import multiprocessing
import os
import signal
import sys
import time
import traceback

import numpy as np
from workloads import WORKLOADS

DEADLINE_S = 180
WARM_UP_SHARE = 0.2
# The longest that a trial goes on to finish its episodes, as a multiple of the time asked for.
PATIENCE = 2


def touch(arrays):
    """Read every value, as a trainer would. Data that another core wrote is not free to read."""
    for array in arrays.values():
        np.maximum.reduce(array, None)


def check(workload, envs, arrays):
    """Refuse to time a runner that delivers less than the workload's data."""
    sizes = {name: array.size for name, array in arrays.items()}
    masks = workload.actions * workload.masked
    wanted = {
        "obs": workload.agents * (workload.obs_size + (0 if "masks" in arrays else masks)),
        "rewards": workload.agents,
        "done": 1,
    }
    optional = {"masks": workload.agents * masks, "state": workload.state_size}
    wanted.update({name: size for name, size in optional.items() if name in arrays})
    if sizes != {name: size * envs for name, size in wanted.items()} or not arrays["obs"].any():
        raise ValueError(f"got {sizes} values for {envs} envs; each should have {wanted}, not zero")


def measure(workload, batches, seconds, envs=None, ready=lambda: None):
    """Env-steps per second, over whole episodes unless a runner is too slow for that."""
    count, _, arrays = next(batches)
    if arrays:
        check(workload, count, arrays)
    ready()
    envs = envs or workload.envs
    lap = envs * (workload.episode_steps or 1)
    # Through the first episode's end if that is near, since a first time costs more than the rest.
    began, total = time.perf_counter(), 0
    while (share := (time.perf_counter() - began) / seconds) < WARM_UP_SHARE or (
        total <= lap and share < 1
    ):
        _, steps, arrays = next(batches)
        touch(arrays)
        total += steps
    total, episodes, goal = 0, 0, None
    began = time.perf_counter()
    for _, steps, arrays in batches:
        touch(arrays)
        total += steps
        episodes += np.count_nonzero(arrays.get("done", 0))
        elapsed = time.perf_counter() - began
        if elapsed >= seconds:
            goal = goal or -(-total // lap) * lap
            if total >= goal or elapsed >= PATIENCE * seconds:
                break
    if arrays and workload.episode_steps and abs(episodes - total / workload.episode_steps) > envs:
        raise ValueError(f"{episodes} episodes ended in {total} steps, so steps were miscounted")
    return {"rate": float(total / elapsed), "fields": sorted(arrays)}


def measure_together(workload, drive, seconds, loops):
    """The summed rate of independent loops, each a process with its share of the envs."""
    context = multiprocessing.get_context("fork")
    barrier, rates, stop = context.Barrier(loops), context.SimpleQueue(), context.Event()

    def loop(share):
        batches = drive(workload, share, loops)
        envs = len(range(share, workload.envs, loops))
        rates.put(measure(workload, batches, seconds, envs, barrier.wait)["rate"])
        while not stop.is_set():  # or the last loop would have the machine to itself
            next(batches)

    for share in range(loops):
        context.Process(target=loop, args=(share,)).start()
    total = sum(rates.get() for _ in range(loops))
    stop.set()
    return {"rate": total, "fields": []}


def run(module, workload, driver, seconds, settings, seed):
    workload, drive = WORKLOADS[workload]._replace(action_seed=seed), getattr(module, driver)
    if "loops" in settings:
        return measure_together(workload, drive, seconds, settings["loops"])
    with contextlib.closing(drive(workload, **settings)) as batches:
        return measure(workload, batches, seconds)


def run_forked(module, request):
    ours, theirs = multiprocessing.Pipe()
    if not (pid := os.fork()):
        os.setpgid(0, 0)
        try:
            reply = run(module, **request)
        except BaseException:
            reply = {"error": traceback.format_exc()}
        for child in multiprocessing.active_children():
            child.kill()
            child.join()
        theirs.send(reply)
        os._exit(0)
    theirs.close()
    try:
        return ours.recv() if ours.poll(DEADLINE_S) else {"error": f"no end in {DEADLINE_S} s"}
    except EOFError:
        return {"error": "the trial's process died"}
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def versions(names):
    found = {}
    for name in names:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def main(name):
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # games and peers print
    module = importlib.import_module(f"runners.{name}")
    for line in sys.stdin:
        request = json.loads(line)
        if "versions" in request:
            reply = versions(request["versions"])
        else:
            if request["workload"] == "spread":
                WORKLOADS["spread"].build()  # to import it once
            gc.freeze()  # so that no runner pays for collections that walk through torch
            reply = run_forked(module, request)
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    main(sys.argv[1])
