"""The synthetic games that the benchmarks play. They need only numpy and Gymnasium's spaces."""

import random
import time

import numpy as np
from gymnasium import spaces

EPISODE_STEPS = 120  # as on SMAC's 8m map, whose sizes the no-op game has


class NoOp:
    """A PettingZoo parallel env that does no work, so that all the time is the runner's."""

    metadata = {"name": "no_op", "render_modes": []}  # noqa: RUF012
    render_mode = None

    def __init__(self, agents=8, shape=(80,), dtype="float32", actions=14, state=168, masks=True):
        self.possible_agents = [f"agent_{index}" for index in range(agents)]
        self.agents = list(self.possible_agents)
        self.single_observation_space = spaces.Box(0, 255, tuple(shape), np.dtype(dtype))
        self.single_action_space = spaces.Discrete(actions)
        self.state_space = spaces.Box(0, 1, (state,), np.float32) if state else None
        self.obs = {agent: np.ones(shape, dtype) for agent in self.agents}
        self.masks = (
            {agent: np.arange(actions) % 5 != 4 for agent in self.agents} if masks else None
        )
        self.global_state = np.ones(state, np.float32) if state else None
        self.rewards = dict.fromkeys(self.agents, 1.0)
        self.no = dict.fromkeys(self.agents, False)
        self.yes = dict.fromkeys(self.agents, True)
        self.infos = {
            agent: {"action_mask": self.masks[agent]} if masks else {} for agent in self.agents
        }
        self.steps = 0

    @property
    def unwrapped(self):
        return self

    def observation_space(self, agent):
        return self.single_observation_space

    def action_space(self, agent):
        return self.single_action_space

    def state(self):
        return self.global_state

    def reset(self, seed=None, options=None):
        self.steps = 0
        self.agents = list(self.possible_agents)
        return self.obs, self.infos

    def step(self, actions):
        self.steps += 1
        if self.steps < EPISODE_STEPS:
            return self.obs, self.rewards, self.no, self.no, self.infos
        self.agents = []
        return self.obs, self.rewards, self.no, self.yes, self.infos

    def close(self):
        pass


class Pixels(NoOp):
    def __init__(self):
        super().__init__(
            agents=2, shape=(84, 84, 3), dtype="uint8", actions=6, state=0, masks=False
        )


class Stragglers(NoOp):
    """Waits as if for a game process: 1 ms a step, but 10 ms for one in twenty; 50 ms a reset."""

    def __init__(self):
        super().__init__(agents=2, shape=(16,), actions=5, state=0, masks=False)
        self.luck = random.Random()

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.luck.seed(int(seed))
        time.sleep(0.05)
        return super().reset()

    def step(self, actions):
        time.sleep(0.01 if self.luck.random() < 0.05 else 0.001)
        return super().step(actions)


def simple_spread():
    import importlib
    import pkgutil

    import mpe2

    names = [module.name for module in pkgutil.iter_modules(mpe2.__path__)]
    newest = max(name for name in names if name.startswith("simple_spread_v"))
    return importlib.import_module(f"mpe2.{newest}").parallel_env()
