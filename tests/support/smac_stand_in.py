"""Stands in for SMAC's client: its documented habits, bad ones included, and a real child process.

The rules are those of `mock:battle`. Every step makes a round trip to the child.
"""

import subprocess
import sys
from pathlib import Path

from processes import alive

from vecenv.games.mock_battle import Battle

# Like the game, it stays up when its client goes away.
_GAME = "import os, time\nwhile b := os.read(0, 1): os.write(1, b)\ntime.sleep(300)"


class MultiAgentEnv:
    """SMAC's base class has the same name as RLlib's."""


class StarCraft2Env(MultiAgentEnv):
    """`replay_dir` is where it lists the pids of the games that it launches."""

    def __init__(self, map_name="8m", seed=None, continuing_episode=False, replay_dir="", **rest):
        self._battle = Battle(map_name, seed=seed)
        self._continuing = continuing_episode
        self._folder = replay_dir
        self._episode_count = 0
        self._sc2_proc = None
        self.arguments = {"map_name": map_name, "seed": seed, **rest}
        self.agents = {}
        self.max_reward = 230
        self.resets = self.launches = self.force_restarts = 0

    def __getattr__(self, name):
        if name.startswith("get_") or name == "seed":
            return getattr(self._battle, name)
        raise AttributeError(name)

    def _launch(self):
        pipe = subprocess.PIPE
        command = [sys.executable, "-S", "-c", _GAME]
        self._sc2_proc = subprocess.Popen(command, stdin=pipe, stdout=pipe, bufsize=0)
        self.launches += 1
        if self._folder:
            Path(self._folder, f"{self._sc2_proc.pid}.pid").touch()

    def game_pid(self):
        return self._sc2_proc.pid

    def reset(self):
        self.resets += 1
        if self._episode_count == 0:
            self._launch()
            self.max_reward += 135
        return self._battle.reset()

    def full_restart(self):
        self.close()
        self._launch()
        self.force_restarts += 1

    def step(self, actions):
        try:
            self._sc2_proc.stdin.write(b"s")
            answered = self._sc2_proc.stdout.read(1)
        except BrokenPipeError:
            answered = False
        if not answered:
            self.full_restart()
            return 0, True, {}
        timeouts = self._battle.timeouts
        reward, over, info = self._battle.step(actions)
        if self._continuing and self._battle.timeouts > timeouts:
            info["episode_limit"] = True
        self._episode_count += over
        return reward * 365 / self.max_reward, over, info

    def close(self):
        if self._sc2_proc:
            self._sc2_proc.kill()
            self._sc2_proc.communicate()
            self._sc2_proc = None


class StarCraftCapabilityEnvWrapper(MultiAgentEnv):
    """SMACv2's wrapper, on a day when every reset needs a second try."""

    def __init__(self, capability_config, **kwargs):
        self.capability_config = capability_config
        self.env = StarCraft2Env(**{**kwargs, "map_name": "3m"})
        self.env.arguments["map_name"] = kwargs["map_name"]

    def __getattr__(self, name):
        return getattr(self.env, name)

    def reset(self):
        self.env.reset()


def launched(folder):
    return [int(file.stem) for file in Path(folder).glob("*.pid")]


def running(pids):
    return [pid for pid in pids if alive(pid)]
