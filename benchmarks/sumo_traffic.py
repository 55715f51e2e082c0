"""Measures sumo-rl's traffic lights, whose resets wait, and writes a table in docs/performance.md.

    unshare --net --map-root-user sh -c 'ip link set lo up && python benchmarks/sumo_traffic.py'

Run it in the environment that `tests/suites/run programs` makes. SUMO listens on all interfaces, so
it refuses a network that has more than loopback. The table is written only when every case has run,
which takes about seven minutes.

Each reset launches a new SUMO, for which its client sleeps a second. A turn is a number of whole
episodes, so that every side pays for its share of resets. Turns are long, because a standby gets
one reset done while the other side has its turn.
"""

import contextlib
import functools
import itertools
import os
import socket
import sys
from pathlib import Path

import numpy as np
import pairs
import report
from environments import ROOT
from gymnasium.spaces import Discrete
from pairs import Case
from trial import touch

ENVS, SIGNALS, PHASES = 2, 4, 4
EPISODE_STEPS, STEP_S = 100, 5


def traffic():
    import sumo  # noqa: F401 (it sets SUMO_HOME)
    import sumo_rl
    from pettingzoo.utils import AgentSelector

    module = sys.modules["sumo_rl.environment.env"]
    module.agent_selector = AgentSelector  # renamed in PettingZoo
    module.SumoEnvironmentPZ.render_mode = None  # SuperSuit reads it
    folder = Path(sumo_rl.__file__).parent / "nets/2x2grid"
    return sumo_rl.parallel_env(
        net_file=str(folder / "2x2.net.xml"),
        route_file=str(folder / "2x2.rou.xml"),
        num_seconds=EPISODE_STEPS * STEP_S,
        delta_time=STEP_S,
        sumo_warnings=False,
        additional_sumo_cmd="--no-step-log",
    )


def drawn_actions(count):
    return itertools.cycle(pairs.drawn_actions(Discrete(PHASES), count, SIGNALS))


def plain_loop(count):
    with contextlib.ExitStack() as stack:
        envs = [stack.enter_context(contextlib.closing(traffic())) for _ in range(count)]
        for seed, env in enumerate(envs):
            env.reset(seed=seed)
        for actions in drawn_actions(count):
            for env, chosen in zip(envs, actions.tolist(), strict=True):
                obs, rewards, *_ = env.step(dict(zip(env.agents, chosen, strict=True)))
                if not env.agents:
                    obs, _ = env.reset()
                touch({"obs": np.stack([*obs.values()]), "rewards": [*rewards.values()]})
            yield


def supersuit_envs(count):
    import supersuit

    one = supersuit.pettingzoo_env_to_vec_env_v1(traffic())
    envs = supersuit.concat_vec_envs_v1(one, count, num_cpus=count)
    with contextlib.closing(envs):
        envs.reset(seed=0)
        for actions in drawn_actions(count):
            obs, rewards, *_ = envs.step(actions.ravel())
            yield touch({"obs": obs, "rewards": rewards})


def ours(count, standby=0):
    return pairs.runner(traffic, count, workers=count, standby=standby)


def by_episode(side, count):
    with contextlib.closing(side(count)) as steps:
        while True:
            for _ in range(EPISODE_STEPS):
                next(steps)
            yield


def case(standby, against, theirs):
    title = "sumo-rl's 2x2 grid" + (f", `standby={standby}`" if standby else "")
    mine = functools.partial(by_episode, functools.partial(ours, standby=standby))
    other = functools.partial(by_episode, theirs)
    return Case(title, ENVS, mine, against, other, steps=EPISODE_STEPS)


CASES = {
    "loop": case(0, "A plain loop", plain_loop),
    "supersuit": case(0, "SuperSuit", supersuit_envs),
    "standby": case(1, "No standby", ours),
    "standby-supersuit": case(1, "SuperSuit", supersuit_envs),
}


@contextlib.contextmanager
def silenced():
    """SUMO and its client print at every launch, in workers too."""
    kept = os.dup(1)
    with open(os.devnull, "w") as null:
        os.dup2(null.fileno(), 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


def main():
    arguments, lines = pairs.parse_arguments(CASES, pairs=4, seconds=10), []
    if others := [name for _, name in socket.if_nameindex() if name != "lo"]:
        raise SystemExit(f"SUMO would listen on {', '.join(others)}; run this as its top says")
    for name in arguments.names or CASES:
        with silenced():
            lines.append(pairs.measure(CASES[name], arguments.pairs, arguments.seconds))
        pairs.show(lines[-1])
    if not arguments.names:
        how = pairs.method("sumo_traffic.py", arguments.pairs, arguments.seconds)
        how += f" An episode has {EPISODE_STEPS} steps, and a turn runs on to the end of one."
        text = f"{report.table(pairs.HEADER, lines)}\n\n{how}"
        report.write_between(ROOT / "docs/performance.md", "sumo", text)


if __name__ == "__main__":
    main()
