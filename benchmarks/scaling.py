"""Measures how vecenv scales, and writes scaling.json and its table in docs/performance.md.

Each claim is measured in a fresh process, with default settings.
"""

import argparse
import concurrent.futures
import contextlib
import functools
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import report
from environments import HERE, ROOT
from workloads import EPISODE_STEPS, NoOp

import vecenv
from vecenv.bench.machine import describe_machine, machine_in_words
from vecenv.bench.timing import memory_bytes
from vecenv.store.draft import Draft

VERSION = 1


def fresh(function, *args):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def claim(text, figure, **measured):
    return {"claim": text, "figure": figure, "measured": measured}


def step_costs_s(runners, rounds):
    """The median cost of a vector step in each runner. They take turns, an episode at a time."""
    with contextlib.ExitStack() as stack:
        runners = [stack.enter_context(vecenv.make(**settings, seed=0)) for settings in runners]
        drawn = [envs.sample_actions(envs.reset()) for envs in runners]
        costs = [[] for _ in runners]
        for _ in range(rounds + 1):
            for envs, actions, found in zip(runners, drawn, costs, strict=True):
                began = time.perf_counter()
                for _ in range(EPISODE_STEPS):
                    batch = envs.step(actions)
                    batch.obs, batch.avail_actions, batch.state  # noqa: B018 - made on demand
                found.append((time.perf_counter() - began) / EPISODE_STEPS)
    return [statistics.median(found[1:]) for found in costs]


def _cost_ratio(text, small, large, quick):
    costs = step_costs_s([small, large], 1 if quick else 9)
    low, high = (1e6 * c / s["num_envs"] for c, s in zip(costs, (small, large), strict=True))
    figure = f"{high / low:.2f} times ({high:.1f} against {low:.1f} µs)"
    return claim(text, figure, us=[low, high])


def envs(quick):
    sizes = [{"game": NoOp, "num_envs": count} for count in (64, 640)]
    return _cost_ratio("Cost of an env-step, 640 against 64 envs", *sizes, quick)


def agents(quick):
    sizes = [{"game": functools.partial(NoOp, count), "num_envs": 64} for count in (8, 80)]
    return _cost_ratio("Cost of an env-step, 80 against 8 agents", *sizes, quick)


def caller(quick):
    """The part of a step that no number of cores can shorten. The caller sleeps meanwhile."""
    count, spent = 32_768, []
    with vecenv.make("mpe:simple_spread", count, workers=2) as runner:
        actions = runner.sample_actions(runner.reset())
        for _ in range(25 * (2 if quick else 12)):
            began = time.thread_time()
            runner.step_async(actions)
            sent = time.thread_time()
            time.sleep(0.03)
            woken = time.thread_time()
            runner.step_wait()
            spent.append(sent - began + time.thread_time() - woken)
    ns = 1e9 * statistics.mean(spent[25:]) / count
    text = f"The caller's own CPU time for an env-step of `mpe:simple_spread`, {count:,} envs"
    return claim(text, f"{ns:.0f} ns", ns=ns)


def _memory_mb(count):
    with vecenv.make(NoOp, count, max_episode_steps=3) as runner:
        actions = runner.sample_actions(runner.reset())
        for _ in range(7):  # through episode ends, so that every buffer has been written
            runner.step(actions)
        return memory_bytes() / 1e6


def memory(quick):
    few, some, many = counts = (100, 400, 700) if quick else (200, 3000, 10_000)
    sizes = [fresh(_memory_mb, count) for count in counts]
    lower, upper = 1e3 * np.diff(sizes) / np.diff(counts)
    figure = f"{lower:.1f} kB from {few} to {some:,} envs, {upper:.1f} kB from there to {many:,}"
    return claim("Memory for each added env", figure, mb=sizes)


def _family():
    us = psutil.Process()
    return [us, *us.children(recursive=True)]


def episodes(quick):
    total, sizes = 50_000 if quick else 1_000_000, []
    with vecenv.make(functools.partial(NoOp, 2), 250, max_episode_steps=1, family="smac") as runner:
        actions = runner.sample_actions(runner.reset())
        for goal in (total // 10, total):
            while runner.stats.summary()["episodes"] < goal:
                for _ in range(20):
                    runner.step(actions)
            # Private pages only: the share of common ones moves as other programs come and go.
            sizes.append(sum(process.memory_full_info().uss for process in _family()) / 1e6)
    figure = f"{sizes[0]:.1f} MB after {total // 10:,}, {sizes[1]:.1f} MB at the end"
    return claim(f"Private memory over {total:,} episodes", figure, mb=sizes)


def idle(quick):
    seconds = 2 if quick else 8
    with vecenv.make("mock:battle", 64) as runner:
        runner.step(runner.sample_actions(runner.reset()))
        processes = _family()
        before = sum(sum(process.cpu_times()[:2]) for process in processes)
        time.sleep(seconds)
        used_s = sum(sum(process.cpu_times()[:2]) for process in processes) - before
    percent = 100 * used_s / seconds
    text = "CPU while idle: caller, workers and keepers together"
    figure = f"{percent:.1f}% over {seconds} s"
    return claim(text, figure, percent=percent)


def _start_s():
    began = time.perf_counter()
    with vecenv.make("mock:battle", 64) as runner:
        runner.reset()
        return time.perf_counter() - began


def start(quick):
    times = [fresh(_start_s) for _ in range(1 if quick else 5)]
    median = statistics.median(times)
    text = "64 `mock:battle` envs built and reset"
    return claim(text, f"{median:.2f} s", seconds=times)


def imports(quick):
    script = "import time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"
    times = {"vecenv": [], "gymnasium": []}
    for _ in range(3 if quick else 16):
        for name, found in times.items():
            found.append(
                float(subprocess.check_output([sys.executable, "-c", script.format(name)]))
            )
    ours, theirs = (1e3 * statistics.median(found[1:]) for found in times.values())
    text = "`import vecenv` against `import gymnasium`"
    figure = f"{ours / theirs:.2f} times ({ours:.0f} against {theirs:.0f} ms)"
    return claim(text, figure, ms=[ours, theirs])


PARTS = {f.__name__: f for f in (envs, agents, caller, memory, episodes, idle, start, imports)}


def as_markdown(results):
    lines = [[found["claim"], found["figure"]] for found in results["parts"].values()]
    machine = machine_in_words(results["machine"])
    how = f"Measured by `python benchmarks/scaling.py` on {machine}."
    return f"{report.table(['What', 'Measured'], lines)}\n\n{how}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--only", action="append", choices=PARTS, metavar="PART", help=f"of {', '.join(PARTS)}")
    add("--quick", action="store_true", help="smaller and shorter; not saved")
    add("--into", type=Path, metavar="FOLDER", help="keep both files here instead")
    arguments = parser.parse_args()
    path = (arguments.into or HERE) / "scaling.json"
    results = {"version": VERSION, "vecenv": vecenv.__version__, "machine": describe_machine()}
    old = json.loads(path.read_text()) if path.exists() else {}
    parts = old["parts"] if results.items() <= old.items() else {}
    for name in arguments.only or PARTS:
        print(f"measuring {name}", file=sys.stderr, flush=True)
        parts[name] = fresh(PARTS[name], arguments.quick)
    results["parts"] = {name: parts[name] for name in PARTS if name in parts}
    print(text := as_markdown(results))
    if not arguments.quick:
        path.parent.mkdir(parents=True, exist_ok=True)
        with Draft(path) as draft:
            draft.write_text(json.dumps(results, indent=1) + "\n")
        report.write_between((arguments.into or ROOT / "docs") / "performance.md", "scaling", text)


if __name__ == "__main__":
    # Without cached bytecode, start-up and imports would be timed with the compiler's work in them.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    main()
