"""Strikes runners that resume with seeded random faults, and compares them with undisturbed ones.

    python benchmarks/chaos_resume.py [--faults 1000] [--seed 0] [--standby 0 1 2] [--jobs 1]

The faults are those of chaos.py, and also strike the replay of an earlier one. The exit status is 0
only if nothing hung, no process or descriptor was left, each fault was noticed, and every row and
statistic but `resumed` is bit for bit that of a run without faults, workers or standbys.

Two things differ by design. What `make` has counted under `faults` is subtracted. An
episode that kills its game twice at one step is cut, so no step is struck twice.

The long run, which takes about ten minutes, has these arguments:

    --faults 10000 --rounds 36 --jobs 6 --standby 0 1 2 0 0 0 --supervised 2 0 0 0 0
    --kill-share 0.25 --stop-share 0.01 --deadline-s 4 --start-method fork
"""

import argparse
import collections
import concurrent.futures
import faulthandler
import functools
import itertools
import json
import logging
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time

import numpy as np
import psutil
from audited_game import Repeatable, Transcript, WrongData, expect
from chaos import BLOWS, ENVS, FROM_OUTSIDE, HUNG_AFTER_S, MODES, TARGETS, WORKERS, Blow, pids_of

import vecenv
from vecenv.supervisor.keeper import adopt_orphans

KINDS = ("SIGKILL", "exception", "SIGSTOP")
ALL_BLOWS = BLOWS + [
    Blow(*choice) for choice in itertools.product(KINDS, TARGETS, ["replay"], range(ENVS))
]
# A running game comes to these only after another blow.
AFTER_A_LOSS = ("start", "close", "replay")


class Cue:
    """Shared by all processes.

    Attributes:
        due: The codes of the blow that is due and of the one to follow it, or 0.
        depth: Chooses the step at which a replay is struck.
        shown: For each env, the seed and the step that the trainer has last seen.
    """

    SIZE = 3 + 2 * ENVS

    def __init__(self, path):
        cells = np.memmap(path, np.int64, "r+", shape=self.SIZE).view(np.ndarray)
        self.due, self.depth, self.shown = cells[:2], cells[2:3], cells[3:].reshape(ENVS, 2)

    def set(self, *blows):
        self.due[1] = 1 + ALL_BLOWS.index(blows[1]) if blows[1:] else 0
        self.due[0] = 1 + ALL_BLOWS.index(blows[0])

    def take(self, env, phase):
        code, following = self.due.tolist()
        if not code or ALL_BLOWS[code - 1][2:] != (phase, env):
            return None
        self.due[:] = following, 0
        return ALL_BLOWS[code - 1]


class Victim(Repeatable):
    def __init__(self, cue_path, supervised_envs):
        self.env, self.cue = vecenv.current_env_id(), Cue(cue_path)
        super().__init__(self.env < supervised_envs)
        self.suffer("start")
        self.ask(0, 0)

    def suffer(self, phase):
        if not (blow := self.cue.take(self.env, phase)):
            return
        if blow.kind != "exception":
            for pid in self.server.pids if blow.target == "game" else [os.getpid()]:
                os.kill(pid, signal.Signals[blow.kind])
        elif blow.target == "game":
            self.ask("not", "numbers")
        else:
            raise RuntimeError("chaos")

    def arrive(self, phase, seed, step):
        """What the trainer has seen already is being replayed."""
        shown_seed, shown_step = self.cue.shown[self.env].tolist()
        if seed != shown_seed or step > shown_step:
            self.suffer(phase)
        elif step == self.cue.depth[0] % (shown_step + 1):
            self.suffer("replay")

    def reset(self, seed, options):
        self.arrive("reset", seed, 0)
        return super().reset(seed, options)

    def step(self, actions):
        self.arrive("step", self.seed, self.t + 1)
        return super().step(actions)

    def close(self):
        self.suffer("close")
        super().close()


def spares_worker(blow):
    return blow.kind == "exception" or (blow.kind, blow.target) == ("SIGKILL", "game")


class Warnings(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.lines = []

    def emit(self, record):
        self.lines.append(record.getMessage())


class Round:
    """One runner's life. Its first fault is in `make`, and its last in `close`."""

    def __init__(self, options, number, cue_path):
        self.options, self.cue_path, self.cue = options, cue_path, Cue(cue_path)
        self.rng = random.Random(f"{options.seed} {number}")
        # Six rounds have every mode, in lock-step and first-ready.
        self.standby = options.standby[number // (2 * len(MODES)) % len(options.standby)]
        self.lock_step = number % 2 == 0
        self.settings = {
            "seed": self.rng.getrandbits(31),
            "autoreset": MODES[number % len(MODES)],
            "infos": "all",
        }
        self.supervised = options.supervised[number % len(options.supervised)]
        self.start_timeout_s = (3 + self.standby) * options.deadline_s  # more start at once
        self.patience_s = HUNG_AFTER_S + self.start_timeout_s
        kills, stops = options.kill_share, options.stop_share
        self.weights = dict(zip(KINDS, [kills, 1 - kills - stops, stops], strict=True))
        self.dealt, self.log = [], Warnings()
        self.totals = collections.Counter()

    def draw(self, is_wanted):
        faulthandler.dump_traceback_later(2 * self.patience_s, exit=True)
        blows = [b for b in ALL_BLOWS if is_wanted(b) and (self.standby or b.phase != "waiting")]
        blows = [b for b in blows if b.target == "worker" or b.env < self.supervised]
        weights = [self.weights[b.kind] * (2 if b.phase == "replay" else 1) for b in blows]
        self.dealt += self.rng.choices(blows, weights)
        return self.dealt[-1]

    def play(self, faults):
        deadline_s = self.options.deadline_s
        self.cue.set(self.draw(lambda blow: blow.phase == "start"))
        with vecenv.make(
            functools.partial(Victim, self.cue_path, self.supervised),
            ENVS,
            workers=WORKERS,
            standby=self.standby,
            on_fault="resume",
            on_error="restart",
            max_restarts=10,
            step_timeout_s=deadline_s,
            reset_timeout_s=deadline_s,
            close_timeout_s=2 * deadline_s,
            start_timeout_s=self.start_timeout_s,
            start_method=self.options.start_method,
            **self.settings,
        ) as envs:
            counted = envs.stats.summary()
            expect(
                "a fault in make being counted", counted["faults"] + counted["resumed"] > 0, True
            )
            got = Transcript(envs, lock_step=self.lock_step, shown=self.cue.shown)
            got.send()
            while (left := faults - 1 - len(self.dealt)) > 0:
                self.strike(got, left)
            got.finish()
            self.totals["resumed"] = envs.stats.summary()["resumed"]
            self.cue.set(self.draw(lambda blow: blow.phase == "close"))
        expect("the blow that is due after close", self.cue.due[0], 0)
        game = functools.partial(Repeatable, supervised=False)
        with vecenv.make(game, ENVS, workers=0, journal=True, **self.settings) as envs:
            got.compare_with(envs)
            self.totals["episodes"] = envs.stats.summary()["episodes"]
        self.totals["rows"] = sum(map(len, got.rows))
        self.totals["with_standby"] = faults * bool(self.standby)
        self.totals["first_ready"] = faults * (not self.lock_step)

    def strike(self, got, most):
        blows = [blow := self.draw(lambda blow: most > 1 or blow.phase not in AFTER_A_LOSS)]
        if blow.phase in AFTER_A_LOSS:
            first = self.draw(
                lambda first: (
                    (first.phase, first.env) == ("step", blow.env)
                    and (blow.phase != "close" or spares_worker(first))
                )
            )
            blows.insert(0, first)

        def resumed():
            return got.envs.stats.summary(blow.env)["resumed"]

        def play_until(condition):
            began = time.monotonic()
            while not condition():
                waited_s = time.monotonic() - began
                expect("the wait for a recovery being endless", waited_s > self.patience_s, False)
                # Or the healthy envs would take the CPU from the restart. The pause stays short,
                # because a replay may advance by only one step for each `recv`.
                if not self.lock_step:
                    time.sleep(min(waited_s / 10, 0.01))
                got.receive()
                got.send()

        def play_on(counts, more):
            goal = counts + more
            play_until(lambda: (counts >= goal).all())

        self.log.lines.clear()
        play_on(got.counts, self.rng.randrange(4))  # to land anywhere in an episode
        before = resumed()
        if blow.phase in FROM_OUTSIDE:
            play_until(functools.partial(self.signal, got, blow, self.rng.random()))
        else:
            self.cue.depth[0] = self.rng.getrandbits(31)
            self.cue.set(*blows)
        play_until(lambda: not self.cue.due[0] and resumed() > before)
        # Every game must be back, or the next blow might strike the same step again.
        play_on(got.episodes if self.standby else got.counts, self.standby + 2)
        if all(each.kind != "SIGSTOP" for each in blows):
            self.totals["late"] += sum("deadline" in line for line in self.log.lines)

    def signal(self, got, blow, luck):
        """False if there is no such process just now, as after a deadline that load has cost."""
        pids = [pid for pid in pids_of(got.envs, blow) if pid]
        if not pids:
            return False
        if blow.phase == "outside":
            got.receive()
            got.send()
            time.sleep(luck * 3e-4)  # to land anywhere in a step
        try:
            os.kill(pids[int(luck * len(pids))], signal.Signals[blow.kind])
        except ProcessLookupError:
            return False
        return True


def play_round(options, number):
    """Gives the blows that it has dealt, and its totals."""
    adopt_orphans()  # whatever escapes becomes our child, and is seen
    us, logger = psutil.Process(), logging.getLogger("vecenv")
    with tempfile.NamedTemporaryFile() as cue:
        cue.truncate(8 * Cue.SIZE)
        game = Round(options, number, cue.name)
        logger.handlers, fds = [game.log], us.num_fds()
        try:
            game.play(len(range(number, options.faults, options.rounds)))
            expect("what is left running", us.children(recursive=True), [])
            expect("the number of descriptors", us.num_fds(), fds)
        except (WrongData, vecenv.VecEnvError) as error:
            where = f"in round {number}, after {game.dealt[-2:]}: {error}"
            raise WrongData("\n".join([where, *game.log.lines])) from error
        finally:
            faulthandler.cancel_dump_traceback_later()
    return game.dealt, game.totals


def report(dealt, totals):
    return {
        "faults": len(dealt),
        **{
            f"by_{field}": dict(collections.Counter(getattr(blow, field) for blow in dealt))
            for field in ("kind", "target", "phase")
        },
        "faults_with_standby": totals["with_standby"],
        "faults_in_first_ready": totals["first_ready"],
        "envs_resumed": totals["resumed"],
        "envs_resumed_for_deadlines_missed_by_load": totals["late"],
        "rows_compared": totals["rows"],
        "episodes_compared": totals["episodes"],
    }


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=18, help="runners to spread them over")
    parser.add_argument("--jobs", type=int, default=1, help="rounds to play at once")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--standby", type=int, nargs="+", default=[0, 1, 2], metavar="K", help="six rounds each"
    )
    parser.add_argument("--deadline-s", type=float, default=1.0, help="for a step or a reset")
    parser.add_argument("--kill-share", type=float, default=0.5, help="SIGKILL's weight")
    parser.add_argument(
        "--stop-share", type=float, default=0.1, help="SIGSTOP's weight; each costs a deadline"
    )
    parser.add_argument(
        "--supervised",
        type=int,
        nargs="+",
        default=[ENVS],
        choices=range(ENVS + 1),
        help="envs with a game process, for each round in turn; starting those takes most time",
    )
    parser.add_argument("--start-method", default="spawn", choices=["spawn", "fork"])
    options = parser.parse_args()
    if not 1 <= options.rounds <= options.faults // 2:
        parser.error("each round needs at least two faults")
    if min(options.standby) < 0 or options.jobs < 1:
        parser.error("--standby starts at 0, and --jobs at 1")
    shares = options.kill_share, options.stop_share
    if not (min(shares) >= 0 and sum(shares) < 1):
        parser.error("--kill-share and --stop-share start at 0, and must leave some for exceptions")
    return options


def main():
    options, dealt, totals = parse_arguments(), [], collections.Counter()
    context = multiprocessing.get_context("fork")
    with concurrent.futures.ProcessPoolExecutor(options.jobs, context) as pool:
        for blows, more in pool.map(functools.partial(play_round, options), range(options.rounds)):
            dealt += blows
            totals.update(more)
            print(f"{len(dealt)} faults survived", file=sys.stderr)
    print(json.dumps(report(dealt, totals), indent=2))


if __name__ == "__main__":
    main()
