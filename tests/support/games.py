"""Small games whose every value can be predicted. Their options are plain JSON."""

import logging
import os
import threading
from typing import ClassVar

import numpy as np
from gymnasium import spaces

import vecenv
from vecenv.spec.gymnasium_versions import OneOf
from vecenv.spec.spaces import OpaqueSpace

FLOATS = spaces.Box(-np.inf, np.inf, (4,), np.float32)


class Counter:
    """A PettingZoo parallel env. Agent i sees (episode, t, i + level, a random number).

    It edits one array per agent and one info in place, as careless games do. Action `t % 3` is
    masked, and an agent earns its action. `length` may hold a number per env.
    """

    possible_agents: ClassVar = ["a", "b"]
    state_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)

    def __init__(self, length=3, truncate=False):
        self.length = length[vecenv.current_env_id()] if isinstance(length, list) else length
        self.truncate = truncate
        self.episode = -1
        self.seeds, self.actions = [], []
        self.rng = np.random.default_rng()
        self.obs = {agent: np.zeros(4, np.float32) for agent in self.possible_agents}
        self.mask = np.ones(3, np.int8)
        self.info = {agent: {"action_mask": self.mask} for agent in self.possible_agents}
        self.global_state = np.zeros(2, np.float32)

    def observation_space(self, agent):
        return FLOATS

    def action_space(self, agent):
        return spaces.Discrete(3)

    def state(self):
        return self.global_state

    def reset(self, seed=None, options=None):
        self.seeds.append(seed)
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.level = options.pop("level", 0) if options else 0
        self.episode, self.t = self.episode + 1, 0
        self.agents = list(self.possible_agents)
        return self.look(), self.info

    def step(self, actions):
        self.t += 1
        self.actions.append([actions["a"], actions["b"]])
        over = self.t == self.length
        if over:
            self.agents = []
        ends = dict.fromkeys(actions, over and not self.truncate)
        cuts = dict.fromkeys(actions, over and self.truncate)
        return self.look(), dict(actions), ends, cuts, self.info

    def look(self):
        for index, agent in enumerate(self.possible_agents):
            self.obs[agent][:] = self.episode, self.t, index + self.level, self.rng.random()
            self.info[agent]["t"] = self.t
        self.mask[:] = np.arange(3) != self.t % 3
        self.global_state[:] = self.episode, self.t
        return self.obs

    def add(self, x, y=0):
        return x + y + self.episode

    def pid(self):
        return os.getpid()

    def render(self):
        return np.full((4, 6, 3), self.t, np.uint8)


class Roster:
    """b dies at t=2, c appears at t=3, b returns at t=5, and time is up at t=7."""

    possible_agents: ClassVar = ["a", "b", "c"]

    def __init__(self, keeps_listing_the_dead=False):
        self.keeps_listing_the_dead = keeps_listing_the_dead
        self.movers = []

    def observation_space(self, agent):
        return spaces.Box(0, 99, (1,), np.float32)

    def action_space(self, agent):
        return spaces.Discrete(2, start=5)

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, ["a", "b"]
        return {agent: [10] for agent in self.agents}, {}

    def step(self, actions):
        self.t += 1
        self.movers.append("".join(sorted(actions)))
        shown = set(self.agents) | {3: {"c"}, 5: {"b"}}.get(self.t, set())
        dead = {"b"} if self.t == 2 else set()
        if self.keeps_listing_the_dead and self.t in (3, 4):
            shown, dead = shown | {"b"}, {"b"}
        self.agents = sorted(shown - dead) if self.t < 7 else []
        return (
            {agent: [10 + self.t] for agent in shown},
            dict.fromkeys(shown, 1.0),
            {agent: agent in dead for agent in shown},
            dict.fromkeys(shown, self.t == 7),
            {},
        )


class Unlike(vecenv.Game):
    """Observation sizes 3 and 11, action counts 3 and 5. An agent sees its last action plus one."""

    SIZES = (3, 11, 3)
    spec = vecenv.GameSpec(
        ["scout_0", "tank_0", "scout_1"],
        [spaces.Box(1, 9, (size,), np.float32) for size in SIZES],
        [spaces.Discrete(count) for count in (3, 5, 3)],
        max_episode_steps=2,
    )

    def reset(self, seed, options):
        return self.step([0, 0, 0])

    def step(self, actions):
        obs = [np.full(size, action + 1) for size, action in zip(self.SIZES, actions, strict=True)]
        return vecenv.Timestep(obs, rewards=actions)


class Mirror(vecenv.Game):
    """Shows each agent the nested action that it chose, with the keys in another order."""

    SPACE = spaces.Dict(
        [
            ("z", spaces.Tuple([spaces.Discrete(4, start=-1), spaces.MultiBinary([2, 2])])),
            ("a", spaces.Dict(m=spaces.MultiDiscrete([2, 7]), b=spaces.Box(0, 9, (2,), np.uint8))),
            ("f", spaces.Box(-1, 1, (), np.float64)),
        ]
    )
    spec = vecenv.GameSpec(["x", "y"], SPACE, SPACE, SPACE, max_episode_steps=3)

    def reset(self, seed, options):
        start = {"z": (0, np.zeros((2, 2))), "a": {"m": [0, 0], "b": [0, 0]}, "f": 0.0}
        return vecenv.Timestep([start, start], state=start)

    def step(self, actions):
        assert all(action in self.SPACE for action in actions)
        shuffled = [dict(reversed(action.items())) for action in actions]
        return vecenv.Timestep(shuffled, state=shuffled[1])


class Turns:
    """A PettingZoo AEC env: p moves, q moves twice, p moves and the game is over.

    A move gives the mover its action, and takes one from the other.
    """

    possible_agents: ClassVar = ["p", "q"]
    ORDER = "pqqp"

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Box(0, 99, (1,)), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.t, self.agents, self.agent_selection = 0, ["p", "q"], "p"
        self.view = np.zeros(1, np.float32)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        self.view[0] = 10 * (self.t + 1) + (agent == "q")
        return {"observation": self.view, "action_mask": np.array([0, 1, 1], np.int8)}

    def step(self, action):
        self.rewards = {a: action if a == self.agent_selection else -1 for a in self.agents}
        self.t += 1
        if self.t == len(self.ORDER):
            self.terminations = dict.fromkeys(self.agents, True)
        else:
            self.agent_selection = self.ORDER[self.t]


class Sum(vecenv.BatchedGame):
    """Instance by instance, obs[0] adds up the agent's actions and obs[1] is written just once."""

    spec = vecenv.GameSpec(
        ["a", "b"], spaces.Box(0, 99, (2,)), spaces.Discrete(3), spaces.Discrete(9), 4
    )

    def attach(self, out):
        self.out = out
        out.obs[:, :, 1] = 7
        out.avail_actions[:, :, 0] = False

    def reset(self, rows, seeds, options):
        self.out.obs[rows, :, 0] = 0
        self.out.state[rows] = 0

    def step(self, rows, actions):
        out = self.out
        out.obs[rows, :, 0] += actions
        out.state[rows] += 1
        out.rewards[rows] += actions
        out.terminated[rows] = (out.obs[rows, 0, 0] >= 6)[:, None]
        return [{"steps": int(steps)} for steps in out.state[rows]]


class Stubborn(Exception):
    def __init__(self, code, reason):
        super().__init__(f"code {code}: {reason}")
        self.lock = threading.Lock()  # so that it cannot be pickled


class Broken(vecenv.Game):
    """In env `env`, raises in `phase`; or on step 2 lets `bad` replace fields of its timestep."""

    spec = vecenv.GameSpec(
        ["a", "b"], spaces.Box(0, 9, (4,), np.uint8), spaces.Discrete(2), spaces.Box(0, 9, (2,))
    )

    def __init__(self, env=1, phase=None, bad=None):
        mine = vecenv.current_env_id() == env
        self.phase, self.bad = (phase, bad) if mine else (None, None)
        self.fail_in("constructor")

    def fail_in(self, phase):
        if phase == self.phase:
            raise Stubborn(7, f"trouble in {phase}")

    def reset(self, seed, options):
        self.fail_in("reset")
        self.t = 0
        return vecenv.Timestep([[0] * 4] * 2, state=[0, 0])

    def step(self, actions):
        self.fail_in("step")
        self.t += 1
        good = vecenv.Timestep([[self.t] * 4] * 2, state=[0, 0])
        return good._replace(**self.bad) if self.bad and self.t == 2 else good


class Scripted(vecenv.Game):
    """Ends after a step per entry of `infos[env_id]`, which are its infos."""

    spec = vecenv.GameSpec(["a", "b"], FLOATS, spaces.Box(-1, 1, (2,)))

    def __init__(self, infos):
        self.infos = infos[vecenv.current_env_id()]

    def reset(self, seed, options):
        self.t = 0
        return vecenv.Timestep(np.zeros((2, 4)))

    def step(self, actions):
        self.t += 1
        return vecenv.Timestep(
            np.tile(actions, 2),
            rewards=[1, 2],
            terminated=self.t == len(self.infos),
            info=self.infos[self.t - 1],
        )


class Branches(vecenv.Game):
    """At step t only the moves (t % 3, 1 or 3) and the gear 1 + t % 2 are allowed. `b` never acts.

    An agent sees t.
    """

    ACTION = spaces.Dict(
        aim=spaces.Box(-1, 1, (2,)),
        gear=spaces.Discrete(2, start=1),
        move=spaces.MultiDiscrete([3, 4]),
    )
    spec = vecenv.GameSpec(["a", "b"], spaces.Discrete(9), ACTION, max_episode_steps=4)

    def reset(self, seed, options):
        self.t = -1
        return self.step(None)

    def step(self, actions):
        self.t += 1
        mask = {"gear": np.arange(2) == self.t % 2, "move": (np.eye(3)[self.t % 3], [0, 1, 0, 1])}
        return vecenv.Timestep([self.t] * 2, avail_actions=[mask, None], acting=[True, False])


class Letters(vecenv.Game):
    """Shows env and step in every kind of space that has no fixed size. `b` leaves at t=1.

    It edits its arrays in place.
    """

    NODE = spaces.Box(0, 9, (1,))
    OBSERVATION = spaces.Dict(
        t=spaces.Discrete(9),
        text=spaces.Text(9, charset="0123456789é"),
        items=spaces.Sequence(spaces.Discrete(9)),
        graph=spaces.Graph(NODE, None),
        either=OneOf([spaces.Discrete(2), NODE]) if OneOf else OpaqueSpace("OneOf"),
    )
    spec = vecenv.GameSpec(["a", "b"], OBSERVATION, spaces.Discrete(2), spaces.Text(9), 3)

    def reset(self, seed, options):
        self.t, self.nodes = -1, np.zeros((2, 1), np.float32)
        return self.step(None)

    def step(self, actions):
        self.t += 1
        self.nodes[:] = self.t
        seen = {
            "t": self.t,
            "text": f"{vecenv.current_env_id()}é{self.t}",
            "items": tuple(range(self.t)),
            "graph": spaces.GraphInstance(self.nodes, None, None),
            "either": (1, self.nodes[0]),
        }
        obs = [seen, seen if self.t < 2 else None]
        return vecenv.Timestep(obs, terminated=[False, self.t == 1], state=str(self.t))


class Bounded(vecenv.Game):
    """Env i's action lies between 10 i and 10 i + 1, and it sees the action that it got."""

    def __init__(self):
        low = 10 * vecenv.current_env_id()
        self.spec = vecenv.GameSpec(["a"], spaces.Box(-99, 99, ()), spaces.Box(low, low + 1, ()))

    def reset(self, seed, options):
        return vecenv.Timestep([0.0])

    def step(self, actions):
        return vecenv.Timestep(actions)


class Talker(vecenv.Game):
    """Logs at two levels on every step. Env 2 pays NaN."""

    spec = vecenv.GameSpec(["a"], spaces.Discrete(2), spaces.Discrete(2))

    def reset(self, seed, options):
        return vecenv.Timestep([0])

    def step(self, actions):
        env = vecenv.current_env_id()
        logging.getLogger("talker").debug("too quiet")
        logging.getLogger("talker").info("door %d opened", env, extra={"door": env})
        return vecenv.Timestep([0], rewards=np.nan if env == 2 else 1.0)
