"""Stand-ins with the interfaces of dm_env, Melting Pot, mobile-env, multigrid, HARL and sumo-rl."""

import collections

import gymnasium
import numpy as np
from gymnasium import spaces

TimeStep = collections.namedtuple("TimeStep", "step_type reward discount observation")
PAIR = spaces.Box(-99, 99, (2,))


def pair(first, second):
    return np.float32([first, second])


class Array:
    def __init__(self, shape, dtype, **limits):
        self.shape, self.dtype = shape, np.dtype(dtype)
        vars(self).update(limits)


def discrete(count):
    return Array((), np.int32, minimum=0, maximum=count - 1, num_values=count)


class Catch:
    """dm_env, for one player. It shows the step and the last action, and ends on step 3."""

    def __init__(self, last_discount=0.0, discount=1.0):
        self.last_discount, self.discount, self.given = last_discount, discount, []

    def observation_spec(self):
        return Array((2,), np.float32)

    def action_spec(self):
        return discrete(3)

    def reset(self):
        self.t = 0
        return TimeStep(0, None, None, self.look(0))

    def look(self, action):
        return pair(self.t, action)

    def pay(self, action):
        return float(self.t)

    def step(self, action):
        self.t += 1
        self.given.append(action)
        kind, discount = (2, self.last_discount) if self.t == 3 else (1, self.discount)
        return TimeStep(kind, self.pay(action), discount, self.look(action))


class Substrate(Catch):
    """Melting Pot: two players, who each see the world's picture too."""

    def __init__(self, limit=9, **options):
        super().__init__(**options)
        self.limit = limit

    def observation_spec(self):
        return [{"POS": Array((2,), np.float64), "WORLD.RGB": Array((4, 4, 3), np.uint8)}] * 2

    def action_spec(self):
        return (discrete(3),) * 2

    def reward_spec(self):
        return [Array((), np.float64)] * 2

    def read_property(self, key):
        return {"settings.maxEpisodeLengthFrames": str(self.limit)}[key]

    def look(self, actions):
        world = np.full((4, 4, 3), self.t, np.uint8)
        return [{"POS": pair(self.t, each), "WORLD.RGB": world} for each in actions or (0, 0)]

    def pay(self, actions):
        return [np.array(float(self.t)), np.array(-1.0)]


class Cells(gymnasium.Env):
    """mobile-env: one pair of flags, and no observations on the last step. The second is late."""

    def __init__(self, names=(0, 1)):
        self.names, self.resets, self.given = names, 0, []
        self.observation_space = spaces.Dict(dict.fromkeys(names, PAIR))
        self.action_space = spaces.Dict(dict.fromkeys(names, spaces.Discrete(3)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.resets = 0, self.resets + 1
        return {self.names[0]: pair(0, 0)}, {}

    def step(self, actions):
        self.t += 1
        self.given.append(actions)
        obs = {name: pair(self.t, actions.get(name, 0)) for name in self.names if self.t < 3}
        return obs, dict.fromkeys(actions, 1.0), False, self.t == 3, {}


class Grid(Cells):
    """multigrid: flags by agent. The first ends on step 1, but is still observed and asked."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return dict.fromkeys(self.names, pair(0, 0)), collections.defaultdict(dict)

    def step(self, actions):
        self.t += 1
        obs = {name: pair(self.t, actions[name]) for name in self.names}
        ends = dict(zip(self.names, [True, False], strict=True))
        return obs, dict.fromkeys(obs, 1.0), ends, dict.fromkeys(obs, self.t == 3), {}


class Squad:
    """HARL's SMAC. The first of three agents dies on step 1, and the episode ends on step 3."""

    def __init__(self, timed_out=False, own_states=False):
        self.timed_out, self.own_states = timed_out, own_states
        self.observation_space = [[2, [1, 1], [1, 1]]] * 3
        self.share_observation_space = [[2]] * 3
        self.action_space = [spaces.Discrete(3)] * 3
        self.battles_won, self.seeds, self.given, self.resets = 0, [], [], 0

    def seed(self, seed):
        self.seeds.append(seed)

    def get_obs(self):
        return [pair(self.t, agent) for agent in range(3)]

    def get_state(self):
        return [pair(self.t, 7 + agent * self.own_states) for agent in range(3)]

    def get_avail_actions(self):
        return [[1, 0, 0] if self.t else [0, 1, 1], [0, 1, 1], [0, 1, 1]]

    def get_env_info(self):
        raise NotImplementedError

    def reset(self):
        self.t, self.resets = 0, self.resets + 1
        return self.get_obs(), self.get_state(), self.get_avail_actions()

    def step(self, actions):
        self.t += 1
        self.given.append(actions)
        over = self.t == 3
        info = {"bad_transition": over and self.timed_out, "won": over and not self.timed_out}
        results = [[float(self.t)]] * 3, np.array([True, over, over]), [info] * 3
        return self.get_obs(), self.get_state(), *results, self.get_avail_actions()


class Particles:
    """on-policy's MPE: four values, one-hot actions, and a time limit that it reports as done."""

    discrete_action_input, world_length = False, 3

    def __init__(self, count=3):
        self.observation_space = [PAIR] * count
        self.share_observation_space = [spaces.Box(-99, 99, (2 * count,))] * count
        self.action_space = [spaces.Discrete(3)] * count
        self.count, self.given = count, []

    def seed(self, seed):
        np.random.seed(seed)

    def reset(self):
        self.t = 0
        return [pair(0, agent) for agent in range(self.count)]

    def step(self, actions):
        self.t += 1
        self.given.append(actions)
        obs = [pair(self.t, np.argmax(action)) for action in actions]
        return obs, [[1.0]] * self.count, [self.t == 3] * self.count, [{}] * self.count


class SumoEnvironment(gymnasium.Env):
    """sumo-rl: it keeps its latest seed, and the signal "b" is due only on every second step."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012
    observation_space, action_space = PAIR, spaces.Discrete(3)
    begin_time, delta_time, sim_max_time = 0, 5, 15

    def __init__(self, single_agent=False):
        self.ts_ids, self.single_agent, self.given = ["a", "b"], single_agent, []

    def observation_spaces(self, name):
        return PAIR

    def action_spaces(self, name):
        return self.action_space

    def look(self):
        return {name: pair(self.t, self.sumo_seed % 97) for name in "ab"[: 2 - self.t % 2]}

    def reset(self, seed=None, **kwargs):
        self.t, self.sumo_seed = 0, self.sumo_seed if seed is None else seed
        return (self.look()["a"], {}) if self.single_agent else self.look()

    def step(self, actions):
        self.t += 1
        self.given.append(actions)
        obs, over = self.look(), self.t == 3
        if self.single_agent:
            return obs["a"], 1.0, False, over, {}
        return obs, dict.fromkeys(obs, 1.0), {"a": False, "b": False, "__all__": over}, {}

    def render(self):
        return self.display.grab()  # which only an env built with a render_mode has
