"""Trains xuance's MAPPO on simple_spread with its two vector envs and ours; prints JSON.

Run it in the xuance suite's environment, which `tests/suites/run xuance` makes:

    ~/.cache/vecenv/venvs/xuance/bin/python benchmarks/xuance_mappo.py

The config is the one that xuance ships. Start-up is reported apart from training. `--slow-resets`
changes the game to SlowResets, and sets our class with and without a standby beside xuance's.
"""

import argparse
import contextlib
import json
import os
import statistics
import sys
import tempfile
import time

# Each with its `vectorize`, and the settings for `register`.
CLASSES = {
    "xuance_dummy": ("DummyVecMultiAgentEnv", {}),
    "xuance_subproc": ("SubprocVecMultiAgentEnv", {}),
    "vecenv": ("vecenv", {}),
}
# The game only waits, so ours gets a worker for each env, as xuance's has.
SLOW_RESETS_CLASSES = {
    "xuance_subproc": CLASSES["xuance_subproc"],
    "vecenv": ("vecenv", {"in_series": 1}),
    "vecenv_standby": ("vecenv", {"standby": 1}),
}
SLOW_RESETS_CONFIG = {
    "env_name": "vecenv",
    "env_id": "python:eventful.SlowResets",
    "continuous_action": False,
    "policy": "Categorical_MAAC_Policy",
}
WARM_UP_STEPS = 25  # one update


def measure(arguments: argparse.Namespace, trainers: contextlib.ExitStack) -> dict:
    # Not at the top, because xuance's workers import this file.
    import torch
    import xuance

    from vecenv.adapters.xuance import register

    torch.set_num_threads(1)
    classes, config = (
        (SLOW_RESETS_CLASSES, SLOW_RESETS_CONFIG) if arguments.slow_resets else (CLASSES, {})
    )
    agents, results = {}, {}
    for label, (name, settings) in classes.items():
        register(**settings)
        changes = argparse.Namespace(
            vectorize=name,
            parallels=arguments.envs,
            buffer_size=WARM_UP_STEPS * arguments.envs,
            **config,
        )
        began = time.perf_counter()
        trainer = xuance.get_runner("mappo", "mpe", "simple_spread_v3", parser_args=changes)
        results[label] = {"start_s": round(time.perf_counter() - began, 1), "rounds": []}
        trainers.callback(trainer.agent.finish)
        trainers.callback(trainer.envs.close)
        trainer.agent.train(WARM_UP_STEPS)
        agents[label] = trainer.agent
    labels = list(agents)
    for turn in range(arguments.rounds):
        first = turn % len(labels)
        for label in labels[first:] + labels[:first]:
            began = time.perf_counter()
            agents[label].train(arguments.steps)
            rate = arguments.steps * arguments.envs / (time.perf_counter() - began)
            results[label]["rounds"].append(round(rate))
    for result in results.values():
        result["env_steps_per_s"] = statistics.median(result["rounds"])
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--envs", type=int, default=16)
    parser.add_argument("--steps", type=int, default=250, help="vector steps in a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--slow-resets", action="store_true")
    arguments = parser.parse_args()
    # Set for everyone alike: our workers default to one thread, and xuance's do not.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.update(TQDM_DISABLE="1", WANDB_MODE="disabled")
    # Workers greet on stdout too, so the descriptor itself is moved.
    with os.fdopen(os.dup(1), "w") as report, contextlib.ExitStack() as stack:
        os.dup2(sys.stderr.fileno(), 1)
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.callback(os.chdir, os.getcwd())
        os.chdir(folder)  # for xuance's logs
        print(json.dumps({**vars(arguments), **measure(arguments, stack)}, indent=2), file=report)


if __name__ == "__main__":
    main()
