"""vecenv, through `Game`, PettingZoo's interface, a name or `BatchedGame`."""

import functools
import itertools
import os
import subprocess
from pathlib import Path

import numpy as np
from workloads import EPISODE_STEPS, Football, NoOp, Player, stacked

import vecenv


def _spec(game, state=True):
    first = game.possible_agents[0]
    return vecenv.GameSpec(
        game.possible_agents,
        game.observation_space(first),
        game.action_space(first),
        game.state_space if state else None,
    )


def _show(game, obs, rewards, terminated, truncated):
    arrays = stacked(game, obs, rewards)
    return vecenv.Timestep(
        obs=arrays["obs"],
        rewards=arrays["rewards"],
        terminated=terminated,
        truncated=truncated,
        state=arrays.get("state"),
        avail_actions=arrays.get("masks"),
    )


class Native(vecenv.Game):
    """A synthetic game, through vecenv's own interface."""

    def __init__(self, build):
        self.player = Player(build(), _show)
        self.spec = _spec(self.player.game)

    def reset(self, seed, options):
        return self.player.reset(seed)

    def step(self, actions):
        return self.player.step(actions)


class BatchedNoOp(vecenv.BatchedGame):
    """Does what `runners.puffer.BatchedNoOp` does: writes every value, and counts steps."""

    def __init__(self, state=False):
        game = NoOp()
        self.spec = _spec(game, state)
        self.shown = stacked(game, game.obs, game.rewards)

    def attach(self, out):
        self.out = out
        self.steps = np.zeros(len(out.rewards), int)

    def reset(self, rows, seeds, options):
        self.steps[rows] = 0
        self._write(rows)

    def step(self, rows, actions):
        rows = slice(None) if len(rows) == len(self.steps) else rows
        self.steps[rows] += 1
        self._write(rows)
        self.out.rewards[rows] = 1
        self.out.truncated[rows] = (self.steps[rows] >= EPISODE_STEPS)[:, None]

    def _write(self, rows):
        self.out.obs[rows] = self.shown["obs"]
        self.out.avail_actions[rows] = self.shown["masks"]
        if self.out.state is not None:
            self.out.state[rows] = self.shown["state"]


def game_for(workload, interface):
    return {
        "Game": functools.partial(Native, workload.build),
        "PettingZoo": workload.build,
        "by name": f"football:{Football.SCENARIO}",
        "BatchedGame": BatchedNoOp,
        "BatchedGame with state": functools.partial(BatchedNoOp, state=True),
    }[interface]


def read(workload, batch):
    arrays = {"obs": batch.obs, "rewards": batch.rewards, "done": batch.done}
    if workload.masked:
        arrays["masks"] = batch.avail_actions
    if batch.state is not None:
        arrays["state"] = batch.state
    count = len(batch.env_ids)
    return count, count, arrays


def lock_step(workload, interface, **settings):
    return _in_lock_step(
        workload, vecenv.make(game_for(workload, interface), workload.envs, seed=0, **settings)
    )


def served(workload):
    """Over loopback gRPC. The server needs the Python in which vecenv is installed."""
    game = f"python:workloads.{workload.build.__name__}"
    command = [os.environ["VECENV_BENCH_PYTHON"], "-m", "vecenv", "serve", game, "--port", "0"]
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE) as server:
        try:
            address = server.stdout.readline().split()[-1].decode()
            yield from _in_lock_step(workload, vecenv.connect(address, game, workload.envs, seed=0))
        finally:
            server.terminate()


def _in_lock_step(workload, envs):
    with envs:
        envs.reset()
        for actions in itertools.cycle(list(workload.draw_actions())):
            yield read(workload, envs.step(actions))


def first_ready(workload, interface, min_envs, **settings):
    with vecenv.make(game_for(workload, interface), workload.envs, seed=0, **settings) as envs:
        batch = envs.reset()
        for actions in itertools.cycle(list(workload.draw_actions())):
            envs.send(actions[: len(batch.env_ids)], batch.env_ids)
            batch = envs.recv(min_envs)
            yield read(workload, batch)
