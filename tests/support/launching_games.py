"""Games that launch a program by themselves, as SUMO's and ViZDoom's libraries do."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np

# It answers each line, unless that is an order. Like many real ones, it outlives its client.
PROGRAM = """
import os, sys, time
while line := sys.stdin.readline():
    exec(line)
    print(flush=True)
time.sleep(300)
"""
ARGV = [sys.executable, "-S", "-c", PROGRAM]
LAUNCHERS = {
    "direct": ARGV,
    "script": ["sh", "-c", '"$@"; exec sleep 300 >&- <&-', "sh", *ARGV],
    "daemon": ["sh", "-c", 'exec 3<&0; "$@" <&3 &', "sh", *ARGV],
}


class Client:
    """With `by_thread`, a thread launches the program and reaps it, as ViZDoom's does."""

    def __init__(self, argv=ARGV, by_thread=False):
        launched = threading.Event()

        def launch():
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(argv, stdin=pipe, stdout=pipe, bufsize=0)
            launched.set()
            if by_thread:
                self.process.wait()

        threading.Thread(target=launch, daemon=True).start() if by_thread else launch()
        launched.wait()
        self.pid = int(self.ask("print(os.getpid(), end='')"))

    def ask(self, order=""):
        self.process.stdin.write(f"{order}\n".encode())
        if not (answer := self.process.stdout.readline()):
            raise RuntimeError("Connection closed by the game.")
        return answer

    def close(self, ends=True):
        if ends:
            self.process.kill()
            self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()


class Launching(gymnasium.Env):
    """Its observation is its step. While it is open, it has a file in `folder`."""

    observation_space = gymnasium.spaces.Box(0, 99, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, when="constructor", how="direct", folder=None, forgets=False):
        self.when, self.how, self.forgets = when, how, forgets
        self.client = self.pid = self.order = None
        self.file = folder and Path(folder, f"{os.getpid()}-{id(self)}")
        if self.file:
            self.file.touch()
        self.launch_if("constructor")

    def launch_if(self, when):
        if when == self.when and (self.client is None or when == "every reset"):
            if self.client is not None:
                self.client.close()
            self.client = Client(LAUNCHERS.get(self.how, ARGV), self.how == "thread")
            self.pid = self.client.pid

    def ask(self):
        order, self.order = self.order, None
        if callable(order):
            order(self)
        elif self.client is not None:
            self.client.ask(order or "")
        return np.float32([self.t])

    def plan(self, order):
        """A line for the program, or a function of this game, in place of the next exchange."""
        self.order = order
        return True  # so that it is not repeated as a setting

    def reset(self, seed=None, options=None):
        self.t = 0
        self.launch_if("first reset")
        self.launch_if("every reset")
        return self.ask(), {}

    def step(self, action):
        self.t += 1
        self.launch_if("first step")
        return self.ask(), 1.0, False, self.t >= 5, {}

    def close(self):
        if self.client is not None:
            self.client.close(not self.forgets)
        if self.file:
            self.file.unlink()


def once(marker):
    """True for the first caller only, in whichever process."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


_server = None


class Sharing(Launching):
    """The first in a process launches a server, which all of them use."""

    def __init__(self):
        global _server
        _server = _server or Client([sys.executable, "-S", "-c", f"'the server'\n{PROGRAM}"])
        self.server_pid = _server.pid
        super().__init__()

    def ask(self):
        _server.ask()
        return super().ask()


def suspend(pid):
    os.kill(pid, signal.SIGSTOP)
