"""The gate with real processes. Each margin is far beyond what a busy machine can do."""

import json
import os
import subprocess
import sys

import pytest
from bench_calls import INLINE, TRIO, VERSION_1, VERSION_2, VERSION_3, as_json, bench

from vecenv.bench import saved, work
from vecenv.bench.neighbours import lost_shares, read_usage
from vecenv.hosts.local import waiter

pytestmark = pytest.mark.slow
ONE_WORKER = ["--envs", 1, "--workers", 1]


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="needs Linux's counts")
def test_a_busy_process_on_our_cpu_is_noticed():
    # The busy one is our sibling, since a descendant would count as one of us.
    code = """
import json, time
from vecenv.bench.neighbours import lost_shares, read_usage
before = read_usage()
while time.thread_time() < before.thread_s + 0.3: pass
print(json.dumps(lost_shares(read_usage().since(before))))
"""
    pin = f"import os; os.sched_setaffinity(0, {{{min(os.sched_getaffinity(0))}}})\n"
    with subprocess.Popen([sys.executable, "-c", pin + "while True: pass"]) as busy:
        try:
            least, most = json.loads(subprocess.check_output([sys.executable, "-c", pin + code]))
        finally:
            busy.kill()
    assert 0.1 < least <= most


def test_without_proc_nothing_is_taken_for_certain(monkeypatch):
    monkeypatch.setenv("VECENV_PORTABLE", "1")
    before = read_usage()
    while (used := read_usage().since(before)).cpu_s < 0.02:
        pass
    assert used.queued_s is None and lost_shares(used)[0] == 0


@pytest.mark.parametrize("workers", [0, 1])
def test_the_cpu_time_of_a_games_program_counts(workers):
    sizes = ["--envs", 1, "--workers", workers]
    (only,) = as_json("python:gate_games.WithProgram", *sizes)["results"]
    assert only["cpu_time"]["env_step_us"]["high"] > 25_000


def test_workers_sleep_only_in_the_pass_for_cpu_time_and_its_failure_is_listed():
    report = as_json("python:gate_games.NeedsSpinning", *ONE_WORKER)
    (only,), (skipped,) = report["results"], report["skipped"]
    assert only["cpu_time"] is None and only["time_shares"]
    assert "CPU time is unknown" in skipped["reason"] and "worker sleeps" in skipped["reason"]
    assert waiter.YIELD_S > 0


def test_a_waiter_never_spins_in_that_pass():
    class Bell:  # it cannot yield
        def sleep_until_ring(self, *_):
            return True

        def note_cpu(self):
            pass

    with work._sleeping():
        waits = waiter.Waiter(Bell(), may_yield=True)
        assert all(waits.wait(0, 1, True, 1) for _ in range(100))


def test_a_run_that_is_only_printed_has_no_such_pass():
    assert "CPU time" not in bench("python:gate_games.NeedsSpinning", *ONE_WORKER).stderr


@pytest.mark.parametrize("path", [VERSION_1, VERSION_2, VERSION_3])
def test_every_version_fails_on_a_sleep(path, tmp_path, monkeypatch):
    game, report = "python:gate_games.Changing", json.loads(path.read_text())
    report["results"][0]["env_steps_per_s"]["median"] = 1e5  # and now at most 5
    (path := tmp_path / "saved.json").write_text(json.dumps({**report, "game": game}))
    monkeypatch.setenv("GATE_CHANGE", "sleeps")
    done = bench(game, "--compare", path, "--workers", 0, "--rounds", 1)
    assert done.exit_code == 1 and "SLOWER" in done.stdout


def test_an_inconclusive_run_exits_with_0_and_keeps_its_baseline(tmp_path):
    report = as_json(TRIO, *INLINE)
    (only,) = report["results"]
    only.update(quiet_speedup={"low": 1e-9, "high": 1e9}, cpu_time=None)
    saved.write(report, path := tmp_path / "saved.json")
    done = bench(TRIO, "--compare", path, "--save", path)
    assert done.exit_code == 0 and "Inconclusive" in done.stdout
    assert "stays as it was" in done.stderr and json.loads(path.read_text()) == report
