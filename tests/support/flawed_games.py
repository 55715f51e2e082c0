"""A small PettingZoo game with one flaw of choice, for `check` to find."""

import os
import subprocess
import sys
import time
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
from gymnasium import spaces

HOARD = []


class Flawed:
    """Sound without a `flaw`. Most flaws show on step 2."""

    possible_agents: ClassVar = ["a", "b"]
    state_space = spaces.Box(0, 1, (1,), np.float32)
    common: ClassVar = {"t": 0, "games": 0}

    def __init__(self, flaw=None):
        self.flaw = flaw
        self.rng = np.random.default_rng(0 if flaw == "fixed-seed" else None)
        self.own = self.common if flaw == "class-clock" else {"t": 0}
        self.common["games"] += 1
        self.handicap = self.common["games"] if flaw == "class-count" else 0
        self.history = []
        if flaw in ("child", "tidy-child"):
            self.child = subprocess.Popen(["sleep", "60"])
        if flaw == "bad-call":
            spaces.Discrete(2, colour="red")
        if flaw == "daemon":
            subprocess.run("sleep 61 &", shell=True, check=True)

    def observation_space(self, agent):
        return spaces.Dict(
            observation=spaces.Box(0, 1, (2,), np.float32), action_mask=spaces.MultiBinary(2)
        )

    def action_space(self, agent):
        return spaces.Discrete(2)

    def shows(self, flaw):
        return self.flaw == flaw and self.own["t"] == 2

    def state(self):
        return [7.0 if self.shows("state") else 0.5]

    def reset(self, seed=None, options=None):
        if seed is not None and self.flaw not in ("unseeded", "fixed-seed"):
            self.rng = np.random.default_rng(seed)
        if seed is None and self.flaw in ("fresh-entropy", "rewound"):
            self.rng = np.random.default_rng(0 if self.flaw == "rewound" else None)
        if seed is not None and self.flaw == "global-generator":
            np.random.seed(seed)
            self.rng = np.random
        if self.flaw == "fixed-global-seed":
            np.random.seed(0)
            self.rng = np.random
        if self.flaw == "kept-seed":  # as a program would draw, out of Python's sight
            self.seed_kept = self.seed_kept if seed is None else seed
            self.rng = SimpleNamespace(random=np.random.default_rng(self.seed_kept).random)
        if self.flaw in ("leak", "flood"):
            HOARD.append(b"\1" * 2**20 * (1 if self.flaw == "leak" else 40))
        self.own["t"], self.agents, self.history = 0, ["a", "b"], []
        return self.look(), {}

    def look(self):
        obs = {
            agent: {"observation": self.rng.random(2), "action_mask": [1, 1]}
            for agent in self.agents
        }
        for flaw, key, value in (
            ("bounds", "observation", [0.5, 3.0]),
            ("shape", "observation", [0.5]),
            ("nan", "observation", [np.nan, 0.5]),
            ("mask", "action_mask", [0, 0]),
        ):
            if self.shows(flaw):
                obs["b"][key] = value
        if self.shows("no-observation"):
            del obs["b"]
        return obs

    def step(self, actions):
        self.own["t"] += 1
        if self.shows("raise"):
            raise KeyError("no such tile")
        if self.shows("exit"):
            print("out of tiles", file=sys.stderr)
            os._exit(3)
        while self.shows("hang"):
            time.sleep(1)
        if self.flaw == "history":
            self.history.append(b"\1" * 2**20)
        obs, rewards = self.look(), {agent: x + self.handicap for agent, x in actions.items()}
        if self.shows("infinite-reward"):
            rewards["a"] = np.inf
        if self.shows("no-reward"):
            del rewards["b"]
        if self.shows("vanish"):
            self.agents = ["a"]
        over = self.own["t"] >= 4 and self.flaw != "endless"
        if over:
            self.agents = []
        return obs, rewards, dict.fromkeys(actions, over), dict.fromkeys(actions, False), {}

    def close(self):
        if self.flaw == "tidy-child":
            self.child.kill()
            self.child.wait()
        if self.flaw == "close":
            raise OSError("cannot save")
