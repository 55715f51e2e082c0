"""A game that does no work, but whose agents die and whose episodes are uneven, as in a battle."""

import random
import time

import gymnasium
import numpy as np
from gymnasium import spaces

import vecenv


class Eventful(vecenv.Game):
    """Has the sizes of SMAC's 8m. An episode has 20 to 60 steps; five agents die in the last 15."""

    AGENTS, ACTIONS, SHORTEST, LONGEST = 8, 14, 20, 60

    def __init__(self):
        obs_space, state_space = spaces.Box(0, 1, (80,)), spaces.Box(0, 1, (168,))
        agents = [f"ally_{index}" for index in range(self.AGENTS)]
        self.spec = vecenv.GameSpec(
            agents, obs_space, spaces.Discrete(self.ACTIONS), state_space, family="smac"
        )
        shared = {
            "obs": np.ones((self.AGENTS, *obs_space.shape), np.float32),
            "rewards": np.ones(self.AGENTS, np.float32),
            "state": np.ones(state_space.shape, np.float32),
            "avail_actions": np.ones((self.AGENTS, self.ACTIONS), bool),
        }
        # What to return with so many steps left.
        self.script = [
            vecenv.Timestep(
                **shared,
                alive=np.arange(self.AGENTS) >= 5 - left // 3,
                terminated=left == 0,
                info={} if left else {"battle_won": True},
            )
            for left in range(self.LONGEST + 1)
        ]
        self.luck = random.Random()

    def reset(self, seed, options):
        if seed is not None:
            self.luck.seed(seed)
        self.left = self.luck.randint(self.SHORTEST, self.LONGEST)
        return self.script[self.left]

    def step(self, actions):
        self.left -= 1
        return self.script[self.left]


class SlowResets(Eventful):
    """Waits as if for a game process: 2.5 ms a step and 100 ms a reset."""

    def reset(self, seed, options):
        time.sleep(0.1)
        return super().reset(seed, options)

    def step(self, actions):
        time.sleep(0.0025)
        return super().step(actions)


class EventfulTeam(gymnasium.Env):
    """`Eventful` for Gymnasium, with all the agents' data in one Dict."""

    def __init__(self):
        self.game = game = Eventful()
        names = ("obs", "rewards", "avail_actions", "state", "alive")
        game.script = [
            ({name: getattr(step, name) for name in names}, 0.0, step.terminated, False, step.info)
            for step in game.script
        ]
        self.observation_space = spaces.Dict(
            {
                name: spaces.Box(0, 1, array.shape, array.dtype)
                for name, array in game.script[0][0].items()
            }
        )
        self.action_space = spaces.MultiDiscrete([game.ACTIONS] * game.AGENTS)
        self.step = game.step

    def reset(self, *, seed=None, options=None):
        return self.game.reset(seed, options)[0], {}
