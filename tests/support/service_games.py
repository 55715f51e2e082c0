"""Games for the remote back ends' tests."""

import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
from gymnasium import spaces

import vecenv
from vecenv.supervisor.env_context import current_instance

PLAY, CRASH, WAIT = range(3)
SAMPLE = {
    "array": np.arange(6, dtype=np.int16).reshape(2, 3).T,
    "scalar": np.float32(0.1),
    (1, "key"): [None, True, 2**70, float("inf"), b"\xff", {3}, ("é", 0.1)],
    "$": "tuple",
}


class Diary(vecenv.Game):
    """Sees (t, its worker's pid). With a `folder`, it notes there what it is asked.

    WAIT lasts until the folder has a file "go".
    """

    spec = vecenv.GameSpec(["a"], spaces.Box(0, 2**31, (2,), np.int64), spaces.Discrete(3))

    def __init__(self, folder=None, length=1000, child=False):
        self.folder, self.length, self.env = folder, length, vecenv.current_env_id()
        self.child = subprocess.Popen(["sleep", "600"]).pid if child else None

    def note(self, word):
        if self.folder:
            with Path(self.folder, str(self.env)).open("a") as file:
                print(word, file=file)

    def reset(self, seed, options):
        self.t = 0
        return vecenv.Timestep([[0, os.getpid()]])

    def step(self, actions):
        self.note(actions[0])
        if actions[0] == CRASH:
            os.kill(os.getpid(), signal.SIGKILL)
        while actions[0] == WAIT and not Path(self.folder, "go").exists():
            time.sleep(0.01)
        self.t += 1
        info = {"sample": SAMPLE, "odd": range(3)}
        return vecenv.Timestep([[self.t, os.getpid()]], 1, self.t == self.length, info=info)

    def echo(self, value):
        return value

    def odd(self):
        return range(3)

    def environment(self, name):
        return os.environ.get(name)

    def close(self):
        self.note("closed")


def notes(folder, env=0):
    path = Path(folder, str(env))
    return path.read_text().split() if path.exists() else []


class Screen(vecenv.Game):
    """Large pictures, filled with env + t."""

    spec = vecenv.GameSpec(
        ["a"], spaces.Box(0, 255, (600, 800, 3), np.uint8), spaces.Discrete(2), max_episode_steps=2
    )

    def reset(self, seed, options):
        self.shade = vecenv.current_env_id() - 1
        return self.step(None)

    def step(self, actions):
        self.shade += 1
        return vecenv.Timestep([np.full((600, 800, 3), self.shade, np.uint8)])


class Vast(vecenv.Game):
    """One `part` of it takes a TiB for each env. Its spec takes only a few bytes."""

    def __init__(self, part):
        small, vast = spaces.Discrete(2), spaces.MultiBinary(2**40)
        self.spec = {
            "observation": vecenv.GameSpec(["a"], vast, small),
            "state": vecenv.GameSpec(["a"], small, small, vast),
            "action": vecenv.GameSpec(["a"], small, vast),
            "mask": vecenv.GameSpec(["a"], small, spaces.Discrete(2**40)),
        }[part]

    def reset(self, seed, options):
        raise AssertionError("it must be refused before it is played")

    def step(self, actions):
        raise AssertionError("it must be refused before it is played")


class Words(spaces.Space):
    """A space that no client knows."""


class Sayer(Diary):
    """Sees its step count in a `Words`."""

    spec = vecenv.GameSpec(["a"], spaces.Dict(said=Words()), spaces.Discrete(3))

    def reset(self, seed, options):
        self.t = -1
        return self.step(None)

    def step(self, actions):
        self.t += 1
        return vecenv.Timestep([{"said": ("step", self.t)}], 1, self.t == 2)


class Who(Diary):
    """Keeps what it was told as it was built."""

    def __init__(self, seed, mark=0, width=1, family=None):
        super().__init__()
        self.facts = self.env, current_instance(), mark, seed
        seen, chosen = Diary.spec.observation_space, spaces.Discrete(3 * width)
        self.spec = vecenv.GameSpec(["a"], seen, chosen, family=family)
