"""Games whose cost is set by the environment, as a change of code would set it."""

import os
import subprocess
import sys
import time

from bench_games import Trio

from vecenv.hosts.local import handover, waiter

_PROGRAM = """
import sys, time
for line in sys.stdin:
    until = time.process_time() + 0.05
    while time.process_time() < until: pass
    print(flush=True)
"""


class Changing(Trio):
    def step(self, actions):
        if os.environ.get("GATE_CHANGE") == "sleeps":
            time.sleep(0.2)
        return super().step(actions)


class WithProgram(Trio):
    """Each step takes 50 ms of CPU time, in another process."""

    def __init__(self):
        super().__init__()
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.program = subprocess.Popen([sys.executable, "-c", _PROGRAM], bufsize=0, **pipes)

    def step(self, actions):
        self.program.stdin.write(b"\n")
        self.program.stdout.readline()
        return super().step(actions)

    def close(self):
        self.program.communicate()


class NeedsSpinning(Trio):
    def step(self, actions):
        if not (waiter.YIELD_S or handover._SOCKET_YIELD_S):
            raise RuntimeError("this worker sleeps")
        return super().step(actions)
