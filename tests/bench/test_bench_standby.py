import types

import psutil
import pytest
from bench_calls import INLINE, TRIO, as_json, bench

import vecenv
from vecenv.bench import shares, sweep
from vecenv.bench.costs import Costs
from vecenv.bench.settings import Job, Setting, plan

SLEEPY = "python:bench_games.Sleepy"
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("forked_workers")]


def standbys(rows):
    return sorted({row["standby"] for row in rows})


def free_memory(monkeypatch, mb):
    memory = types.SimpleNamespace(available=mb * 1e6, total=mb * 1e6)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)


def test_a_standby_is_named_drawn_saved_and_compared(tmp_path):
    path, chart = tmp_path / "out.json", tmp_path / "out.svg"
    done = bench(SLEEPY, "--envs", 1, "--standby", 2, "--save", path, "--plot", chart)
    assert done.exit_code == 0, done.output
    line = done.stdout.splitlines()[-1]
    assert line == f"vecenv.make({SLEEPY!r}, num_envs=1, standby=2)"
    assert "1 env, standby=2, 3 workers, lock-step: workers" in done.stdout
    assert "standby=2, lock-step" in chart.read_text()
    again = as_json(SLEEPY, "--compare", path, "--tolerance", 99.999)
    assert list(map(Setting.of, again["comparison"]["settings"])) == [(1, 1, "lock-step", 2)]
    assert bench(SLEEPY, "--compare", path, "--standby", 0).exit_code == 2


def test_the_time_of_every_instance_is_shared_out(monkeypatch):
    monkeypatch.setattr(shares, "time_shares", lambda readings, actions_s=0: readings)
    job = Job(SLEEPY, {}, None, 0.001, 1)
    found = shares.measure_shares(job, "lock-step", num_envs=2, workers=2, standby=2)
    assert len({reading.pid for reading in found["workers"]}) == len(found["workers"]) == 6


@pytest.mark.parametrize(
    ("arguments", "tried"), [([], [0, 1, 2]), (["--standby", 0], [0]), (["--workers", 1], [0])]
)
def test_slow_resets_bring_standbys_unless_the_processes_are_named(arguments, tried):
    assert standbys(as_json(SLEEPY, "--envs", 1, *arguments)["results"]) == tried


def test_resets_must_be_both_slow_and_frequent():
    assert standbys(as_json(TRIO, "--envs", 1)["results"]) == [0]
    assert sweep.resets_are_slow(0.1, 3)
    assert not sweep.resets_are_slow(0.1, 1) and not sweep.resets_are_slow(1e-5, 1e5)


def test_a_refusal_is_listed_with_its_reason_and_met_only_once():
    done = bench("python:bench_games.SleepyTrios", "--envs", 1)
    assert done.exit_code == 0, done.output
    assert "cannot have standby games" in done.stdout and "standby=2" in done.stdout
    assert "standby=1" in done.stderr and "standby=2" not in done.stderr
    (skipped,) = as_json(TRIO, *INLINE, "--standby", "0,1")["skipped"]
    assert skipped["standby"] == 1 and "workers above 0" in skipped["reason"]
    done = bench(TRIO, *INLINE, "--standby", 1)
    assert done.exit_code == 2 and "workers above 0" in done.stderr


def test_standbys_that_nobody_named_must_fit_in_memory(monkeypatch):
    free_memory(monkeypatch, 1)
    report = as_json(SLEEPY, "--envs", 1)
    assert (standbys(report["results"]), standbys(report["skipped"])) == ([0], [1, 2])
    assert "memory" in report["skipped"][0]["reason"]


def test_a_first_setting_whose_standbys_cannot_fit_is_not_started(monkeypatch):
    free_memory(monkeypatch, 1)
    job = Job(TRIO, {}, None, 0.01, 1, budget_s=45)
    run = sweep.Sweep(job, plan([2], [], [], [3], 2), lambda share, doing: pytest.fail(doing))
    with pytest.raises(vecenv.ConfigError, match=r"8 workers.*memory"):
        run.run()


def test_the_cost_of_standbys_is_foreseen_by_their_processes(monkeypatch):
    costs, wanted = Costs(), Setting(4, 4, "lock-step", 2)
    costs.note(Setting(4, 2, "lock-step"), overhead_s=1, memory_mb=100)
    free_memory(monkeypatch, 601)
    assert costs.objection(wanted, spare_s=12.1) is None
    assert "too long" in costs.objection(wanted, spare_s=11.9)
    free_memory(monkeypatch, 599)
    assert "memory" in costs.objection(wanted, spare_s=100)
    costs.note(wanted, overhead_s=6, memory_mb=600)
    assert costs.objection(Setting(8, 2, "lock-step"), spare_s=8.1) is None
    assert "too long" in costs.objection(Setting(8, 2, "lock-step"), spare_s=7.9)
