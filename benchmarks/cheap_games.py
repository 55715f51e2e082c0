"""Sets vecenv beside a one-core loop on cheap games, and writes a table in docs/performance.md.

    python benchmarks/cheap_games.py [CASE ...] [--pairs 41] [--seconds 0.15]

The table is written only when every case has run.
"""

import contextlib
import functools
import itertools

import gymnasium
import numpy as np
import pairs
import report
from environments import ROOT
from eventful import Eventful, EventfulTeam
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from pairs import Case, drawn_actions, first_legal, runner
from runners import loops, ours
from trial import touch
from workloads import WORKLOADS, MasksInObservations, simple_spread

from vecenv.games.mock_battle import Battle

SYNC, BARE = "Gymnasium's `SyncVectorEnv`", "A bare loop"
STACKING = "A loop that stacks each field with `np.array`"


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
        shows_rate=False,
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


if __name__ == "__main__":
    if table := pairs.main(CASES):
        report.write_between(ROOT / "docs/performance.md", "cheap games", table)
