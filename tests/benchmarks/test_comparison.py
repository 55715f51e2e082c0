"""The parts of benchmarks/ that need no peer."""

import contextlib
import importlib
import json
from pathlib import Path

import numpy as np
import pytest
from old_gymnasium import needs_modes

pytestmark = pytest.mark.slow


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module


def measured(load, row, rates, when="today"):
    more = {"settings": {}, "sweep": [], "lacks": [], "versions": {}, "background_cpu_percent": 0}
    return {
        each.name: load("compare").summarise(each, [rates[each.name]], measured=when, **more)
        for each in load("rows").ROWS[row].contenders
        if each.name in rates
    }


def test_a_partial_run_keeps_the_rest_and_is_judged_against_the_best_peer(load, tmp_path):
    compare, report = load("compare"), load("report")
    results = compare.load(tmp_path / "results.json")
    rates = {"vecenv": 249.9, "Gymnasium": 100, "TorchRL": 7, load("rows").IN_PLACE: 500}
    compare.merge(results, "pixels", measured(load, "pixels", rates))
    compare.merge(results, "mappo", measured(load, "mappo", {"vecenv": 2, "xuance Dummy": 1}))
    assert "| vecenv | 250 | Gymnasium | 2.50 |" in report.as_markdown(results)
    other = json.dumps(results["rows"]["mappo"])
    compare.merge(results, "pixels", measured(load, "pixels", {"vecenv": 300}, "tomorrow"))
    text = report.as_markdown(results)
    assert "| vecenv | 300 | Gymnasium | 3.00 |" in text
    assert "more than one run" in text
    assert json.dumps(results["rows"]["mappo"]) == other


def test_every_ratio_names_contenders_of_its_row(load):
    rows = load("rows")
    for row in rows.ROWS.values():
        names = {each.name for each in row.contenders} | {rows.BEST_PEER}
        assert all(set(ratio) <= names for ratio in row.ratios)


def test_only_the_text_between_the_markers_is_replaced(load, tmp_path):
    (page := tmp_path / "page.md").write_text("a\n<!-- x -->\nold\n<!-- /x -->\nb\n")
    load("report").write_between(page, "x", "new")
    assert page.read_text() == "a\n<!-- x -->\nnew\n<!-- /x -->\nb\n"
    page.write_text("a\n<!-- x -->\nprose\n")
    with pytest.raises(SystemExit):
        load("report").write_between(page, "x", "new")
    assert "prose" in page.read_text()


@pytest.mark.parametrize("interface", ["Game", "PettingZoo", "BatchedGame with state"])
def test_each_interface_delivers_what_the_plain_loop_does(load, interface):
    workload = load("workloads").WORKLOADS["no-op"]._replace(envs=3)
    plain = load("runners.loops").stacking(workload)
    with contextlib.closing(load("runners.ours").lock_step(workload, interface, workers=0)) as ours:
        for _ in range(workload.episode_steps + 2):
            np.testing.assert_equal(next(ours), next(plain))


def test_a_runner_that_delivers_too_little_or_miscounts_is_refused(load):
    workload, trial = load("workloads").WORKLOADS["no-op"]._replace(envs=2), load("trial")

    def batches(steps=2, **changes):
        for envs, _, arrays in load("runners.loops").stacking(workload):
            yield envs, steps, {**arrays, **changes}

    assert "masks" in trial.measure(workload, batches(), 0.01)["fields"]
    with pytest.raises(ValueError, match="each should have"):
        trial.measure(workload, batches(obs=np.ones((2, 80))), 0.01)
    with pytest.raises(ValueError, match="miscounted"):
        trial.measure(workload, batches(steps=2000), 0.01)


@needs_modes
def test_both_sides_of_every_cheap_game_run(load):
    cheap = load("cheap_games")
    for case in cheap.CASES.values():
        title, envs, *_, ratio, _ = load("pairs").measure(case._replace(envs=1), 2, 0.01)
        assert (title, envs) == (case.title, 1) and float(ratio) > 0
