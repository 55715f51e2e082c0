"""The games that the benchmarks play. The synthetic ones need only numpy and Gymnasium's spaces."""

import random
import time
from collections.abc import Callable
from typing import NamedTuple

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

    def tick(self):
        """All the work of a step, whatever the interface. True when the episode is over."""
        self.steps += 1
        return self.steps >= EPISODE_STEPS

    def step(self, actions):
        if not self.tick():
            return self.obs, self.rewards, self.no, self.no, self.infos
        self.agents = []
        return self.obs, self.rewards, self.no, self.yes, self.infos

    def close(self):
        pass


class MasksInObservations(NoOp):
    """The no-op game with its masks where PettingZoo's classic games have theirs."""

    def __init__(self):
        super().__init__()
        mask_space = spaces.Box(0, 1, (self.single_action_space.n,), np.int8)
        self.single_observation_space = spaces.Dict(
            observation=self.single_observation_space, action_mask=mask_space
        )
        self.obs = {
            agent: {"observation": obs, "action_mask": self.masks[agent].astype(np.int8)}
            for agent, obs in self.obs.items()
        }
        self.infos = {agent: {} for agent in self.agents}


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

    def tick(self):
        time.sleep(0.01 if self.luck.random() < 0.05 else 0.001)
        return super().tick()


def simple_spread():
    import importlib
    import pkgutil

    import mpe2

    names = [module.name for module in pkgutil.iter_modules(mpe2.__path__)]
    newest = max(name for name in names if name.startswith("simple_spread_v"))
    return importlib.import_module(f"mpe2.{newest}").parallel_env()


class Football:
    """The real engine, with the observations and the state that vecenv gives for it by name."""

    SCENARIO = "academy_3_vs_1_with_keeper"

    def __init__(self):
        from gfootball.env import create_environment

        from vecenv.games.football import observations

        self.env = create_environment(
            self.SCENARIO,
            representation="simple115v2",
            number_of_left_players_agent_controls=3,
            logdir="",
        )
        self.views = observations
        self.possible_agents = ["left_0", "left_1", "left_2"]
        self.state_space = spaces.Box(-np.inf, np.inf, (observations.STATE_SIZE,), np.float32)
        self.limit = self.env.unwrapped.observation()[0]["steps_left"]

    def observation_space(self, agent):
        return spaces.Box(-np.inf, np.inf, (self.views.VECTOR_SIZE,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(19)

    def state(self):
        return self.views.global_state(self.env.unwrapped.observation()[0], self.limit)

    def reset(self, seed=None, options=None):
        if seed is not None:
            random.seed(seed)  # the engine draws each episode's seed from this
        return self._by_agent(self.env.reset()), {}

    def step(self, actions):
        obs, rewards, done, _ = self.env.step(list(actions.values()))
        flags = self._by_agent([done] * 3), self._by_agent([False] * 3)
        return self._by_agent(obs), self._by_agent(rewards), *flags, {}

    def close(self):
        self.env.close()

    def _by_agent(self, values):
        return dict(zip(self.possible_agents, values, strict=True))


class Workload(NamedTuple):
    """A game with PettingZoo's parallel interface, and the sizes that every runner must deliver."""

    build: Callable
    envs: int
    agents: int
    actions: int
    obs_size: int
    episode_steps: int | None
    masked: bool = False
    state_size: int = 0
    action_seed: int = 0

    def draw_actions(self):
        """Legal actions (steps, envs, agents), the same for every runner."""
        legal = np.arange(self.actions)
        if self.masked:
            legal = legal[legal % 5 != 4]
        # A long list would only push the runners that take dicts out of the CPU's cache.
        steps = 401 if self.episode_steps is None else 17
        return np.random.default_rng(self.action_seed).choice(
            legal, (steps, self.envs, self.agents)
        )


WORKLOADS = {
    "no-op": Workload(NoOp, 64, 8, 14, 80, EPISODE_STEPS, masked=True, state_size=168),
    "pixels": Workload(Pixels, 32, 2, 6, 84 * 84 * 3, EPISODE_STEPS),
    "spread": Workload(simple_spread, 16, 3, 5, 18, 25, state_size=54),
    "stragglers": Workload(Stragglers, 16, 2, 5, 16, EPISODE_STEPS),
    "football": Workload(Football, 8, 3, 19, 115, None, state_size=107),
}


class Player:
    """Plays a game, and gives what `show(game, obs, rewards, terminated, truncated)` makes of it.

    A synthetic game always shows the same, so `show` runs ahead of time. That way it costs as
    little through one runner's interface as through another's.
    """

    def __init__(self, game, show):
        self.game, self.show = game, show
        self.agents = list(game.possible_agents)
        self.fixed = None
        if isinstance(game, NoOp):
            self.fixed = [show(game, game.obs, game.rewards, False, end) for end in (False, True)]

    def reset(self, seed=None):
        obs, _ = self.game.reset(seed=seed)
        if self.fixed:
            return self.fixed[False]
        return self.show(self.game, obs, dict.fromkeys(obs, 0.0), False, False)

    def step(self, actions):
        """`actions` is a dict by agent, or an array in the agents' order."""
        if self.fixed:
            return self.fixed[self.game.tick()]
        if not isinstance(actions, dict):
            actions = dict(zip(self.agents, actions.tolist(), strict=True))
        obs, rewards, terminated, truncated, _ = self.game.step(actions)
        return self.show(self.game, obs, rewards, all(terminated.values()), all(truncated.values()))


def stacked(game, obs, rewards):
    """One env's data as arrays, without the fields that its game lacks."""
    arrays = {"obs": np.array([*obs.values()]), "rewards": np.array([*rewards.values()], "float32")}
    if getattr(game, "masks", None):
        arrays["masks"] = np.array([*game.masks.values()])
    if game.state_space is not None:
        arrays["state"] = game.state()
    return arrays


def with_masks(game, obs):
    """Each observation with its mask appended: the quickest way where masks have no channel."""
    if not getattr(game, "masks", None):
        return obs
    return {agent: np.concatenate([obs[agent], game.masks[agent]]) for agent in obs}


def space_with_masks(game):
    space = game.observation_space(game.possible_agents[0])
    if not getattr(game, "masks", None):
        return space
    return spaces.Box(0, 255, (space.shape[0] + game.single_action_space.n,), space.dtype)
