"""The short form of benchmarks/chaos.py, and proof that its audit can fail."""

import json
import pathlib
import subprocess
import sys

import pytest

import vecenv

BENCHMARKS = pathlib.Path(__file__).parents[2] / "benchmarks"


def test_short_chaos():
    options = "--faults 18 --rounds 3 --seed 53 --deadline-s 1 --start-method fork"
    run = subprocess.run(
        [sys.executable, BENCHMARKS / "chaos.py", *options.split()], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    report = json.loads(run.stdout)
    assert report["faults"] == 18 and report["episodes_checked"] > 50
    assert [len(report[f"by_{field}"]) for field in ("kind", "target", "phase")] == [3, 2, 5]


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
