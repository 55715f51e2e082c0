"""How the tests call `vecenv bench`, and the results that they make up."""

import json
from pathlib import Path

from command_line import invoke

from vecenv.bench.settings import Job, Setting

DATA = Path(__file__).parents[1] / "data"
VERSION_1, VERSION_2, VERSION_3 = (DATA / f"bench_v{n}.json" for n in (1, 2, 3))
TRIO = "python:bench_games.Trio"
BRIEF = ["--seconds", "0.02", "--rounds", "2"]
INLINE = ["--envs", "2", "--workers", "0"]
JOB = Job("mock:battle", {}, None, 0.01, 1)


def bench(*arguments):
    return invoke(["bench", *BRIEF, *map(str, arguments)])


def as_json(*arguments, exit_code=0):
    done = bench(*arguments, "--json")
    assert done.exit_code == exit_code, done.output
    return json.loads(done.stdout)


def result(envs, workers, mode, rate, noise=0, standby=0):
    rates = {"median": rate, "low": rate - noise, "high": rate + noise}
    return {**Setting(envs, workers, mode, standby)._asdict(), "env_steps_per_s": rates}
