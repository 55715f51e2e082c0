"""One toy game, as a single game and as batched engines that each lack something."""

import dataclasses

import numpy as np
from gymnasium import spaces

import vecenv

SEED, EPISODE, T = range(3)
VIEW = spaces.Box(0, 2**31, (3,), np.float64)
SPEC = vecenv.GameSpec("ab", VIEW, spaces.Discrete(3), VIEW)


def length(seed, episode):
    return 2 + (seed + episode) % 3


class Single(vecenv.Game):
    """Shows (seed, episode, t), and pays each agent its action. Episodes are uneven."""

    spec = SPEC

    def reset(self, seed, options):
        first = self.now[:2] + np.array([0, 1]) if seed is None else (seed, 0)
        self.now = np.array([*first, 0])
        return self.show(0.0, False)

    def step(self, actions):
        self.now[T] += 1
        return self.show(actions, self.now[T] == length(*self.now[:2]))

    def show(self, rewards, over):
        info = {"t": int(self.now[T])}
        return vecenv.Timestep([self.now] * 2, rewards, over, state=self.now, info=info)


class Engine(vecenv.BatchedGame):
    """`Single` for many rows. It raises if it is asked for what its spec says that it cannot do."""

    def __init__(self, num_envs, seeds=None, **limits):
        self.spec = dataclasses.replace(SPEC, **limits)
        self.built_with = num_envs, seeds
        self.now = np.zeros((num_envs, 3), int)
        self.over = np.zeros(num_envs, bool)
        self.calls = 0

    def attach(self, out):
        self.out = out

    def count(self):
        self.calls += 1
        return self.calls

    def reset(self, rows, seeds, options):
        assert self.spec.resets_subsets or len(rows) == len(self.now), "a subset was reset"
        self.begin(rows)
        for row, seed in zip(rows, seeds, strict=True):
            if seed is not None:
                self.now[row] = seed, 0, 0
        self.show(self.out, rows)
        return {"t": self.now[rows, T]}

    def begin(self, rows):
        self.now[rows, EPISODE] += 1
        self.now[rows, T] = self.over[rows] = 0

    def step(self, rows, actions):
        assert self.spec.steps_subsets or len(rows) == len(self.now), "a subset was stepped"
        due, playing = rows[self.over[rows]], ~self.over[rows]
        assert self.spec.resets_itself == "next_step" or not len(due), "an ended row was stepped"
        self.begin(due)
        played = rows[playing]
        self.now[played, T] += 1
        self.over[played] = (self.now[:, T] == length(self.now[:, SEED], self.now[:, EPISODE]))[
            played
        ]
        self.out.rewards[played] = actions[playing]
        self.out.terminated[played] = self.over[played, None]
        infos = {"t": self.now[rows, T]}
        if self.spec.resets_itself == "same_step":
            self.show(self.out.final, ended := rows[self.over[rows]])
            self.begin(ended)
        self.show(self.out, rows)
        return infos

    def show(self, out, rows):
        out.obs[rows], out.state[rows] = self.now[rows, None], self.now[rows]
