"""A game that draws from the global generators, at moments of a test's choice."""

import random
from random import random as held

import numpy as np
from gymnasium.spaces import Box, Discrete

import vecenv

held()  # only the first game in each worker imports this

DRAWS = {
    "held": lambda: held(),
    "gauss": lambda: random.gauss(0, 1),  # it keeps the second of each pair
    "numpy": lambda: np.random.random(),
    "normal": lambda: np.random.standard_normal(),  # so does this
    "many": lambda: np.random.random(1000)[-1] + random.getrandbits(2**15) % 997,
}


class Dice(vecenv.Game):
    """Draws in its constructor if `start` is negative, and from step `start` of its life on."""

    spec = vecenv.GameSpec(["a"], Box(-np.inf, np.inf, (1,), np.float64), Discrete(2))

    def __init__(self, draw=DRAWS["held"], start=0):
        self.draw, self.start, self.age = draw, start, 0
        self.bias = draw() if start < 0 else 0

    def show(self):
        return vecenv.Timestep([[self.bias + (self.draw() if self.age >= self.start else 0)]])

    def reset(self, seed, options):
        self.left = 5 + vecenv.current_env_id()
        return self.show()

    def step(self, actions):
        self.age, self.left = self.age + 1, self.left - 1
        return self.show()._replace(terminated=not self.left)

    def roll(self):
        return self.draw()

    def close(self):
        self.draw()


def rolls(game, steps=20, num_envs=3, **settings):
    """By step and env."""
    settings = {"seed": 0, "workers": 0, "start_method": "fork", **settings}
    with vecenv.make(game, num_envs, **settings) as envs:
        seen = [envs.reset().obs] + [envs.step(envs.sample_actions()).obs for _ in range(steps)]
        return np.array(seen)[:, :, 0, 0]
