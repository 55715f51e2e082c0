"""The short form of benchmarks/chaos_resume.py, and proof that its comparison can fail."""

import functools
import json
import pathlib
import subprocess
import sys

import numpy as np
import pytest

import vecenv
from vecenv.faults import Inject

pytestmark = pytest.mark.slow

BENCHMARKS = pathlib.Path(__file__).parents[2] / "benchmarks"
NO_SERVER = {"supervised": False}


@pytest.mark.parametrize(
    ("faults", "options", "phase"),
    [
        (16, "--rounds 2 --supervised 1 0", "replay"),
        (5, "--rounds 1 --supervised 0 --standby 1", "step"),
    ],
)
def test_short_chaos(faults, options, phase):
    options += f" --faults {faults} --stop-share 0 --deadline-s 10 --start-method fork"
    command = [sys.executable, BENCHMARKS / "chaos_resume.py", *options.split()]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    report = json.loads(run.stdout)
    assert report["faults"] == faults and phase in report["by_phase"]
    assert report["envs_resumed"] > 0 and report["episodes_compared"] > 0


@pytest.fixture
def audit(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    import audited_game

    return audited_game


def compare(audit, game, tamper=lambda got: None, **settings):
    make = functools.partial(
        vecenv.make, num_envs=2, workers=0, seed=0, journal=True, infos="all", game_kwargs=NO_SERVER
    )
    with make(game, **settings) as envs:
        got = audit.Transcript(envs, lock_step=True)
        for _ in range(12):
            got.send()
            got.receive()
        got.send()
        got.finish()
    tamper(got)
    with make(audit.Repeatable) as envs:
        got.compare_with(envs)


def next_float(values):
    return np.nextafter(np.float32(values), np.float32(1))


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("obs", lambda honest: {"obs": np.add(honest.obs, [0, 0, 0, 1])}),
        ("state", lambda honest: {"state": next_float(honest.state)}),
        ("rewards", lambda honest: {"rewards": next_float(honest.rewards)}),
        ("info", lambda honest: {"info": {**honest.info, "more": 1}}),
    ],
)
def test_the_comparison_notices_the_least_difference(audit, name, wrong):
    class Liar(audit.Repeatable):
        def step(self, actions):
            honest = super().step(actions)
            return honest._replace(**wrong(honest)) if self.t == 1 else honest

    with pytest.raises(audit.WrongData, match=f"^{name} in env 0's row 1 "):
        compare(audit, Liar)


def test_the_comparison_notices_other_statistics(audit):
    def count_a_step_twice(got):
        got.statistics = got.statistics.replace("'steps': 13", "'steps': 14", 1)

    with pytest.raises(audit.WrongData, match=r"^the statistics"):
        compare(audit, audit.Repeatable, count_a_step_twice)


def test_the_comparison_passes_a_fault_only_if_it_is_resumed(audit):
    def lose():
        return [Inject("lose", step=2, once=True)]

    compare(audit, audit.Repeatable, transforms=lose(), on_fault="resume")
    with pytest.raises(audit.WrongData, match="faulted"):
        compare(audit, audit.Repeatable, transforms=lose())
