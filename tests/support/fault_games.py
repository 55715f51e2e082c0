"""Games and helpers for the tests of recovery. Every view says where it came from."""

import dataclasses
import os
import signal
import socket
import sys
import time

import numpy as np
from gymnasium.spaces import Box, Discrete

import vecenv
from vecenv import BatchedGame, Game, GameSpec, Timestep
from vecenv.supervisor import Command, Supervisor

SEED, EPISODE, T, LEVEL, SPEED = range(5)
SPACE = Box(-1, 2**31, (5,), np.float64)

ECHO = """
import os, socket, sys
server = socket.create_server(("127.0.0.1", int(sys.argv[1])))
print("listening as", os.getpid(), flush=True)
while True:
    with server.accept()[0] as client:
        while client.recv(1):
            client.send(b"%-16d" % os.getpid())
"""


def python(code, *words, **options):
    return Command([sys.executable, "-S", "-c", code, *words], **options)


def step(envs):
    return envs.step(np.zeros((envs.num_envs, 2), int))


def send(envs, env_ids):
    envs.send(np.zeros((len(env_ids), 2), int), env_ids)


def pids(envs, kind):
    return [info.pid for info in envs.processes() if info.kind == kind]


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def lose():
    raise vecenv.GameFault("gone")


def altered_while(cue, game, **changes):
    def factory():
        built = game()
        if cue.exists():
            built.spec = dataclasses.replace(built.spec, **changes)
        return built

    return factory


def assert_won(batch, row, length):
    assert batch.done[row] and not batch.faulted[row] and not batch.truncated[row].any()
    assert batch.terminated[row].all() and batch.rewards[row].tolist() == [1, 1]
    assert batch.final_obs[row, 0, T] == length
    (episode,) = [each for each in batch.episodes if each.env == batch.env_ids[row]]
    assert (episode.length, episode.returns) == (length, (length, length))


def note(folder, event):
    if folder is not None:
        with open(os.path.join(folder, event), "a") as file:
            print(vecenv.current_env_id(), file=file)


def noted(folder, event):
    path = folder / event
    return sorted(path.read_text().split()) if path.exists() else []


class Clock(Game):
    """Wins every episode after `length` steps, with a reward of 1 for each."""

    spec = GameSpec(["a", "b"], SPACE, Discrete(2), state_space=SPACE, family="smac")
    speed = 0

    def __init__(self, length=4, step_s=0.0, folder=None):
        self.length, self.step_s, self.folder = length, step_s, folder
        self.env_id = vecenv.current_env_id()
        self.seed, self.episode = -1, 0

    def reset(self, seed, options):
        self.seed = self.seed if seed is None else seed
        self.episode, self.t, self.level = self.episode + 1, 0, (options or {}).get("level", 0)
        return self.show()

    def step(self, actions):
        if self.step_s:
            note(self.folder, "stepping")
            time.sleep(self.step_s)
        self.t += 1
        return self.show(rewards=1, terminated=self.t == self.length, info={"battle_won": True})

    def show(self, **fields):
        view = [self.seed, self.episode, self.t, self.level, self.speed]
        return Timestep(obs=[view, view], state=view, **fields)

    def run(self, function):
        return function()

    def close(self):
        if self.folder is not None:
            with open(os.path.join(self.folder, "closed"), "a") as file:
                print(self.env_id, file=file)


class Fragile(Clock):
    def step(self, actions):
        if actions[0]:
            raise vecenv.GameFault("on cue")
        return super().step(actions)


class Remote(Clock):
    """Asks a supervised server at every step, and knows nothing of faults."""

    def __init__(self, commands=None, port_range=(32000, 32399), **options):
        super().__init__(**options)
        commands = commands or python(ECHO, "{port}", name="echo")
        self.server = Supervisor(commands, port_range=port_range).start()
        self.client = socket.create_connection(("127.0.0.1", self.server.port))

    def server_pid(self):
        self.client.send(b"?")
        return int(self.client.recv(16))

    def step(self, actions):
        self.server_pid()
        return super().step(actions)

    def close(self):
        self.client.close()
        super().close()


class Clocks(BatchedGame):
    spec = GameSpec(["a", "b"], SPACE, Discrete(2))

    def attach(self, out):
        self.out = out

    def reset(self, rows, seeds, options):
        for row, seed in zip(rows, seeds, strict=True):
            if seed is not None:
                self.out.obs[row, :, SEED] = seed
        self.out.obs[rows, :, EPISODE] += 1
        self.out.obs[rows, :, T] = 0

    def step(self, rows, actions):
        self.out.obs[rows, :, T] += 1
        self.out.rewards[rows] = 1
        self.out.terminated[rows] = self.out.obs[rows, :, T] == 4

    def run(self, function):
        return function()
