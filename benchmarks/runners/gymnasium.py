"""Gymnasium's vector envs. All the agents' data is one Dict, so that it takes the fast path."""

import contextlib
import functools
import itertools

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from workloads import Player, stacked


def _show(game, obs, rewards, terminated, truncated):
    return stacked(game, obs, rewards), 0.0, terminated, truncated, {}


class Team(gymnasium.Env):
    def __init__(self, workload):
        game = workload.build()
        self.player = Player(game, _show)
        one, agents = game.observation_space(game.possible_agents[0]), workload.agents
        fields = {
            "obs": spaces.Box(one.low.min(), one.high.max(), (agents, *one.shape), one.dtype),
            "rewards": spaces.Box(-np.inf, np.inf, (agents,), np.float32),
        }
        if workload.masked:
            fields["masks"] = spaces.Box(0, 1, (agents, workload.actions), bool)
        if workload.state_size:
            fields["state"] = game.state_space
        self.observation_space = spaces.Dict(fields)
        self.action_space = spaces.MultiDiscrete([workload.actions] * agents)

    def reset(self, *, seed=None, options=None):
        return self.player.reset(seed)[0], {}

    def step(self, actions):
        return self.player.step(actions)


def vector(workload, kind):
    build = {"Sync": SyncVectorEnv, "Async": AsyncVectorEnv}[kind]
    factories = [functools.partial(Team, workload)] * workload.envs
    envs = build(factories, copy=False, autoreset_mode=AutoresetMode.SAME_STEP)
    with contextlib.closing(envs):
        envs.reset(seed=0)
        for actions in itertools.cycle(list(workload.draw_actions())):
            arrays, _, terminated, truncated, _ = envs.step(actions)
            yield workload.envs, workload.envs, {**arrays, "done": terminated | truncated}
