import json
import sys

import pytest
from bench_calls import INLINE, JOB, TRIO, VERSION_1, VERSION_2, VERSION_3, as_json, bench, result

import vecenv
from vecenv.bench import saved, tables
from vecenv.bench.settings import Job, Setting, plan
from vecenv.bench.shares import PARTS, Reading, time_shares
from vecenv.bench.sweep import Sweep
from vecenv.compiled import DESCRIPTION

pytestmark = pytest.mark.slow


def edited(tmp_path, edit):
    report = json.loads(VERSION_1.read_text())
    edit(report)
    (path := tmp_path / "saved.json").write_text(json.dumps(report))
    return path


def test_the_line_names_the_reset_mode_that_a_game_needs():
    (advice,) = as_json("python:vector_envs.cart_poles", *INLINE)["recommended"]
    with eval(advice["make"]) as envs:
        assert envs.autoreset == "next_step"


def test_a_sweep_reports_every_figure_and_ends_with_a_line_that_runs(tmp_path):
    files = ["--save", tmp_path / "out.json", "--plot", tmp_path / "out.png"]
    done = bench(TRIO, "--set", "ends=true", "--envs", "1,2", "--workers", "0,2", *files)
    assert done.exit_code == 0, done.output
    report = json.loads((tmp_path / "out.json").read_text())
    assert list(map(Setting.of, report["results"])) == [
        (1, 0, "lock-step", 0),
        (2, 0, "lock-step", 0),
        (2, 2, "lock-step", 0),
        (2, 2, "first-ready", 0),
    ]
    for each in report["results"]:
        rates = each["env_steps_per_s"]
        assert 0 < rates["low"] <= rates["median"] <= rates["high"]
        assert each["agent_steps_per_s"]["median"] == pytest.approx(3 * rates["median"])
        assert 0 < each["latency_ms"]["median"] <= each["latency_ms"]["p99"]
        assert min(each["start_s"], each["memory_mb"], each["episodes"]) > 0
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")
    assert "Where the time goes" in done.stdout
    line, best = done.stdout.splitlines()[-1], report["recommended"][-1]
    assert line == best["make"]
    with eval(line, {"vecenv": vecenv}) as envs:
        assert envs.num_envs == best["envs"]
        assert envs.step(envs.sample_actions(envs.reset())).done.all()


def test_only_acting_agents_count_and_an_endless_game_spends_nothing_on_resets():
    (only,) = as_json(TRIO, "--set", "acting=[true,false,false]", *INLINE)["results"]
    assert only["agent_steps_per_s"] == pytest.approx(only["env_steps_per_s"])
    shares = only["time_shares"]["caller"]
    assert shares["reset"] == 0 < shares["game"]
    assert "no episode ended" in bench(TRIO, *INLINE).stdout


def test_a_batched_game_in_a_worker_is_timed():
    sizes = ["--envs", 3, "--workers", 1, "--mode", "first-ready"]
    (only,) = as_json("python:bench_games.Trios", *sizes)["results"]
    caller, workers = only["time_shares"]["caller"], only["time_shares"]["workers"]
    assert caller["game"] == workers["actions"] == 0
    assert min(workers["game"], workers["reset"], caller["actions"]) > 0
    assert sum(workers.values()) == pytest.approx(1)


def test_shares_count_each_process_and_each_stopwatch_once():
    first, second = Reading(1, 1, 10, 6, 2, 1, 2), Reading(1, 2, 10, 6, 3, 0, 2)
    batched = Reading(2, 1, 10, 4, 3, 1, 3)
    shares = time_shares([first, second, batched, batched])
    assert [20 * shares[part] for part in PARTS] == pytest.approx([8, 2, 3, 0, 7])
    caller = time_shares([Reading(1, 1, 10, 3)], actions_s=1)
    assert [10 * caller[part] for part in PARTS] == pytest.approx([0, 0, 2, 1, 7])


def test_json_stays_pure_whatever_the_game_prints(capfd):
    assert as_json(TRIO, "--set", "loud=true", *INLINE)["game_kwargs"] == {"loud": True}
    printed = capfd.readouterr()
    assert not printed.out
    assert "from native code" in printed.err


def test_a_setting_that_fails_is_listed_unless_it_is_the_first():
    report = as_json(TRIO, "--set", "most=2", "--envs", "2,3", "--workers", 0)
    assert [each["envs"] for each in report["results"]] == [2]
    assert "out of licences" in report["skipped"][0]["reason"]
    done = bench(TRIO, "--set", "most=1", *INLINE)
    assert done.exit_code and "out of licences" in done.stderr


def test_ctrl_c_shows_what_was_measured_and_keeps_the_saved_file(tmp_path):
    (path := tmp_path / "out.json").write_text("old")
    arguments = ["--set", "stop_at=2", "--envs", "2,3", "--workers", 0, "--save", path]
    assert [each["envs"] for each in as_json(TRIO, *arguments, exit_code=130)["results"]] == [2]
    assert path.read_text() == "old"


@pytest.mark.parametrize("cpus", [1, 2, 6, 128])
def test_the_default_sweep_is_small_and_valid(cpus):
    settings = plan([], [], [], [], cpus)
    assert len(settings) <= 15
    assert {0, cpus} <= {each.workers for each in settings}
    assert {each.mode for each in settings} == {"lock-step", "first-ready"}
    assert all(each.workers <= each.envs for each in settings + plan([], [999], [], [], cpus))


def test_settings_beyond_the_budget_or_the_memory_are_skipped():
    for budget_s, envs, reason in ((1e-9, 2, "too long"), (1e9, 10**9, "memory")):
        job = Job("mock:battle", {}, None, 0.01, 1, budget_s)
        run = Sweep(job, plan([1, envs], [0], [], [], 2), lambda share, doing: None)
        run.run()
        assert [each["envs"] for each in run.results] == [1]
        assert reason in run.skipped[0]["reason"]


def leaves(value, path=()):
    if not isinstance(value, (dict, list)):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {at: leaf for key, item in items for at, leaf in leaves(item, (*path, key)).items()}


def test_version_1_is_migrated_whole(tmp_path):
    judged = {"settings": [{"envs": 2, "workers": 0, "mode": "lock-step", "passed": True}]}
    path = edited(tmp_path, lambda report: report.update(comparison=judged))
    old, new = leaves(json.loads(path.read_text())), leaves(saved.read(path, JOB))
    assert (old.pop(("version",)), new.pop(("version",))) == (1, saved.VERSION)
    assert old.items() <= new.items()
    added = [(at[-1], new[at]) for at in new.keys() - old.keys()]
    assert sorted(added) == [("policy", None), *[("standby", 0)] * 5]


@pytest.mark.parametrize(
    ("path", "rates"),
    [(VERSION_1, [0.0625, 0.03125]), (VERSION_2, [0.0625, 0.25]), (VERSION_3, [0.0625, 0.25])],
)
def test_every_version_is_compared_and_its_keys_are_still_written(path, rates, forked_workers):
    old, new = json.loads(path.read_text()), as_json("mock:battle", "--compare", path)
    assert [row["saved"] for row in new["comparison"]["settings"]] == rates
    assert new["comparison"]["passed"] and not new["comparison"]["same_machine"]
    assert old.keys() <= new.keys()
    for key in ("results", "recommended"):
        assert old[key][0].keys() <= new[key][0].keys()


def test_the_policy_plays_in_every_pass_and_is_part_of_what_is_compared(tmp_path):
    game, path = "python:bench_games.Picky", tmp_path / "out.json"
    report = as_json(
        game, *INLINE, "--mode", "first-ready", "--policy", "bench_games:ones", "--save", path
    )
    assert report["policy"] == "bench_games.ones" and not report["skipped"]
    again = [game, "--compare", path, "--tolerance", 99.999]
    assert "played by bench_games.ones" in bench(*again, "--policy", "bench_games.ones").stdout
    for other in (again, ["mock:battle", "--compare", VERSION_1, "--policy", "bench_games.ones"]):
        done = bench(*other)
        assert done.exit_code == 2 and "measured with policy=" in done.stderr


def test_a_policy_that_raises_is_named():
    done = bench(TRIO, *INLINE, "--policy", "bench_games.broken")
    assert done.exit_code == 1 and "the policy raised KeyError" in done.stderr


@pytest.mark.parametrize("path", [VERSION_1, VERSION_2, VERSION_3])
def test_a_narrow_terminal_gets_every_column_in_two_tables(path):
    report = saved.read(path, JOB)
    wide, narrow = tables.as_text(report), tables.as_text(report, 80)
    assert (wide.count("mode "), narrow.count("mode ")) == (1, 2)
    assert set(wide.split()) == set(narrow.split())


def test_a_slower_result_exits_with_1(tmp_path):
    path = edited(tmp_path, lambda r: r["results"][0]["env_steps_per_s"].update(median=1e12))
    done = bench("mock:battle", "--compare", path, "--workers", 0)
    assert done.exit_code == 1
    assert "SLOWER" in done.stdout and "first-ready" not in done.stdout


@pytest.mark.parametrize(("now", "passed"), [(91, True), (89, False), (None, False)])
def test_the_tolerance_decides_and_an_unmeasured_setting_fails(now, passed):
    old = {"results": [result(2, 0, "lock-step", 100)]}
    new = {"results": [result(2, 0, "lock-step", now)] if now else [], "machine": {}}
    assert saved.compare(new, old, [Setting(2, 0, "lock-step")], 10)["passed"] is passed


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_a_windows_shell_loads(tmp_path, encoding):
    (path := tmp_path / "saved.json").write_text(VERSION_1.read_text(), encoding, newline="\r\n")
    assert saved.read(path, JOB) == saved.read(VERSION_1, JOB)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda r: r.pop("format"), "not a result of vecenv bench"),
        (lambda r: r.update(version=4), "has version 4"),
        (lambda r: r.update(version=2), "missing required field `standby`"),
        (lambda r: r.update(results=7, skipped=None, comparison=[]), "damaged: at results, "),
        (lambda r: r.update(version=True), "damaged: at version, "),
        (lambda r: r.update(game="mock:football"), "game='mock:football'"),
        (lambda r: r.update(game_kwargs={"map": "8m"}), "--set"),
        (lambda r: r.update(results=[]), "damaged: at results, "),
        (lambda r: r["results"].append(3), "damaged: at results[2], "),
        (lambda r: r["results"].append(r["results"][0]), "repeats"),
        (lambda r: r["results"][1].update(envs="2"), "at results[1].envs, "),
        (lambda r: r["results"][0].update(workers=3), "more workers than envs"),
        (lambda r: r["results"][0].update(mode="async"), "its mode is 'async'"),
        (lambda r: r["results"][0].update(mode="overlap"), "has no device"),
        (lambda r: r["results"][0].update(quiet_speedup={"low": 2, "high": 1}), "above its high"),
        (lambda r: r["results"][0].update(cpu_time={"env_step_us": 3}), ".cpu_time.env_step_us, "),
        (lambda r: r["results"][0].update(yardstick_us=0), ".yardstick_us, "),
        (lambda r: r.update(device="cpu"), "device='cpu'"),
        (lambda r: r["results"][0].update(env_steps_per_s={"median": float("nan")}), ".median, "),
    ],
)
def test_a_bad_saved_file_is_refused_before_measuring(tmp_path, edit, words):
    done = bench("mock:battle", "--compare", edited(tmp_path, edit))
    assert done.exit_code == 2
    assert words in done.stderr and "Measuring" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--envs", "0"], "not in the range"),
        (["--envs", "2,x"], "'x'"),
        (["--envs", "2", "--workers", "3"], "a worker needs an env"),
        (["--standby", "-1"], "not in the range"),
        (["--policy", "bench_games.SPEC"], "not callable"),
        (["--mode", "overlap"], "add --device"),
        (["--rollout-steps", "8"], "add --device"),
        (["--tolerance", "100"], "below 100"),
        (["--save", "no/such/folder.json"], "folder is missing"),
        (["--plot", "chart.txt"], ".png"),
        (["--compare", "missing.json"], "cannot read"),
        (["--compare", __file__], "is not JSON"),
        (["--compare", VERSION_1, "--envs", "5"], "none of these settings"),
    ],
)
def test_bad_arguments_are_refused_before_measuring(arguments, words):
    done = bench("mock:battle", *arguments)
    assert done.exit_code == 2
    assert words in done.stderr and "Measuring" not in done.stderr


def test_a_plot_without_matplotlib_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    done = bench("mock:battle", "--plot", tmp_path / "chart.png")
    assert done.exit_code == 2
    assert "-m pip install matplotlib" in done.stderr and "Measuring" not in done.stderr


def test_a_device_without_torch_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    done = bench("mock:battle", "--device", "cpu")
    assert done.exit_code == 2
    assert "-m pip install torch" in done.stderr and "Measuring" not in done.stderr


def test_it_says_whether_the_core_is_compiled():
    report = as_json("mock:battle", "--compare", VERSION_1, "--workers", 0)
    assert report["core"] == DESCRIPTION
    assert f"({DESCRIPTION})" in tables.as_text(report).partition("\n")[0]
