"""Games for the tests of `vecenv bench`."""

import os
import signal
import time

import numpy as np
from gymnasium import spaces

import vecenv

SPEC = vecenv.GameSpec(["a", "b", "c"], spaces.Box(0, 1, (2,)), spaces.Discrete(2))


class Trio(vecenv.Game):
    spec = SPEC

    def __init__(self, ends=False, acting=(True, True, True), loud=False, most=99, stop_at=None):
        self.ends, self.acting = ends, list(acting)
        if loud:
            print("from Python")
            os.write(1, b"from native code\n")
        if vecenv.current_env_id() >= most:
            raise RuntimeError("out of licences")
        if vecenv.current_env_id() == stop_at:
            signal.raise_signal(signal.SIGINT)

    def reset(self, seed, options):
        return vecenv.Timestep(np.zeros((3, 2), np.float32), acting=self.acting)

    def step(self, actions):
        return self.reset(None, None)._replace(terminated=self.ends)


class Trios(vecenv.BatchedGame):
    spec = SPEC

    def attach(self, out):
        self.out = out

    def reset(self, rows, seeds, options):
        self.out.obs[rows] = 0

    def step(self, rows, actions):
        self.out.terminated[rows] = True


class Sleepy(Trio):
    def reset(self, seed, options):
        time.sleep(0.01)
        return super().reset(seed, options)

    def step(self, actions):
        return super().reset(None, None)._replace(terminated=True)


class SleepyTrios(Trios):
    def reset(self, rows, seeds, options):
        time.sleep(0.01)
        super().reset(rows, seeds, options)


class Picky(Trio):
    """Random actions would soon break it."""

    def step(self, actions):
        if not np.all(actions):
            raise RuntimeError("only 1 will do")
        return super().step(actions)


def ones(batch):
    return np.ones(batch.acting.shape, int), {"value": np.zeros(len(batch))}


def broken(batch):
    raise KeyError("weights")
