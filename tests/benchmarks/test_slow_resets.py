"""The parts of benchmarks/slow_resets.py that need no other environment."""

import pathlib
import sys

import pytest

import vecenv

pytestmark = pytest.mark.slow


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(pathlib.Path(__file__).parents[2] / "benchmarks")
    import slow_resets

    return slow_resets


def test_both_sides_of_each_case_run(script, monkeypatch):
    monkeypatch.setattr(script, "ROLLOUT_STEPS", 2)
    monkeypatch.setitem(vecenv.make.__kwdefaults__, "start_method", "fork")
    for case in script.SLOW_RESETS.values():
        title, envs, *_, ratio, _ = script.pairs.measure(case._replace(envs=1), 2, 0.01)
        assert (title, envs) == (case.title, 1) and float(ratio) > 0


def test_only_a_whole_run_writes_the_tables(script, monkeypatch, tmp_path):
    (tmp_path / "docs").mkdir()
    page = tmp_path / "docs" / "performance.md"
    monkeypatch.setattr(script, "ROOT", tmp_path)
    monkeypatch.setattr(script, "measure", lambda name, arguments: [[name]])
    monkeypatch.setitem(sys.modules, "__main__", script)
    monkeypatch.setattr(sys, "argv", ["slow_resets.py", "deaths"])
    script.main()
    assert not page.exists()
    sys.argv.pop()
    script.main()
    rates, deaths, _ = page.read_text().strip().split("\n\n")
    assert "| standby-2 |" in rates and "| xuance |" in rates and "| deaths |" in deaths
