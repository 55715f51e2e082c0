"""Stands in for SMAC's client: its documented habits, bad ones included, and a real child process.

The rules are those of `mock:battle`. Every step makes a round trip to the child.
"""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete
from processes import alive

from vecenv.games.mock_battle import Battle

# Like the game, it stays up when its client goes away.
_GAME = "import os, time\nwhile b := os.read(0, 1): os.write(1, b)\ntime.sleep(300)"


class MultiAgentEnv:
    """SMAC's base class has the same name as RLlib's."""


def _pysc2_error(module, name):
    return type(name, (Exception,), {"__module__": f"pysc2.lib.{module}"})


ConnectError = _pysc2_error("remote_controller", "ConnectError")
LostConnection = _pysc2_error("protocol", "ConnectionError")


class CannotResetException(Exception):
    """SMACv2 has given up waiting for its units."""


class StarCraft2Env(MultiAgentEnv):
    """`replay_dir` is where it lists the pids of the games that it launches.

    `mishaps` says what becomes of the coming launches, in turn: "no connection", "hangs up" while
    joining, "dies" before its first observation, or "no units".
    """

    def __init__(self, map_name="8m", seed=None, continuing_episode=False, replay_dir="", **rest):
        self._battle = Battle(map_name, seed=seed)
        self._continuing = continuing_episode
        self._folder = replay_dir
        self._episode_count = 0
        self._sc2_proc = None
        self._mishap = self._units_of = None
        self.mishaps = rest.pop("mishaps", [])
        self.arguments = {"map_name": map_name, "seed": seed, **rest}
        self.obs_timestep_number = rest.get("obs_timestep_number", False)
        self.obs_instead_of_state = rest.get("obs_instead_of_state", False)
        self.agents = {}
        self.max_reward = 230
        self.resets = self.launches = self.force_restarts = 0

    def __getattr__(self, name):
        if name.startswith("get_") or name == "seed":
            return getattr(self._battle, name)
        raise AttributeError(name)

    def _launch(self):
        self._mishap = self.mishaps.pop(0) if self.mishaps else None
        if self._mishap == "no connection":
            raise ConnectError("nothing answers")
        pipe = subprocess.PIPE
        command = [sys.executable, "-S", "-c", _GAME]
        self._sc2_proc = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0)
        self.launches += 1
        if self._folder:
            Path(self._folder, f"{self._sc2_proc.pid}.pid").touch()
        if self._mishap == "hangs up":
            raise LostConnection("closed while joining")

    def _answers(self):
        try:
            self._sc2_proc.stdin.write(b"s")
            return self._sc2_proc.stdout.read(1) and self._mishap != "dies"
        except BrokenPipeError:
            return False

    def game_pid(self):
        return self._sc2_proc.pid

    def reset(self):
        self.resets += 1
        if self._episode_count == 0:
            self._launch()
            self.max_reward += 135
        if self._mishap == "no units":
            raise CannotResetException("none came")
        if self._answers():
            self._battle.reset()
            self.agents, self._units_of = dict.fromkeys(range(self._battle.n_agents)), self.launches
        else:
            self.full_restart()  # and it keeps the units that it had
        return self.get_obs(), self.get_state()

    def full_restart(self):
        self.close()
        self._launch()
        self.force_restarts += 1

    def step(self, actions):
        if not self._answers():
            self.full_restart()
            return 0, True, {}
        if self._units_of != self.launches:  # it finds none of them, and takes all for dead
            self._episode_count += 1
            return 9.04, True, {"battle_won": False, "dead_allies": 3, "dead_enemies": 3}
        timeouts = self._battle.timeouts
        reward, over, info = self._battle.step(actions)
        if self._continuing and self._battle.timeouts > timeouts:
            info["episode_limit"] = True
        self._episode_count += over
        return reward * 365 / self.max_reward, over, info

    def get_obs(self):
        self.agents[0]  # a KeyError until it has seen its units
        obs = self._battle.get_obs()
        if self.obs_timestep_number:  # after a slot that is counted for it, and stays empty
            return [np.append(one, [0, self._battle._steps / 60]) for one in obs]
        return obs

    def get_state(self):
        return np.ravel(self.get_obs()) if self.obs_instead_of_state else self._battle.get_state()

    def get_obs_own_feats_size(self):
        return 1 + self.obs_timestep_number

    def get_obs_size(self):
        return self._battle.get_obs_size() + self.obs_timestep_number

    def get_env_info(self):
        info = self._battle.get_env_info() | {"obs_shape": self.get_obs_size()}
        if self.obs_instead_of_state:
            info["state_shape"] = info["obs_shape"] * info["n_agents"]
        return info

    def render(self, mode="human"):
        if not self._answers():
            raise LostConnection("closed while drawing")
        # As with pysc2 4.0.0 from Python 3.11 on.
        raise TypeError("Random.shuffle() takes 2 positional arguments but 3 were given")

    def close(self):
        if self._sc2_proc:
            self._sc2_proc.kill()
            self._sc2_proc.communicate()
            self._sc2_proc = None


class _StarCraft2EnvV2(StarCraft2Env):
    """It counts the timestep that it appends, and has no other slot for it."""

    def get_obs(self):
        obs = super().get_obs()
        return [np.delete(one, -2) for one in obs] if self.obs_timestep_number else obs

    def get_obs_own_feats_size(self):
        return 1


class _Distribution:
    """As SMACv2's, it has an unseeded generator, uses Python's too, and may hold another."""

    def __init__(self, inner=None):
        self.rng, self.inner = np.random.default_rng(), inner

    def generate(self):
        return [self.rng.random(), random.random(), *(self.inner.generate() if self.inner else ())]


class StarCraftCapabilityEnvWrapper(MultiAgentEnv):
    """SMACv2's wrapper, on a day when every reset needs a second try."""

    def __init__(self, capability_config, **kwargs):
        self.capability_config = capability_config
        self.env_key_to_distribution_map = {"start_positions": _Distribution(_Distribution())}
        self.stochastic_attack = "attack" in capability_config
        self.env = _StarCraft2EnvV2(**{**kwargs, "map_name": "3m"})
        self.env.arguments["map_name"] = kwargs["map_name"]

    def __getattr__(self, name):
        return getattr(self.env, name)

    def reset(self):
        self.drawn = self.env_key_to_distribution_map["start_positions"].generate()
        try:
            self.env.reset()
        except CannotResetException:
            self.reset()


class XuanceStarCraft2:
    """Like xuance's wrapper: it resets when it is built, and takes a crash for a lost battle."""

    def __init__(self, client):
        self.env, sizes = client, client.get_env_info()
        self.agents = [f"agent_{i}" for i in range(sizes["n_agents"])]
        self.observation_space = dict.fromkeys(self.agents, Box(-1, 1, (sizes["obs_shape"],)))
        self.action_space = dict.fromkeys(self.agents, Discrete(sizes["n_actions"]))
        self.state_space = Box(-1, 1, (sizes["state_shape"],))
        self.env_info = {"max_episode_steps": sizes["episode_limit"], "num_enemies": 3}
        self.state, self.close = client.get_state, client.close
        client.reset()

    def _keyed(self, values):
        return dict(zip(self.agents, values, strict=True))

    def reset(self):
        return self._keyed(self.env.reset()[0]), {}

    def step(self, actions):
        reward, over, info = self.env.step([actions[agent] for agent in self.agents])
        rewards, ends = (dict.fromkeys(self.agents, value) for value in (reward, over))
        info = info or {"battle_won": 0, "dead_allies": 0, "dead_enemies": 0}
        return self._keyed(self.env.get_obs()), rewards, ends, False, info

    def avail_actions(self):
        return self._keyed(self.env.get_avail_actions())


def launched(folder):
    return [int(file.stem) for file in Path(folder).glob("*.pid")]


def running(pids):
    return [pid for pid in pids if alive(pid)]
