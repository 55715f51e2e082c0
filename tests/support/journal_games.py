"""Games for the tests of the journal, and a way to compare whole runs."""

import os
import random
import signal
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Discrete

import vecenv
from vecenv import Game, GameSpec, Timestep

MODES = ["same_step", "next_step", "disabled"]


class Walk(Game):
    """Uneven episodes in which every value depends on the seed, options, `bonus` and actions."""

    spec = GameSpec(
        ["a", "b"],
        Box(-np.inf, np.inf, (3,)),
        Discrete(3),
        Box(-np.inf, np.inf, (1,)),
        family="smac",
    )
    bonus = 0.0

    def reset(self, seed, options):
        if seed is not None:
            self.rng = random.Random(seed)
        self.t, self.length = 0, self.rng.randint(4, 9)
        self.place = self.rng.random() + (options or {}).get("start", 0)
        return self.show()

    def step(self, actions):
        self.t += 1
        self.place += self.rng.random() + actions[0] - actions[1]
        over = self.t == self.length
        info = {"battle_won": self.place > 3}
        return self.show()._replace(rewards=self.place + self.bonus, terminated=over, info=info)

    def show(self):
        return Timestep(obs=[[self.t, self.place, self.bonus]] * 2, state=[self.place])

    def push(self, by):
        self.place += by

    def set_bonus(self, bonus):
        self.bonus = bonus

    def die(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def render(self):
        return np.full((16, 16, 3), 20 * self.t, np.uint8)


class Unrepeatable(Walk):
    """Repeats only up to its first step."""

    def step(self, actions):
        self.place += random.SystemRandom().random()
        return super().step(actions)


class SeededOnce(Walk):
    """As SMAC, it takes a seed only when it is built."""

    def __init__(self, seed):
        self.rng = random.Random(seed)

    def reset(self, seed, options):
        return super().reset(None, options)


class OwnMap(Walk):
    """Keeps something from the seed that it was built with."""

    def __init__(self, seed):
        self.bonus = seed % 1000


class GlobalLuck(Walk):
    def reset(self, seed, options):
        self.rng = random
        return super().reset(None, options)


class Trap(Walk):
    """Fails at one step of env 1's episodes, or at a reset with one seed."""

    def __init__(self, step=3, kills=False, bad_seed=-1):
        self.trap, self.kills, self.bad_seed = step, kills, bad_seed

    def spring(self):
        if self.kills:
            self.die()
        raise ZeroDivisionError(f"trapped at {getattr(self, 'place', 0):.6f}")

    def reset(self, seed, options):
        if seed == self.bad_seed:
            self.spring()
        return super().reset(seed, options)

    def step(self, actions):
        timestep = super().step(actions)
        if self.t == self.trap and vecenv.current_env_id() == 1:
            self.spring()
        return timestep


class Cued(Walk):
    """Is lost at its next step or reset once the file `cue` is there, and removes that."""

    def __init__(self, cue):
        self.cue = Path(cue)

    def heed(self):
        try:
            self.cue.unlink()
        except FileNotFoundError:
            return
        raise vecenv.GameFault("on cue")

    def reset(self, seed, options):
        self.heed()
        return super().reset(seed, options)

    def step(self, actions):
        self.heed()
        return super().step(actions)


def shown(batch):
    """What the envs show, as lists."""
    names = ("obs", "state", "avail_actions", "alive", "acting")
    return [np.asarray(getattr(batch, name)).tolist() for name in names]


def whole(batch):
    names = ("rewards", "terminated", "truncated", "done", "faulted", "final_obs", "final_state")
    episodes = [(each, each.index, each.seed) for each in batch.episodes]
    return [*shown(batch), *[np.asarray(getattr(batch, n)).tolist() for n in names], episodes]


def play(envs, batch, steps, before_step=lambda step: None):
    """Random play from `batch`. Gives all that was shown and chosen, and the last batch."""
    seen = []
    for step in range(steps):
        before_step(step)
        if envs.autoreset.value == "disabled" and batch.done.any():
            seen.append(whole(envs.reset(env_ids=batch.done)))
            batch = envs.observe()
        actions = envs.sample_actions(batch)
        batch = envs.step(actions)
        seen.append([actions.tolist(), whole(batch)])
    return seen, batch


def run(game, num_envs=4, steps=40, before_step=lambda envs, step: None, **settings):
    """Gives a whole run, its statistics, and the count of `resumed` apart from those."""
    with vecenv.make(game, num_envs, **{"seed": 5, "start_method": "fork", **settings}) as envs:
        first = envs.reset()
        seen = [whole(first), *play(envs, first, steps, lambda step: before_step(envs, step))[0]]
        summary = envs.stats.summary()
        resumed = summary.pop("resumed", None)
        return seen, summary, resumed


def kill_worker(envs, env=0):
    for info in envs.processes():
        if info.kind == "worker" and env in info.env_ids and not info.standby:
            os.kill(info.pid, signal.SIGKILL)
