"""Envs with xuance's raw multi-agent interface, its wrapper, and the loop that its classes run."""

import copy
import os

import numpy as np
from conformance import assert_same  # noqa: F401
from gymnasium import spaces


class Skirmish:
    """Ends at random, by termination or at its limit. Agent b may die early and stays listed.

    Everything that it shows depends on its seed and on the actions so far.
    With `reuse` it edits its observations in place.
    """

    max_episode_steps = 6

    def __init__(self, env_seed=None, kind="discrete", reuse=True):
        self.reuse = reuse
        self.env_seed = env_seed
        self.rng = np.random.default_rng(env_seed)
        self.agents = ["c", "a", "b"]
        self.num_agents = 3
        self.agent_groups = [["c"], ["a", "b"]]
        self.kind = kind
        self.state_space = floats(5)
        self.observation_space = {agent: floats(4) for agent in self.agents}
        self.action_space = {agent: spaces.Discrete(3) for agent in self.agents}
        if kind == "continuous":
            self.action_space = {agent: spaces.Box(-1, 1, (2,)) for agent in self.agents}
        elif kind == "unlike":
            self.observation_space["a"], self.action_space["a"] = floats(7), spaces.Discrete(5)
        elif kind == "mixed":
            self.action_space["a"] = spaces.Box(-1, 1, (2,))
        elif kind == "nested":
            parts = {"observation": floats(4), "action_mask": floats(3)}
            self.observation_space = {agent: spaces.Dict(parts) for agent in self.agents}
            self.state_space = spaces.Dict(board=floats(5))
        self.obs = {agent: space.sample() for agent, space in self.observation_space.items()}

    def get_env_info(self):
        names = ("state_space", "observation_space", "action_space", "agents", "num_agents")
        return {name: getattr(self, name) for name in (*names, "max_episode_steps")} | {
            "num_enemies": 4,
            "num_adversaries": 2,
        }

    def get_groups_info(self):
        return {"num_groups": 2, "agent_groups": self.agent_groups}

    def reset(self):
        self.steps, self.b_is_dead, self.drift = 0, False, 0.0
        return self.look(), {"level": 1}

    def step(self, actions):
        self.steps += 1
        self.drift += sum(i * float(np.sum(actions[one])) for i, one in enumerate(self.agents, 1))
        self.b_is_dead |= bool(self.rng.random() < 0.3)
        over = bool(self.rng.random() < 0.15)
        rewards = {agent: self.rng.normal() for agent in self.agents}
        terminated = {agent: over or (agent == "b" and self.b_is_dead) for agent in self.agents}
        info = {
            "battle_won": over and bool(self.rng.random() < 0.5),
            "dead_allies": int(self.b_is_dead),
            "dead_enemies": int(self.rng.integers(5)),
            "score_reward": int(self.rng.integers(-1, 2)),
        }
        return self.look(), rewards, terminated, self.steps == self.max_episode_steps, info

    def look(self):
        for item in self.obs.values():
            for array in item.values() if isinstance(item, dict) else [item]:
                array[:] = self.rng.random(len(array)) + self.drift
        self.board = self.rng.random(5, np.float32)
        self.masks = {
            agent: (self.rng.random(space.n) < 0.6) | (np.arange(space.n) == 1)
            for agent, space in self.action_space.items()
            if isinstance(space, spaces.Discrete)
        }
        if self.b_is_dead and self.masks:
            self.masks["b"][:] = False
        return self.obs if self.reuse else copy.deepcopy(self.obs)

    def state(self):
        return {"board": self.board} if self.kind == "nested" else self.board

    def agent_mask(self):
        return {agent: not (agent == "b" and self.b_is_dead) for agent in self.agents}

    def avail_actions(self):
        return self.masks or None

    def render(self, mode):
        return np.full((2, 2, 3), len(mode), np.uint8)

    def pid(self):
        return os.getpid()

    def close(self):
        pass


def floats(size):
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)


class Wrapper:
    """Like xuance's: adds five keys to each info, and edits one `episode_score` dict in place."""

    def __init__(self, env):
        self.env = env
        self.agents = env.agents
        self.agent_groups = env.agent_groups
        self.observation_space = env.observation_space
        self.action_space = env.action_space
        self.env_info = env.get_env_info()
        self.groups_info = env.get_groups_info()

    def reset(self, **kwargs):
        obs, info = self.env.reset(**kwargs)
        self.steps, self.score = 0, dict.fromkeys(self.agents, 0.0)
        return obs, info | self.extras()

    def step(self, actions):
        *results, info = self.env.step(actions)
        self.steps += 1
        for agent, reward in results[1].items():
            self.score[agent] += reward
        return *results, info | self.extras()

    def extras(self):
        return {
            "episode_step": self.steps,
            "episode_score": self.score,
            "agent_mask": self.env.agent_mask(),
            "avail_actions": self.env.avail_actions(),
            "state": self.env.state(),
        }

    def render(self, mode):
        return self.env.render(mode)

    def close(self):
        self.env.close()


class PlainLoop:
    """What a vector env should return, from wrapped envs stepped one after another."""

    def __init__(self, envs):
        self.envs = envs

    def reset(self):
        return columns([copy.deepcopy(env.reset()) for env in self.envs])

    def step(self, actions):
        rows = []
        for env, action in zip(self.envs, actions, strict=True):
            rows.append(row := copy.deepcopy(env.step(action)))
            if all(row[2].values()) or row[3]:
                obs, info = copy.deepcopy(env.reset())
                row[4]["reset_obs"] = obs
                row[4]["reset_state"] = info["state"]
                row[4]["reset_avail_actions"] = info["avail_actions"]
        return columns(rows)


def columns(rows):
    return tuple(map(list, zip(*rows, strict=True)))


def random_actions(envs, rng):
    """A dict per env, legal under `buf_avail_actions`, in the 0-d arrays that xuance sends."""

    def choose(space, mask):
        if not isinstance(space, spaces.Discrete):
            return rng.uniform(-2, 2, space.shape).astype(np.float32)  # out of bounds, too
        return np.array(rng.choice(np.flatnonzero(mask)) if np.any(mask) else 0)

    return [
        {agent: choose(envs.action_space[agent], (masks or {}).get(agent)) for agent in envs.agents}
        for masks in envs.buf_avail_actions
    ]


def move_on(envs, infos):
    """What xuance's agents do after a step."""
    for env, info in enumerate(infos):
        if "reset_obs" in info:
            envs.buf_obs[env] = info["reset_obs"]
            envs.buf_state[env] = info["reset_state"]
            envs.buf_avail_actions[env] = info["reset_avail_actions"]
