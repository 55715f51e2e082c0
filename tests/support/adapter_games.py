"""Gymnasium envs with masks beyond `Discrete`, with parts that are no arrays, and in wrappers."""

import threading
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces

import vecenv

ACTIONS = {
    "branches": spaces.MultiDiscrete([2, 3]),
    "bits": spaces.MultiBinary(2),
    "nested": spaces.Dict(aim=spaces.Box(-1, 1, (1,)), move=spaces.MultiDiscrete([2, 3])),
}


class Walk(gymnasium.Env):
    """Shows its step count, pays its action's sum, and ends after `length` steps."""

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": 7}
    observation_space = spaces.Box(0, 99, (1,), np.float32)
    action_space = spaces.Discrete(3)

    def __init__(self, length=3, render_mode=None):
        self.length, self.render_mode = length, render_mode
        self.lock = threading.Lock()  # an attribute that cannot leave its process
        self.given = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.given.append(options)
        return self.look(), {"t": 0}

    def step(self, action):
        self.t += 1
        paid = float(np.sum(action["move"] if isinstance(action, dict) else action))
        return self.look(), paid, self.t == self.length, False, {"t": self.t}

    def look(self):
        return np.float32([self.t])

    def render(self):
        return np.full((4, 4, 3), self.t, np.uint8)


class Offset(Walk):
    action_space = spaces.MultiDiscrete([2, 3], start=[10, -1])


class Reach(Walk):
    """Env i has bounds up to i + 1."""

    def __init__(self):
        super().__init__()
        top = vecenv.current_env_id() + 1
        self.observation_space = spaces.Box(0, 10 * top, (1,), np.float32)
        self.action_space = spaces.Box(top - 1, top, (1,), np.float32)


class Locks(Walk):
    """Each branch has one legal value, the step count modulo its size."""

    def __init__(self, actions="branches", flaw=None):
        super().__init__()
        self.action_space, self.flaw = ACTIONS[actions], flaw
        self.sizes = [2, 2] if actions == "bits" else [2, 3]

    def action_masks(self):
        shift = np.random.default_rng().integers(6) if self.flaw == "unseeded" else 0
        mask = np.array(open_values(self.t + shift, self.sizes))
        if self.t == 2 and self.flaw == "empty":
            mask[2:] = False
        return mask[:4] if self.t == 2 and self.flaw == "short" else mask


def open_values(t, sizes=(2, 3)):
    return [value == t % size for size in sizes for value in range(size)]


class Errand(Walk):
    """Shows text, a sequence and a graph beside its step count."""

    observation_space = spaces.Dict(
        clock=Walk.observation_space,
        items=spaces.Sequence(spaces.Discrete(9)),
        map=spaces.Graph(spaces.Discrete(9), None),
        order=spaces.Text(9),
    )

    def __init__(self, flaw=None):
        super().__init__()
        self.flaw = flaw

    def look(self):
        order = f"go{np.random.default_rng().integers(999) if self.flaw == 'unseeded' else self.t}"
        return {
            "clock": super().look(),
            "items": tuple(range(self.t)),
            "map": spaces.GraphInstance(np.array([self.t]), None, None),
            "order": order * 9 if self.flaw == "long" and self.t == 2 else order,
        }


def assert_errand(obs, t):
    assert obs["clock"].tolist() == [t] and obs["items"] == tuple(range(t))
    assert type(obs["order"]) is str and obs["order"] == f"go{t}"
    assert obs["map"].nodes.tolist() == [t]


class Lives(gymnasium.Wrapper):
    """Each step is a life, which is an episode to the learner, and pays at most 1."""

    over = True

    def reset(self, **arguments):
        return self.env.reset(**arguments) if self.over else (self.unwrapped.look(), {})

    def step(self, action):
        obs, reward, self.over, cut, info = self.env.step(action)
        return obs, min(reward, 1.0), True, cut, info


class Shifts(vecenv.Game):
    """One agent is terminated at step 1, one truncated at step 2, and one terminated at step 4."""

    spec = vecenv.GameSpec(["out", "cut", "stays"], Walk.observation_space, Walk.action_space)

    def reset(self, seed, options):
        self.t = 0
        return vecenv.Timestep([[10]] * 3)

    def step(self, actions):
        self.t += 1
        obs = [[10 + self.t] if self.t <= last else None for last in (1, 2, 4)]
        ends, cuts = [self.t == 1, False, self.t == 4], [False, self.t == 2, False]
        return vecenv.Timestep(obs, 1.0, ends, cuts)


class Ladders(vecenv.BatchedGame):
    """Agent 0 is truncated at step 1, and agent 1 terminated at `length`. Even envs then win.

    An observation begins with the env and the step.
    """

    spec = vecenv.GameSpec(
        "ab",
        spaces.Box(0, 999, (256,)),
        spaces.Discrete(2),
        family=vecenv.Family("ladders", outcome="battle_won"),
    )

    @staticmethod
    def length(env):
        return 2 + env % 3

    @classmethod
    def ended(cls, count, t, pause=False):
        """The envs whose episodes end on the runner's step `t`, with or without a step between."""
        return [env for env in range(count) if (t + pause) % (cls.length(env) + pause) == 0]

    def attach(self, out):
        self.out, self.t = out, np.zeros(len(out.obs), int)

    def reset(self, rows, seeds, options):
        self.t[rows] = 0
        self.out.alive[rows] = True
        self.show(rows)

    def step(self, rows, actions):
        self.t[rows] += 1
        self.show(rows)
        self.out.alive[rows, 0] = False
        over = self.t[rows] == self.length(rows)
        self.out.truncated[rows, 0], self.out.terminated[rows, 1] = self.t[rows] == 1, over
        return [
            {"battle_won": row % 2 == 0} if end else {}
            for row, end in zip(rows.tolist(), over, strict=True)
        ]

    def show(self, rows):
        self.out.obs[rows, :, 0], self.out.obs[rows, :, 1] = rows[:, None], self.t[rows, None]
