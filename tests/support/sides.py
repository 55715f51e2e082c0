"""A game of two groups, whose returns are known and whose agents do not all play."""

import numpy as np
from gymnasium.spaces import Discrete

import vecenv


class Sides(vecenv.Game):
    """Episodes of one step. The second hunter misses every second one, and the prey every third."""

    spec = vecenv.GameSpec(
        ["hunter_0", "prey_0", "hunter_1"],
        Discrete(2),
        [Discrete(2), Discrete(3), Discrete(2)],
        family=vecenv.Family("sides", last=["won", "rare"], outcome="won"),
    )

    def __init__(self):
        self.episode = -1

    def reset(self, seed, options):
        self.episode += 1
        self.alive = np.array([True, self.episode % 3 != 2, self.episode % 2 == 0])
        return vecenv.Timestep([0, 0, 0], alive=self.alive)

    def step(self, actions):
        info = {"won": self.episode % 2} | ({"rare": self.episode} if self.episode % 4 == 0 else {})
        rewards = np.array([2.0, -self.episode, 0.0]) * self.alive
        return vecenv.Timestep([0, 0, 0], rewards, terminated=True, alive=self.alive, info=info)


# Of its first six episodes.
BY_GROUP = {
    "hunter": {"episodes": 6, "mean_return": 1.5, "total_return": 2},
    "prey": {"episodes": 4, "mean_return": -2, "total_return": -2},
}


def play(envs, steps, log=None):
    for _ in range(steps):
        batch = envs.step(envs.sample_actions())
        if log is not None:
            log.write(batch)
