"""Strikes runners with seeded random faults, and checks all that they return.

    python benchmarks/chaos.py [--faults 1000] [--seed 0] [--standby 0 1 2]

A fault is a SIGKILL, a SIGSTOP or an exception; in a worker or a game process; at start, reset,
step or close, or from outside at any moment. The exit status is 0 only if nothing hung, no process
or descriptor was left, each fault was reported and kept within its bounds, and all data was right.

With standby games, faults also strike one that waits for its turn. That must cost no episode, and
nor may a fault in a reset.
"""

import argparse
import collections
import contextlib
import faulthandler
import functools
import itertools
import json
import logging
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from typing import NamedTuple

import numpy as np
import psutil
from audited_game import Auditor, Digest, expect

import vecenv
from vecenv.supervisor.keeper import adopt_orphans

ENVS, WORKERS = 4, 2
HUNG_AFTER_S = 120
# Each stop costs a whole deadline, so they are rarer.
KINDS = {"SIGKILL": 5, "exception": 3, "SIGSTOP": 2}
TARGETS = ("worker", "game")
PHASES = ("start", "reset", "step", "close", "outside", "waiting")
FROM_OUTSIDE = ("outside", "waiting")
MODES = ("same_step", "next_step", "disabled")


class Blow(NamedTuple):
    kind: str
    target: str
    phase: str
    env: int

    @property
    def code(self):
        return 1 + BLOWS.index(self)


BLOWS = [
    Blow(*choice)
    for choice in itertools.product(KINDS, TARGETS, PHASES, range(ENVS))
    if not (choice[0] == "exception" and choice[2] in FROM_OUTSIDE)
]


def open_cue(path):
    """Shared by all processes: the code of the blow that is due, and when the last one fell."""
    return np.memmap(path, np.float64, "r+", shape=2)


class Victim(Digest):
    def __init__(self, cue_path):
        super().__init__()
        self.env, self.cue = vecenv.current_env_id(), open_cue(cue_path)
        self.suffer("start")
        self.ask(0, 0)

    def due(self):
        blow = BLOWS[int(self.cue[0]) - 1] if self.cue[0] else None
        return blow if blow and blow.env == self.env else None

    def suffer(self, phase):
        if not (blow := self.due()) or blow.phase != phase:
            return
        pids = self.server.pids if blow.target == "game" else [os.getpid()]
        self.cue[1], self.cue[0] = time.time(), 0
        if blow.kind != "exception":
            for pid in pids:
                os.kill(pid, signal.Signals[blow.kind])
        elif blow.target == "game":
            self.ask("not", "numbers")
        else:
            raise RuntimeError("chaos")

    def reset(self, seed, options):
        self.suffer("reset")
        return super().reset(seed, options)

    def step(self, actions):
        if (blow := self.due()) and blow.phase in ("start", "close"):
            raise vecenv.GameFault("lost on purpose, so as to be closed and started")
        self.suffer("step")
        return super().step(actions)

    def close(self):
        self.suffer("close")
        super().close()


def pids_of(envs, blow):
    wanted = blow.target, blow.phase == "waiting"
    return [
        p.pid for p in envs.processes() if (p.kind, p.standby) == wanted and blow.env in p.env_ids
    ]


class Chaos:
    def __init__(self, options, cue_path):
        self.options, self.cue_path, self.cue = options, cue_path, open_cue(cue_path)
        self.rng = random.Random(options.seed)
        self.dealt = []
        self.standby = 0
        self.totals = collections.Counter()
        self.times_s = collections.defaultdict(list)

    def draw(self, phase=None):
        faulthandler.dump_traceback_later(HUNG_AFTER_S, exit=True)
        blows = [blow for blow in BLOWS if phase in (None, blow.phase)]
        blows = [blow for blow in blows if self.standby or blow.phase != "waiting"]
        self.dealt += self.rng.choices(blows, [KINDS[blow.kind] for blow in blows])
        return self.dealt[-1]

    def play_round(self, number, faults):
        """One runner's life. Its first fault is in `make`, and its last in `close`."""
        deadline_s, standbys = self.options.deadline_s, self.options.standby
        # Six rounds have every mode, in lock-step and first-ready.
        self.standby = standbys[number // (2 * len(MODES)) % len(standbys)]
        self.totals["with_standby"] += faults * bool(self.standby)
        self.cue[0] = self.draw("start").code
        with vecenv.make(
            functools.partial(Victim, self.cue_path),
            ENVS,
            workers=WORKERS,
            standby=self.standby,
            seed=self.rng.getrandbits(31),
            autoreset=MODES[number % len(MODES)],
            on_error="restart",
            max_restarts=10,
            step_timeout_s=deadline_s,
            reset_timeout_s=deadline_s,
            close_timeout_s=2 * deadline_s,
            start_timeout_s=5 * deadline_s * (self.standby + 1),  # more workers start at once
            start_method=self.options.start_method,
        ) as envs:
            expect("a fault in make being reported", bool(envs.stats.faults), True)
            auditor = Auditor(
                envs, self.rng.getrandbits(31), lock_step=number % 2 == 0, standby=self.standby
            )
            auditor.send()
            for _ in range(faults - 2):
                self.strike(auditor, self.draw())
            auditor.receive(everyone=True)
            auditor.check_totals()
            self.cue[0] = self.draw("close").code
        expect("the blow that is due after close", self.cue[0], 0)
        self.totals.update(steps=int(auditor.steps.sum()), episodes=int(auditor.episodes.sum()))

    def strike(self, auditor, blow):
        envs, env, lock_step = auditor.envs, blow.env, auditor.lock_step
        envs.stats.faults.clear()
        cuts = auditor.cuts[env]
        if blow.phase == "waiting":
            self.strike_standby(auditor, blow)
        elif blow.phase == "outside":
            (pid,) = pids_of(envs, blow)
            auditor.receive()
            auditor.send()
            time.sleep(random.random() * 3e-4)  # to land anywhere in a step
            self.cue[1] = time.time()
            os.kill(pid, signal.Signals[blow.kind])
        else:
            self.cue[0] = blow.code

        def play_until(condition):
            began = time.monotonic()
            while not condition():
                # Or the healthy envs would take the CPU from the restart. It adds 5% at most.
                if not lock_step:
                    time.sleep((time.monotonic() - began) / 20)
                auditor.receive()
                auditor.send()

        def reports():
            since = 0 if blow.phase == "close" else self.cue[1]  # losing a closing game is no fault
            return [f for f in envs.stats.faults if f.env == env and f.time >= since]

        play_until(lambda: not self.cue[0] and reports())
        steps = auditor.steps[env]
        play_until(lambda: auditor.steps[env] > steps)
        if blow.kind == "SIGKILL" and blow.phase != "close":
            self.note_times(blow, reports()[0].time)
        episodes = auditor.episodes.copy()
        play_until(lambda: (auditor.episodes > episodes + 1 + self.standby).all())
        self.check_bounds(blow, envs.stats.faults)
        if self.standby and blow.phase in ("waiting", "reset"):
            self.check_no_episode_lost(blow, auditor.cuts[env] - cuts, envs.stats.faults)

    def strike_standby(self, auditor, blow):
        """No env steps until the signal has worked, or the game might be playing by then."""
        auditor.receive(everyone=True)
        process = psutil.Process(self.rng.choice(pids_of(auditor.envs, blow)))
        self.cue[1] = time.time()
        process.send_signal(signal.Signals[blow.kind])
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_STOPPED:
                time.sleep(1e-3)
        auditor.send()

    def note_times(self, blow, noticed):
        if self.standby and blow.phase != "step":  # only then is it sure to hit the playing game
            return
        name = blow.target + "_with_standby" * bool(self.standby)
        self.times_s[f"notice_{name}_ms"].append(noticed - self.cue[1])
        self.times_s[f"step_again_{name}_ms"].append(time.time() - self.cue[1])

    def check_no_episode_lost(self, blow, cuts, faults):
        own = [fault.cause for fault in faults if fault.env == blow.env]
        late = sum("step deadline" in cause for cause in own)
        if not cuts:
            self.totals["to_standbys"] += 1
        else:
            expect(f"the episodes lost to {blow}, with {own},", cuts - late, 0)
            expect(f"the standby's own fault being among {own}", len(own) > late, True)
            self.totals["missed_by_load"] += late

    def check_bounds(self, blow, faults):
        share = 1 if self.standby else ENVS // WORKERS
        takes_worker = blow.kind == "SIGSTOP" or (blow.kind, blow.target) == ("SIGKILL", "worker")
        for fault in faults:
            neighbour = fault.env // share == blow.env // share
            if fault.env == blow.env or (takes_worker and neighbour):
                continue
            # The deadlines are short, and an overloaded machine may miss one by itself.
            late = "deadline" in fault.cause
            expect(f"{fault} being explained by {blow}", late, True)
            self.totals["missed_by_load"] += 1

    def report(self):
        return {
            "faults": len(self.dealt),
            **{
                f"by_{field}": dict(collections.Counter(getattr(b, field) for b in self.dealt))
                for field in ("kind", "target", "phase")
            },
            "faults_with_standby": self.totals["with_standby"],
            "standby_faults_that_cost_no_episode": self.totals["to_standbys"],
            "steps_checked": self.totals["steps"],
            "episodes_checked": self.totals["episodes"],
            "deadlines_missed_by_load": self.totals["missed_by_load"],
            "median": {
                name: round(1000 * statistics.median(times), 1)
                for name, times in sorted(self.times_s.items())
            },
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=18, help="runners to spread them over")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--standby", type=int, nargs="+", default=[0, 1, 2], metavar="K", help="six rounds each"
    )
    parser.add_argument("--deadline-s", type=float, default=0.5, help="for a step or a reset")
    parser.add_argument("--start-method", default="spawn", choices=["spawn", "fork"])
    options = parser.parse_args()
    if not 1 <= options.rounds <= options.faults // 2:
        parser.error("each round needs at least two faults")
    if min(options.standby) < 0:
        parser.error("--standby takes numbers from 0 up")
    logging.getLogger("vecenv").setLevel(logging.ERROR)
    adopt_orphans()  # whatever escapes becomes our child, and is seen
    us = psutil.Process()
    with tempfile.NamedTemporaryFile() as cue:
        cue.truncate(16)
        chaos = Chaos(options, cue.name)
        fds = us.num_fds()
        for number in range(options.rounds):
            chaos.play_round(number, len(range(number, options.faults, options.rounds)))
            expect("what is left running", us.children(recursive=True), [])
            expect("the number of descriptors", us.num_fds(), fds)
            print(f"{len(chaos.dealt)} faults survived", file=sys.stderr)
    faulthandler.cancel_dump_traceback_later()
    print(json.dumps(chaos.report(), indent=2))


if __name__ == "__main__":
    main()
