"""Sets vecenv beside a one-core loop on cheap games, and writes a table in docs/performance.md.

    python benchmarks/cheap_games.py [CASE ...] [--pairs 41] [--seconds 0.15]

The two sides of a case take short turns in one process, so the machine's drift cancels out of
each pair's ratio. The table is written only when every case has run.
"""

import argparse
import contextlib
import functools
import itertools
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import gymnasium
import numpy as np
import report
from environments import ROOT
from eventful import Eventful, EventfulTeam
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from runners import loops, ours
from trial import touch
from workloads import WORKLOADS, MasksInObservations, simple_spread

import vecenv
from vecenv.bench.machine import describe_machine, machine_in_words
from vecenv.core.compiled import DESCRIPTION
from vecenv.games.mock_battle import Battle

DRAWN_STEPS = 401
SYNC, BARE, STACKING = "Gymnasium's `SyncVectorEnv`", "A bare loop", "One `np.array` a field"


def drawn_actions(space, *shape):
    """The same actions for both sides, as arrays of `shape` and then the space's own."""
    rng, shape = np.random.default_rng(0), (DRAWN_STEPS, *shape)
    if isinstance(space, gymnasium.spaces.Discrete):
        return rng.integers(space.n, size=shape)
    return rng.uniform(space.low, space.high, (*shape, *space.shape)).astype(space.dtype)


# Each side is a generator that steps all of its envs once for each `next`.


def runner(game, count, choose=None, **settings):
    """The caller reads every array. `choose` picks from the masks, where actions must be legal."""
    with vecenv.make(game, count, seed=0, **settings) as envs:
        batch, space = envs.reset(), envs.spec.action_space
        for actions in itertools.cycle(list(drawn_actions(space, count, len(envs.agents)))):
            batch = envs.step(actions if choose is None else choose(batch.avail_actions))
            yield touch(fields(batch))


def fields(batch):
    arrays = {"obs": batch.obs, "rewards": batch.rewards, "done": batch.done}
    optional = {"masks": batch.avail_actions, "state": batch.state}
    return arrays | {name: array for name, array in optional.items() if array is not None}


def first_legal(masks):
    return masks.argmax(-1)


def sync(build, count):
    envs = SyncVectorEnv([build] * count, copy=False, autoreset_mode=AutoresetMode.SAME_STEP)
    with contextlib.closing(envs):
        envs.reset(seed=0)
        space = envs.single_action_space
        if isinstance(space, gymnasium.spaces.MultiDiscrete):
            drawn = drawn_actions(space[0], count, len(space))
        else:
            drawn = drawn_actions(space, count)
        for actions in itertools.cycle(list(drawn)):
            obs, rewards, terminated, truncated, _ = envs.step(actions)
            arrays = obs if isinstance(obs, dict) else {"obs": obs, "rewards": rewards}
            yield touch({**arrays, "done": terminated | truncated})


def unchecked(name):
    """With the wrappers that a `gym:` name gets."""
    return gymnasium.make(name, disable_env_checker=True)


def bare_gymnasium(name, count):
    games = [unchecked(name) for _ in range(count)]
    for seed, game in enumerate(games):
        game.reset(seed=seed)
    space = games[0].action_space
    if isinstance(space, gymnasium.spaces.Tuple):
        drawn = drawn_actions(space[0], count, len(space)).tolist()
    else:
        drawn = [list(step) for step in drawn_actions(space, count)]
    for actions in itertools.cycle(drawn):
        for game, chosen in zip(games, actions, strict=True):
            _, _, terminated, truncated, _ = game.step(chosen)
            if terminated or truncated:
                game.reset()
        yield


def bare_battle(count):
    games = [Battle(seed=seed) for seed in range(count)]
    masks = [game.reset() and game.get_avail_actions() for game in games]
    while True:
        for env, game in enumerate(games):
            if game.step([mask.index(1) for mask in masks[env]])[1]:
                game.reset()
            _, _, masks[env] = game.get_obs(), game.get_state(), game.get_avail_actions()
        yield


def connect_four():
    from pettingzoo.classic.connect_four import connect_four

    return connect_four.env()


def bare_turns(build, count):
    games = [build() for _ in range(count)]
    masks = []
    for seed, game in enumerate(games):
        game.reset(seed=seed)
        masks.append(game.last()[0]["action_mask"])
    while True:
        for env, game in enumerate(games):
            game.step(int(masks[env].argmax()))
            obs, _, terminated, truncated, _ = game.last()
            if terminated or truncated:
                game.reset()
                obs = game.last()[0]
            masks[env] = obs["action_mask"]
        yield


def stacking(count):
    games = [MasksInObservations() for _ in range(count)]
    agents = games[0].possible_agents
    for game in games:
        game.reset()
    for actions in itertools.cycle(list(WORKLOADS["no-op"]._replace(envs=count).draw_actions())):
        obs, masks, rewards, states, done = [], [], [], [], []
        for game, row in zip(games, actions.tolist(), strict=True):
            seen, earned, terminated, truncated, _ = game.step(dict(zip(agents, row)))  # noqa: B905
            done.append(all(terminated.values()) or all(truncated.values()))
            if done[-1]:
                seen, _ = game.reset()
            obs.append([seen[agent]["observation"] for agent in agents])
            masks.append([seen[agent]["action_mask"] for agent in agents])
            rewards.append([earned[agent] for agent in agents])
            states.append(game.state())
        yield touch(dict(enumerate(map(np.array, (obs, masks, rewards, states, done)))))


def masked_runner(count):
    workload = WORKLOADS["no-op"]._replace(build=MasksInObservations, envs=count)
    for _, _, arrays in ours.lock_step(workload, "PettingZoo"):
        yield touch(arrays)


class Case(NamedTuple):
    """`ours` and `theirs` take the number of envs, and give a side."""

    title: str
    envs: int
    ours: Callable
    against: str
    theirs: Callable


def _gymnasium_case(title, name, count):
    ours = functools.partial(runner, f"gym:{name}")
    return Case(title, count, ours, BARE, functools.partial(bare_gymnasium, name))


def _against_sync(title, game, peer, **settings):
    ours = functools.partial(runner, game, **settings)
    return Case(title, 64, ours, SYNC, functools.partial(sync, peer))


_CART_POLE = "gym:CartPole-v1", functools.partial(unchecked, "CartPole-v1")
CASES = {
    "cartpole": _against_sync("CartPole", *_CART_POLE),
    "cartpole-inline": _against_sync("CartPole, `workers=0`", *_CART_POLE, workers=0),
    "pendulum": _gymnasium_case("Pendulum, continuous", "Pendulum-v1", 64),
    "lbforaging": _gymnasium_case("lbforaging", "lbforaging:Foraging-8x8-2p-1f-v3", 64),
    "rware": _gymnasium_case("rware", "rware:rware-tiny-2ag-v2", 64),
    "connect-four": Case(
        "Connect four, turn-based",
        64,
        functools.partial(runner, connect_four, choose=first_legal),
        BARE,
        functools.partial(bare_turns, connect_four),
    ),
    "spread": Case(
        "simple_spread",
        16,
        functools.partial(runner, simple_spread),
        BARE,
        lambda count: loops.bare(WORKLOADS["spread"]._replace(envs=count)),
    ),
    "battle": Case(
        "`mock:battle`",
        64,
        functools.partial(runner, "mock:battle", choose=first_legal),
        BARE,
        bare_battle,
    ),
    "eventful": _against_sync("Eventful", Eventful, EventfulTeam),
    "eventful-inline": _against_sync("Eventful, `workers=0`", Eventful, EventfulTeam, workers=0),
    "masks": Case("No-op, masks in its observations", 64, masked_runner, STACKING, stacking),
}


def steps_per_second(side, seconds):
    steps, began = 0, time.perf_counter()
    while (spent := time.perf_counter() - began) < seconds:
        next(side)
        steps += 1
    return steps / spent


def measure(case, pairs, seconds):
    """A line of the table."""
    sides, rates = [case.ours(case.envs), case.theirs(case.envs)], [[], []]
    with contextlib.closing(sides[0]), contextlib.closing(sides[1]):
        for side in sides:
            next(side)  # builds the games
        for pair in range(pairs):
            for side in (0, 1) if pair % 2 else (1, 0):
                rates[side].append(case.envs * steps_per_second(sides[side], seconds))
    low, median, high = statistics.quantiles(np.divide(*rates))
    rate = report.figure(statistics.median(rates[0]))
    return [case.title, case.envs, rate, case.against, f"{median:.2f}", f"{low:.2f} to {high:.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--pairs", type=int, default=41)
    parser.add_argument("--seconds", type=float, default=0.15, help="the length of a turn")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - CASES.keys():
        parser.error(f"no case named {', '.join(sorted(unknown))}")
    lines = []
    for name in arguments.cases or CASES:
        lines.append(measure(CASES[name], arguments.pairs, arguments.seconds))
        print(*lines[-1], sep=" | ", flush=True)
    if not arguments.cases:
        header = ["Game", "Envs", "Env-steps/s", "Against", "Ratio", "Quartiles"]
        method = (
            f"Measured by `python benchmarks/cheap_games.py` in {arguments.pairs} pairs of turns "
            f"of {arguments.seconds:g} s, on {machine_in_words(describe_machine())}, {DESCRIPTION}."
        )
        text = f"{report.table(header, lines)}\n\n{method}"
        report.write_between(ROOT / "docs/performance.md", "cheap games", text)


if __name__ == "__main__":
    main()
