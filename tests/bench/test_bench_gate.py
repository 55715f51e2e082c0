"""The verdicts of `--compare`, from given numbers."""

import pytest
from bench_calls import result

from vecenv.bench import neighbours, saved, tables
from vecenv.bench.neighbours import Usage, load_of_others, lost_shares
from vecenv.bench.settings import Setting
from vecenv.bench.verdicts import judge


def run(rate, speedup=(1, 1), cpu_us=1000, load=0, yardstick=1000, workers=0):
    """Unchanged code makes 1,000 env-steps/s on a quiet machine."""
    cpu = {"env_step_us": {"median": cpu_us, "low": cpu_us}, "yardstick_us": yardstick}
    return {
        **result(10, workers, "lock-step", rate),
        "quiet_speedup": dict(zip(("low", "high"), speedup, strict=True)),
        "load_of_others": load,
        "yardstick_us": yardstick,
        "cpu_time": cpu if cpu_us else None,
    }


def spread(median, high):
    return {"env_steps_per_s": {"median": median, "low": median, "high": high}}


def stalled(count, most_lost=0):
    slow = {"env_steps": 1000, "seconds": 5, "most_lost": most_lost}
    usual = {"env_steps": 1000, "seconds": 1, "most_lost": 0}
    return run(1000) | {"rounds": [slow] * count + [usual] * (5 - count)}


QUIET, OLD = run(1000), result(10, 0, "lock-step", 1000)
HALVED = {"speedup": (2, 2), "load": 0.5}  # one thread, which had half of a CPU
CROWDED = {"speedup": (1, 8), "load": 0.5, "workers": 2}
CASES = {
    "within the tolerance": (QUIET, run(910), "ok"),
    "a wait on a quiet machine": (QUIET, run(890), "slower"),
    "lost parallelism": (run(1000, workers=2), run(550, workers=2), "slower"),
    "more work at the same rate": (QUIET, run(1000, cpu_us=2000), "ok"),
    "a neighbour now": (QUIET, run(500, **HALVED), "ok"),
    "a neighbour then": (run(500, **HALVED), QUIET, "ok"),
    "a wait beside a neighbour": (QUIET, run(250, **HALVED), "slower"),
    "a slowdown that a neighbour had hidden": (run(500, **HALVED), run(800), "slower"),
    "shared caches": (QUIET, run(400, cpu_us=1250, **HALVED), "inconclusive"),
    "a neighbour on another CPU": (QUIET, run(800, cpu_us=1250, load=0.5), "inconclusive"),
    "a light load excuses little": (QUIET, run(800, load=0.05), "slower"),
    "workers beside a neighbour": (QUIET, run(300, **CROWDED), "inconclusive"),
    "workers beside a neighbour then": (run(300, **CROWDED), QUIET, "inconclusive"),
    "more work beside a neighbour": (QUIET, run(300, cpu_us=1800, **CROWDED), "more CPU time"),
    "more work, and a neighbour then": (
        run(300, **CROWDED),
        run(700, cpu_us=1800),
        "more CPU time",
    ),
    "no CPU time to go by": (QUIET, run(300, cpu_us=None, **CROWDED), "inconclusive"),
    "a slower CPU": (QUIET, run(500, cpu_us=2000, yardstick=2000), "inconclusive"),
    "slower than a slower CPU": (QUIET, run(400, cpu_us=2500, yardstick=2000), "slower"),
    "the yardstick's noise": (QUIET, run(890, yardstick=1040), "slower"),
    "a cheap game's wake-ups": (
        run(1e5, cpu_us=5, workers=2),
        run(5e4, (1, 1.2), cpu_us=15, workers=2),
        "inconclusive",
    ),
    "a cheap game on a quiet machine": (run(1e5, workers=2), run(5e4, workers=2), "slower"),
    "and the machine's own services": (
        run(1e5, workers=2),
        run(6e4, (1, 1.06), workers=2),
        "slower",
    ),
    "a faster CPU": (run(1000, yardstick=1600), QUIET, "inconclusive"),
    "as much faster as the CPU": (run(1000, yardstick=1600), run(1600), "ok"),
    "one round as fast as ever": (QUIET, run(800) | spread(800, 990), "inconclusive"),
    "stalls in most rounds": (stalled(0), stalled(3) | spread(200, 1000), "slower"),
    "one stall": (stalled(0), stalled(1), "inconclusive"),
    "stalls that the median passes over": (stalled(0), stalled(2), "slower"),
    "stalls then and now": (stalled(2), stalled(2), "ok"),
    "stalls that a neighbour has caused": (stalled(0), stalled(2, most_lost=0.8), "ok"),
    "an old file and stalls": (OLD, stalled(2), "slower"),
    "an old file": (OLD, run(910), "ok"),
    "an old file and a slowdown": (OLD, run(890), "slower"),
    "an old file and a neighbour": (OLD, run(300, cpu_us=2000, **CROWDED), "inconclusive"),
    "more than an old file's CPUs had": (OLD, run(200, cpu_us=3500, **CROWDED), "more CPU time"),
    "a failure": (QUIET, None, "not measured"),
}


@pytest.mark.parametrize(("before", "now", "verdict"), CASES.values(), ids=CASES)
def test_the_verdict(before, now, verdict):
    row = judge(before, now, tolerance_percent=10, cpus=2)
    assert (row["verdict"], row["passed"]) == (verdict, verdict in ("ok", "inconclusive"))


@pytest.mark.parametrize(
    ("now", "passed", "conclusive", "words"),
    [
        (run(1000), True, True, ["ok\nPassed"]),
        (run(800, load=0.5), True, False, ["-20%", "+0%", "inconclusive\nInconclusive", "1 of 1"]),
        (run(500, cpu_us=2000), False, True, ["-50%", "+100%", "SLOWER\nFailed"]),
    ],
)
def test_the_outcome_is_said_plainly(now, passed, conclusive, words):
    found = saved.compare(
        {"results": [now], "machine": {}}, {"results": [QUIET]}, [Setting.of(now)], 10
    )
    assert (found["passed"], found["conclusive"]) == (passed, conclusive)
    assert [each for each in words if each not in tables._comparison(found)] == []


def used(cpu_s, busy_s, queued_s, alone=False, wall_s=1, stolen_s=0, throttled_s=0):
    own = (cpu_s, queued_s or 0) if alone else (cpu_s / 10, (queued_s or 0) / 10)
    return Usage(wall_s, cpu_s, own[0], queued_s, own[1], busy_s, busy_s, stolen_s, throttled_s)


ROUNDS = {
    "quiet": (used(1, 1, 0, alone=True), (0, 0)),
    "asleep": (used(0.1, 0.1, 0, alone=True), (0, 0)),
    "a neighbour on our CPU": (used(0.4, 1, 0.6, alone=True), (0.6, 0.6)),
    "a neighbour on another": (used(1, 2, 0, alone=True), (0, 0)),
    "more workers than CPUs": (used(2, 2, 6), (0, 0)),
    "and a neighbour too": (used(1.7, 2, 6), (0, 0.3)),
    "waits that overlap": (used(0.5, 2, 2), (0, 0.999)),
    "next to nothing left": (used(1.05, 2, 1), (0, 0.999)),
    "the hypervisor": (used(0.8, 0.8, 0, alone=True, stolen_s=0.2), (0, 0.2)),
    "our own quota": (used(0.5, 0.5, 0, throttled_s=0.5), (0, 0)),
    "a shared quota": (used(0.25, 0.5, 0, throttled_s=0.5), (0, 0.5)),
    "no /proc, and quiet": (used(1, 1, None, alone=True), (0, 0)),
    "no /proc, and busy": (used(1, 1.4, None, alone=True), (0, 0.4)),
    "a thread that has ended": (used(1, 1.4, -3), (0, 0.4)),
    "too short for ticks": (used(0.005, 0, 0.005, alone=True, wall_s=0.01), (0.5, 0.5)),
}


@pytest.mark.parametrize(("usage", "shares"), ROUNDS.values(), ids=ROUNDS)
def test_the_time_that_was_lost(usage, shares):
    assert lost_shares(usage) == pytest.approx(shares)


def test_our_own_work_is_no_load():
    assert [load_of_others(used(2, busy_s, 0), 4) for busy_s in (1.99, 3)] == [0, 0.25]


@pytest.mark.parametrize(
    ("line", "top", "count"),
    [
        ("0::/job/step", "", "throttled_usec 1500000"),
        ("3:cpu,cpuacct:/job/step", "cpu", "throttled_time 1500000000"),
    ],
)
def test_a_quota_is_found_in_a_group_that_contains_ours(tmp_path, line, top, count):
    assert neighbours.throttled_s(tmp_path) == 0
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"4:memory:/other\n{line}\n")
    for group in ("job", "other"):
        (folder := tmp_path / "sys/fs/cgroup" / top / group).mkdir(parents=True)
        (folder / "cpu.stat").write_text(f"nr_throttled 7\n{count}\n")
    assert neighbours.throttled_s(tmp_path) == pytest.approx(1.5)
    (tmp_path / "sys/fs/cgroup/cpu,cpuacct").symlink_to("cpu")
    assert neighbours.throttled_s(tmp_path) == pytest.approx(1.5)
