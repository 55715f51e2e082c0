"""Measures standby games and first-ready rollouts, and writes tables in docs/performance.md.

    python benchmarks/slow_resets.py [PART ...] [--pairs 5] [--seconds 2]

The tables are written only when every part has run, which takes about eight minutes. The Football
and xuance parts run in the environments that `tests/suites/run football xuance` makes.

Turns are long, because standbys catch up while the other side has its turn.
"""

import contextlib
import functools
import importlib.util
import json
import logging
import os
import signal
import statistics
import subprocess
import sys
import time

import numpy as np
import pairs
import report
from audited_game import SERVER, Auditor, Digest
from environments import CACHE, HERE, ROOT
from eventful import Eventful, SlowResets
from pairs import Case, runner
from workloads import Football

import vecenv
from vecenv.rollout import Collector

ENVS, ROLLOUT_STEPS = 16, 128
LAUNCH_S, DYING_ENVS = 2, 4
# Each of the three classes' workers imports torch.
MAPPO_ENVS = 8
DEATHS_HEADER = ["What is killed", "To its env's next step, `standby=1`", "With no standby"]


def rollouts(count, **settings):
    def policy(batch):
        return pairs.first_legal(batch.avail_actions)

    with vecenv.make(SlowResets, count, workers=count, seed=0) as envs:
        collector = Collector(envs, policy, **settings)
        while True:
            yield collector.collect(ROLLOUT_STEPS)


def lock_step(count, game=SlowResets, **settings):
    return runner(game, count, workers=count, **settings)


class InstantResets(SlowResets):
    reset = Eventful.reset


def _with_standby(title, plain, count, standby):
    ours = functools.partial(plain, standby=standby)
    return Case(f"{title}, `standby={standby}`", count, ours, "No standby", plain)


SLOW_RESETS = {
    **{
        f"standby-{k}": _with_standby("SlowResets in lock-step", lock_step, ENVS, k) for k in (1, 2)
    },
    "limit": Case(
        "The limit: the same steps, with resets that take no time",
        ENVS,
        functools.partial(lock_step, game=InstantResets),
        "SlowResets, no standby",
        lock_step,
    ),
    "first-ready": Case(
        f"SlowResets, `Collector(first_ready=True)`, T = {ROLLOUT_STEPS}",
        ENVS,
        functools.partial(rollouts, first_ready=True),
        "The `Collector` in lock-step",
        rollouts,
        steps=ROLLOUT_STEPS,
    ),
}
# A reset that computes needs an idle core, which a small machine has only beside one env.
FOOTBALL = {
    name: _with_standby(
        "Football in lock-step",
        functools.partial(runner, f"football:{Football.SCENARIO}"),
        count,
        1,
    )
    for name, count in (("football", 8), ("football-1", 1))
}


class SlowLaunch(Digest):
    server_code = f"import time; time.sleep({LAUNCH_S})\n{SERVER}"


def seconds_to_next_step(auditor, kind):
    """Kills env 0's playing process of that kind. Its faulted row does not count as a step."""
    envs = auditor.envs
    (pid,) = [
        p.pid for p in envs.processes() if (p.kind, p.env_ids, p.standby) == (kind, (0,), False)
    ]
    cuts, began = auditor.cuts[0], time.perf_counter()
    os.kill(pid, signal.SIGKILL)
    auditor.step_until(lambda: auditor.cuts[0] > cuts)
    steps = auditor.steps[0]
    auditor.step_until(lambda: auditor.steps[0] > steps)
    spent_s = time.perf_counter() - began
    # The lost game must have had a turn again, so that every death finds a standby ready.
    episodes = auditor.episodes[0]
    auditor.step_until(lambda: auditor.episodes[0] > episodes + 2)
    return spent_s


def deaths(turns):
    logging.getLogger("vecenv").setLevel(logging.ERROR)
    with contextlib.ExitStack() as stack:
        sides = []
        for standby in (1, 0):
            envs = vecenv.make(SlowLaunch, DYING_ENVS, workers=DYING_ENVS, standby=standby, seed=0)
            sides.append(Auditor(stack.enter_context(envs), 0, lock_step=True, standby=standby))
        lines = []
        for kind, title in (("game", "A supervised game process"), ("worker", "A worker")):
            times_s = [[seconds_to_next_step(side, kind) for side in sides] for _ in range(turns)]
            cells = [
                f"{statistics.median(ms):,.0f} ms ({min(ms):,.0f} to {max(ms):,.0f})"
                for ms in 1000 * np.transpose(times_s)
            ]
            lines.append([f"{title}, with a {LAUNCH_S} s launch", *cells])
    return lines


def in_suite(suite, script, *arguments):
    """What a script prints in that suite's environment, with this copy of vecenv."""
    if not (python := CACHE / "venvs" / suite / "bin" / "python").exists():
        raise SystemExit(f"{python} is missing; `tests/suites/run {suite}` makes it")
    command = [python, HERE / script, *map(str, arguments)]
    variables = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run(
        command, env=variables, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def football(name, arguments):
    if importlib.util.find_spec("gfootball"):
        return [pairs.measure(FOOTBALL[name], arguments.pairs, arguments.seconds)]
    if os.path.realpath(sys.prefix) == os.path.realpath(CACHE / "venvs" / "football"):
        raise SystemExit("gfootball is missing; `tests/suites/run football` installs it")
    options = ["--pairs", arguments.pairs, "--seconds", arguments.seconds]
    row = in_suite("football", "slow_resets.py", name, *options).splitlines()[-1]
    return [row.strip("| ").split(" | ")]


def mappo(turns):
    options = ["--slow-resets", "--envs", MAPPO_ENVS, "--steps", 50, "--rounds", turns]
    found = json.loads(in_suite("xuance", "xuance_mappo.py", *options))
    title, theirs = "xuance's MAPPO on SlowResets", "Its `SubprocVecMultiAgentEnv`"
    return [
        pairs.line(
            title + setting, MAPPO_ENVS, found[ours]["rounds"], against, found[other]["rounds"]
        )
        for setting, ours, against, other in (
            (", `standby=1`", "vecenv_standby", "No standby", "vecenv"),
            (", `standby=1`", "vecenv_standby", theirs, "xuance_subproc"),
            ("", "vecenv", theirs, "xuance_subproc"),
        )
    ]


def measure(name, arguments):
    if name in SLOW_RESETS:
        return [pairs.measure(SLOW_RESETS[name], arguments.pairs, arguments.seconds)]
    if name in FOOTBALL:
        return football(name, arguments)
    return {"xuance": mappo, "deaths": deaths}[name](arguments.pairs)


def main():
    parts = [*SLOW_RESETS, *FOOTBALL, "xuance", "deaths"]
    arguments, lines = pairs.parse_arguments(parts, pairs=5, seconds=2), {}
    for name in arguments.names or parts:
        lines[name] = measure(name, arguments)
        for line in lines[name]:
            pairs.show(line)
    if not arguments.names:
        dying = report.table(DEATHS_HEADER, lines.pop("deaths"))
        rates = report.table(pairs.HEADER, [line for part in lines.values() for line in part])
        how = pairs.method("slow_resets.py", arguments.pairs, arguments.seconds)
        how += f" The times are the median and range of {arguments.pairs} deaths, in lock-step."
        text = f"{rates}\n\n{dying}\n\n{how}"
        report.write_between(ROOT / "docs/performance.md", "slow resets", text)


if __name__ == "__main__":
    main()
