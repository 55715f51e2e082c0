"""The short form of benchmarks/chaos.py, and proof that its audit can fail."""

import json
import pathlib
import subprocess
import sys

import pytest

import vecenv

pytestmark = pytest.mark.slow

BENCHMARKS = pathlib.Path(__file__).parents[2] / "benchmarks"


def chaos(options):
    options += " --deadline-s 1 --start-method fork"
    run = subprocess.run(
        [sys.executable, BENCHMARKS / "chaos.py", *options.split()], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def test_short_chaos():
    report = chaos("--faults 18 --rounds 3 --seed 53")
    assert report["faults"] == 18 and report["episodes_checked"] > 50
    assert [len(report[f"by_{field}"]) for field in ("kind", "target", "phase")] == [3, 2, 5]


def test_short_chaos_with_standbys():
    report = chaos("--faults 4 --rounds 1 --seed 366 --standby 1")
    assert (
        report["faults_with_standby"] == 4
        and "step_again_worker_with_standby_ms" in report["median"]
    )
    assert report["standby_faults_that_cost_no_episode"] == report["by_phase"]["waiting"] == 1


def test_the_audit_notices_a_game_that_plays_out_of_turn(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from audited_game import Auditor, Digest, WrongData

    with vecenv.make(Digest, workers=0) as envs, pytest.raises(WrongData, match="out of turn"):
        auditor = Auditor(envs, 0, lock_step=True, standby=1)
        auditor.step_until(lambda: auditor.episodes[0] > 1)


@pytest.mark.parametrize("wrong", [{"rewards": 7}, {"obs": [[0] * 4] * 2}, {"info": {}}])
def test_the_audit_notices_wrong_data(wrong, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    from audited_game import Auditor, Digest, WrongData

    class Liar(Digest):
        def step(self, actions):
            honest = super().step(actions)
            return honest._replace(**wrong) if self.episode == 2 else honest

    with vecenv.make(Liar, workers=0) as envs, pytest.raises(WrongData):
        auditor = Auditor(envs, 0, lock_step=True)
        for _ in range(12):
            auditor.send()
            auditor.receive()
        auditor.check_totals()
