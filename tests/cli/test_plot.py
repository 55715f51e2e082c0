import json
import sys
from pathlib import Path

import pytest
from command_line import invoke

from vecenv.episode_log.curves import MOST_CURVES, panels_of

DATA = Path(__file__).parents[1] / "data"
VERSION_1, VERSION_2 = (str(DATA / f"episodes_v{n}.jsonl") for n in (1, 2))


def episode(steps, value, **more):
    fields = {"env": 0, "length": 1, "returns": [value, 0], "mean_return": value}
    return {"type": "episode", "steps": steps, **fields, **more}


@pytest.fixture
def log(tmp_path):
    """Adds a run to the log, and gives the logs to draw."""
    path = tmp_path / "log.jsonl"

    def add(*records, game="a", **settings):
        header = {"type": "run", "game": game, "num_envs": 1, "agents": [], "settings": settings}
        with path.open("a") as file:
            run = f"run{file.tell()}"
            for record in (header, *records):
                print(json.dumps({"version": 1, "run": run, **record}), file=file)
        return [str(path)]

    return add


def plot(*arguments):
    return invoke(["plot", *arguments])


def test_runs_weigh_the_same_however_many_episodes_they_have(log):
    log(*[episode(10, 1)] * 9, episode(100, 4))
    (panel,) = panels_of(log(episode(10, 3), episode(100, 4)))
    (curve,) = panel.curves
    assert (curve.runs, list(curve.steps), list(curve.mean)) == (2, [10, 100], [2, 4])
    assert list(curve.high - curve.mean) == pytest.approx([2**0.5, 0])


def test_a_run_is_bridged_between_its_points_and_ends_with_its_last(log):
    log(episode(0, 0), episode(25, 4))
    logs = log(*(episode(steps, 10) for steps in (0, 15, 25, 40)))
    (curve,) = panels_of(logs, points=4)[0].curves
    assert list(curve.mean) == [5, 6, 7, 10] and list(curve.has_all) == [True, True, True, False]


def test_unknown_outcomes_are_no_losses_and_nan_is_no_return(log):
    outcomes = ["win", "win", "draw", "loss", None]
    logs = log(*(episode(5, 1, outcome=each) for each in outcomes), episode(5, None))
    means = {panel.figure: list(panel.curves[0].mean) for panel in panels_of(logs)}
    assert means == {"return": [1], "win_rate": [0.5]}


def test_games_tags_and_settings_part_the_curves(log, caplog):
    log(episode(1, 1, tag="x"), episode(1, 3), lr=1, seed=0)
    log(episode(1, 1, tag="x"), lr=1, seed=1)
    log(episode(1, 5, tag="x"), lr=2, seed=2)
    logs = log(episode(1, 7), game="b")

    def drawn(*by):
        panels = panels_of(logs * 2, by=by)
        return [(p.game, c.label, c.runs, c.mean[0]) for p in panels for c in p.curves]

    assert drawn("lr") == [("a", "lr=1", 2, 1.5), ("a", "lr=2", 1, 5), ("b", "lr=None", 1, 7)]
    assert not caplog.text
    assert drawn("tag")[:2] == [("a", "no tag", 1, 3), ("a", "x", 3, pytest.approx(7 / 3))]
    assert "differ in lr; --by lr" in caplog.text


def test_of_too_many_tags_the_commonest_are_drawn(log, caplog):
    logs = log(*(episode(n, n, tag=f"t{min(n, 30)}") for n in range(40)))
    labels = [curve.label for curve in panels_of(logs, by=["tag"])[0].curves]
    assert len(labels) == MOST_CURVES and "t30" in labels and "of 31 curves" in caplog.text


def test_a_log_without_step_counts_goes_by_the_episodes_lengths():
    curve = panels_of([VERSION_1])[0].curves[0]
    assert list(curve.steps) == [27, 52] and list(curve.mean.round(2)) == [1.64, 1.97]


def test_settings_that_were_no_mapping_are_passed_over(tmp_path):
    text = Path(VERSION_1).read_text().replace('{"lr": 0.001}', '"Namespace(lr=0.001)"')
    (path := tmp_path / "log.jsonl").write_text(text)
    assert [panel.figure for panel in panels_of([str(path)])] == ["return", "win_rate"]


def test_records_of_ones_own_are_drawn():
    curve = panels_of([VERSION_2], ["train.loss"])[0].curves[0]
    assert (list(curve.steps), list(curve.mean)) == ([6, 12], [1, 0.5])


@pytest.mark.slow
def test_the_command_draws(log, tmp_path):
    pytest.importorskip("matplotlib")
    logs, out = log(episode(1, 1, tag=r"_$\odd$")), tmp_path / "new" / "curves.svg"
    result = plot(*logs, VERSION_1, VERSION_2, "--by", "tag", "-o", str(out))
    assert result.exit_code == 0, result.output
    picture = out.read_text()
    assert all(words in picture for words in ("mock:battle", "win_rate", r"_$\odd$ (1 run)"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([VERSION_2, "-y", "loss"], "train.loss"),
        ([VERSION_2, "--by", "colour"], "tag, run, log, lr"),
        ([VERSION_2, "-o", "log.jsonl"], "end its name with .png"),
        (["missing.jsonl"], "cannot read the log"),
        ([__file__], "line 1"),
        (["log.jsonl"], "no finished episode"),
    ],
)
def test_mistakes_are_explained(log, tmp_path, monkeypatch, arguments, words):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    log()
    result = plot(*arguments)
    assert result.exit_code == 2 and words in result.output
    assert [path.name for path in tmp_path.iterdir()] == ["log.jsonl"]


def test_without_matplotlib_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.backend_bases", None)
    result = plot(VERSION_1)
    assert result.exit_code == 2 and "-m pip install matplotlib" in result.output


def test_the_band_can_be_the_interval_of_the_mean(log):
    logs = [log(episode(1, seed % 2)) for seed in range(100)][-1]
    (curve,) = panels_of(logs, band="interval")[0].curves
    assert [*curve.low, *curve.high] == pytest.approx([0.402, 0.598], abs=0.01)
