"""One small game behind every interface that vecenv recognises.

It lasts three steps. At step t an agent sees (t, a random number), earns t, and may play action 1
only if t is odd. The state is (t + 1, 7).
"""

import gymnasium
import numpy as np
from conformance import contents
from gymnasium import spaces

AGENTS = ["a", "b"]
LENGTH = 3
SEEN, STATE, CHOICE = spaces.Box(0, 9, (2,)), spaces.Box(0, 9, (2,)), spaces.Discrete(3)


class Tensor:
    """Like a torch tensor with a gradient: numpy cannot read it until it has been detached."""

    def __init__(self, values, requires_grad=True):
        self._values, self._requires_grad = np.asarray(values), requires_grad
        self.shape, self.ndim = self._values.shape, self._values.ndim

    def detach(self):
        return Tensor(self._values, False)

    def cpu(self):
        return self

    def size(self):
        return self.shape

    def __array__(self, dtype=None, copy=None):
        if self._requires_grad:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad")
        return np.asarray(self._values, dtype)

    def __len__(self):
        return len(self._values)

    def __getitem__(self, index):
        return Tensor(self._values[index], self._requires_grad)

    def __bool__(self):
        return bool(self._values.item())

    def __float__(self):
        return float(self._values.item())


class Walk:
    """`number` and `array` make the values that it gives out. `last_info` is its last step's."""

    number, array = staticmethod(lambda value: value), staticmethod(np.array)
    state_raises_at, last_info, t = None, None, 0
    state_space = STATE

    def __init__(self):
        self.rng = np.random.default_rng()
        self.states_read = 0

    def begin(self, seed=None):
        self.t = 0
        if seed is not None:
            self.rng = np.random.default_rng(seed)

    def obs(self):
        return self.array(np.float32([self.t, self.rng.random()]))

    def reward(self):
        return self.number(float(self.t))

    def over(self):
        return self.number(self.t == LENGTH)

    def never(self):
        return self.number(False)

    def mask(self):
        return self.array(np.int8([1, self.t % 2, 1]))

    def remark(self):
        return dict(self.last_info or {}) if self.t == LENGTH else {}

    def info(self):
        return {"action_mask": self.mask(), **self.remark()}

    def state(self):
        self.states_read += 1
        if self.t == self.state_raises_at:
            raise ValueError("nobody is left")
        return self.array(np.float32([self.t + 1, 7]))


def listed(give):
    return [give() for _ in AGENTS]


def keyed(give):
    return {agent: give() for agent in AGENTS}


class Single(Walk):
    observation_space, action_space = SEEN, CHOICE

    def reset(self, seed=None):
        self.begin(seed)
        return self.obs(), self.info()

    def step(self, action):
        self.t += 1
        return self.obs(), self.reward(), self.over(), self.never(), self.info()


class Tuples(Walk):
    observation_space, action_space = spaces.Tuple([SEEN] * 2), spaces.Tuple([CHOICE] * 2)
    n_agents = 2

    def info(self):
        return {"action_mask": listed(self.mask), **self.remark()}

    def reset(self, seed=None):
        self.begin(seed)
        return tuple(listed(self.obs)), self.info()

    def step(self, actions):
        self.t += 1
        return (*map(listed, (self.obs, self.reward, self.over, self.never)), self.info())


class _ByAgent(Walk):
    def reset(self, seed=None):
        self.begin(seed)
        return keyed(self.obs), keyed(self.info)

    def step(self, actions):
        self.t += 1
        return tuple(map(keyed, (self.obs, self.reward, self.over, self.never, self.info)))


class _Zoo:
    possible_agents = AGENTS

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return CHOICE


class Parallel(_Zoo, _ByAgent):
    agents = property(lambda self: AGENTS if self.t < LENGTH else [])


class TurnBased(_Zoo, Walk):
    agents = AGENTS
    agent_selection = property(lambda self: AGENTS[self.t % 2])
    rewards = property(lambda self: keyed(self.reward))
    terminations = property(lambda self: keyed(self.over))
    truncations = property(lambda self: keyed(self.never))
    infos = property(lambda self: keyed(self.info))

    def observe(self, agent):
        return self.obs()

    def reset(self, seed=None):
        self.begin(seed)

    def step(self, action):
        self.t += 1


class Rllib(_ByAgent):
    observation_space, action_space = SEEN, CHOICE
    _agent_ids = frozenset(AGENTS)

    def step(self, actions):
        obs, rewards, _, _, infos = super().step(actions)
        return obs, rewards, {"__all__": self.over()}, {"__all__": self.never()}, infos


class Xuance(Walk):
    observation_space, action_space = dict.fromkeys(AGENTS, SEEN), dict.fromkeys(AGENTS, CHOICE)
    agents = AGENTS

    def avail_actions(self):
        return keyed(self.mask)

    def agent_mask(self):
        return keyed(lambda: self.number(True))

    def reset(self, seed=None):
        self.begin(seed)
        return keyed(self.obs), {}

    def step(self, actions):
        self.t += 1
        return (*map(keyed, (self.obs, self.reward, self.over)), self.never(), self.remark())


class _SmacViews(Walk):
    def get_obs(self):
        return listed(self.obs)

    def get_state(self):
        return self.state()

    def get_avail_actions(self):
        return listed(self.mask)


class Smac(_SmacViews):
    def get_env_info(self):
        return {"n_agents": 2, "n_actions": 3, "obs_shape": 2, "state_shape": 2}

    def reset(self, seed=None):
        self.begin(seed)

    def step(self, actions):
        self.t += 1
        return self.reward(), self.over(), {"battle_won": False}


class SmacLite(_SmacViews, gymnasium.Env):
    observation_space, action_space = Tuples.observation_space, Tuples.action_space
    state_size = 2

    def reset(self, seed=None, options=None):
        self.begin(seed)
        return self.get_obs(), {}

    def step(self, actions):
        self.t += 1
        return self.get_obs(), self.reward(), self.over(), self.never(), {}


class Football(Walk):
    observation_space, action_space = spaces.Box(0, 9, (2, 2)), spaces.MultiDiscrete([19, 19])

    def observation(self):
        return [{"steps_left": 9}] * 2

    def reset(self, seed=None):
        self.begin(seed)
        return listed(self.obs)

    def step(self, actions):
        self.t += 1
        return listed(self.obs), listed(self.reward), self.over(), self.remark()


class Ding(Walk):
    action_space = CHOICE

    def seed(self, seed, dynamic_seed=True):
        self.begin(seed)

    def view(self):
        views = listed(self.obs), self.state(), listed(self.mask)
        return dict(zip(("agent_state", "global_state", "action_mask"), views, strict=True))

    def reset(self):
        self.begin()
        return self.view()

    def step(self, actions):
        self.t += 1
        return self.view(), self.reward(), self.over(), {"eval_episode_return": self.number(6.0)}


class Vector(Walk, gymnasium.vector.VectorEnv):
    """All of its envs draw from one generator."""

    single_observation_space, single_action_space = SEEN, CHOICE

    def __init__(self, num_envs):
        super().__init__()
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": "Disabled"}

    def each(self, give):
        return [give() for _ in range(self.num_envs)]

    def reset(self, seed=None, options=None):
        self.begin(seed)
        return self.each(self.obs), {"action_mask": self.each(self.mask)}

    def step(self, actions):
        self.t += 1
        values = map(self.each, (self.obs, self.reward, self.over, self.never))
        return (*values, {"action_mask": self.each(self.mask)})


GYMNASIUM_STYLE = [Single, Tuples, Parallel, TurnBased, Rllib, Xuance]
INTERFACES = [*GYMNASIUM_STYLE, Smac, SmacLite, Football, Ding, Vector]


def values_of(batches):
    """Without the infos, which are passed on as they are."""
    return [{**contents(batch), "infos": None} for batch in batches]


def variant(kind, **members):
    """A subclass of `kind` with these attributes and methods."""
    return type(kind.__name__, (kind,), members)
