import csv
import json

import pytest
from command_line import invoke


@pytest.fixture
def table(tmp_path):
    """Takes each run's settings and records, and gives the table's rows, or its text."""

    def write(runs, *arguments, name="table.csv"):
        with (path := tmp_path / "log.jsonl").open("w") as file:
            for run, (settings, records) in enumerate(runs):
                header = {"type": "run", "game": "a", "num_envs": 1, "agents": []}
                for record in (header | {"settings": settings}, *records):
                    print(json.dumps({"version": 1, "run": str(run), **record}), file=file)
        result = invoke(["plot", str(path), "-o", str(out := tmp_path / name), *arguments])
        assert result.exit_code == 0, result.output
        with out.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file)) if name.endswith(".csv") else file.read()

    return write


def evaluations(*values):
    return [
        {"type": "record", "steps": at, "name": "eval", "values": {"mean_return": value, "loss": 1}}
        for at, value in enumerate(values, 1000)
    ]


def episode(steps, value, tag=None):
    return {
        "type": "episode",
        "steps": steps,
        "env": 0,
        "length": 1,
        "returns": [value],
        "tag": tag,
    }


def test_final_and_best_evaluations_over_seeds(table):
    finals = [0, 1, 2, 3, 4, 5, 6, 99]
    runs = [({}, evaluations(-5, 2 * final + 10, final)) for final in finals]
    (row,) = table(runs, "--points", "1")
    assert [row[key] for key in ("figure", "runs", "steps")] == ["eval.mean_return", "8", "1002"]
    results = {"final_mean": 15, "final_iqm": 3.5, "best_mean": 40, "best_iqm": 17}
    for name, value in results.items():
        assert float(row[f"{name}_low"]) < float(row[name]) == value < float(row[f"{name}_high"])
    assert table(runs[::-1]) == [row]


def test_the_interval_is_that_of_the_bootstrap(table):
    (row,) = table([({}, evaluations(seed % 2)) for seed in range(100)])
    ends = float(row["final_mean_low"]), float(row["final_mean_high"])
    assert ends == pytest.approx((0.402, 0.598), abs=0.01)  # 1.96 standard errors of 0.05


def test_without_evaluations_it_takes_the_spans_of_training(table):
    played = [episode(at, value) for at, value in enumerate([0, 2, 8, 10, 5, 7])]
    (row,) = table([({}, played)], "--points", "3", "-y", "return")
    assert (float(row["final_mean"]), float(row["best_iqm"])) == (6, 9)
    assert row["final_mean_low"] == ""


def test_a_run_that_ends_in_nan_has_no_final_value(table, caplog):
    (row,) = table([({}, evaluations(1, 9, None))] + [({}, evaluations(1, 2, 3))] * 3)
    assert (row["final_mean"], row["final_iqm"], row["best_mean"]) == ("", "", "4.5")
    assert "is no number" in caplog.text


def test_a_run_that_stopped_early_is_mentioned(table, caplog):
    (row, _) = table([({}, [episode(steps, 1)]) for steps in (20, 2000)])
    assert row["steps"] == "20" and caplog.text.count("stops at step 20 ") == 1


def test_a_short_last_span_is_not_the_result_by_itself(table):
    empty = {key: {} for key in ("by_group", "outcomes", "figures", "reported")}
    played = [(at, at + 100, 9, 1) for at in range(0, 500, 100)] + [(500, 502, 1, 11)]
    keys = ("begins", "steps", "episodes", "mean_return")
    spans = [
        {"version": 3, "type": "span", **empty, **dict(zip(keys, each, strict=True))}
        for each in played
    ]
    (row,) = table([({}, spans)], "-y", "return")
    assert (row["steps"], float(row["final_mean"])) == ("502", 2)


def test_settings_get_a_column_and_no_row_is_left_out(table):
    rows = table([({"lr": n - 2}, evaluations(n)) for n in range(30)], "--by", "lr")
    assert [(row["lr"], float(row["final_mean"])) for row in rows] == [
        (str(n - 2), n) for n in range(30)
    ]


def test_tags_stay_text_in_a_spreadsheet(table):
    risky = ["=1+1", "+a", "-a", "@a", " =a", "\ta", "007", "1e5", "3-4", "1/2", "5%", "TRUE"]
    risky += ["Mar-1", "SEPT2", "10 am", "€5", "#N/A"]
    plain = ["5m_vs_6m", 'a,"b"\n=c', "pâté", "e", "3m", "may", "no tag"]
    runs = [({}, [episode(1, 1, tag) for tag in [*risky, *plain, None]])]
    shown = {row["tag"] for row in table(runs, "--by", "tag", "-y", "return")}
    assert shown == {"", *plain, *[f"'{tag}" for tag in risky]}


def test_tags_stay_text_in_markdown(table):
    runs = [({}, [episode(1, n, "a|b\n<i>*c* _d_ e_f [g](h)\ud800")]) for n in (1, 3)]
    text = table(runs, "--by", "tag", "-y", "return", name="table.md")
    assert text.splitlines()[::2] == [
        "| game | tag | figure | runs | steps | final mean | final IQM | best mean | best IQM |",
        r"| a | a\|b &lt;i>\*c\* \_d\_ e_f \[g\](h)? | return | 2 | 1 |" + " 2 [1, 3] |" * 4,
    ]
