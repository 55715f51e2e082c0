"""Logs that keep totals by span, and reading logs as a stream."""

import json
import os
import threading
import tracemalloc
from pathlib import Path

import pytest
from command_line import invoke
from sides import Sides, play

import vecenv
from vecenv.episode_log import EpisodeLog, read_log, series
from vecenv.episode_log.curves import panels_of
from vecenv.rollout import Collector

VERSION_3 = Path(__file__).parent / "data" / "episodes_v3.jsonl"


def run(path, steps, span_steps, state=None, save_after=None):
    settings = {"workers": 0, "seed": 0, "journal": True, "stats_window": 1}
    with (
        vecenv.make("mock:battle", 4, **settings) as envs,
        EpisodeLog(envs, path, span_steps=span_steps) as log,
    ):
        envs.set_tag("$", env_ids=[1, 2])
        envs.load_state_dict(state) if state else envs.reset()
        for step in range(steps):
            batch = envs.step(envs.sample_actions())
            if step == save_after:
                state = json.loads(json.dumps(envs.state_dict()))
            log.write(batch)
    return state


def spans(path):
    return [record | {"time": 0, "run": ""} for record in read_log(path, type="span")]


def test_spans_have_the_totals_of_their_episodes(tmp_path):
    run(each := tmp_path / "each.jsonl", 130, None)
    run(path := tmp_path / "spans.jsonl", 130, 200)
    episodes, found = read_log(each, type="episode"), spans(path)
    assert not read_log(path, type="episode") and len(found) == 6
    assert sum(span["episodes"] for span in found) == len(episodes)
    assert [(span["begins"], span["steps"]) for span in found[::2]] == [
        (0, 200),
        (200, 400),
        (400, 520),
    ]
    for span in found:
        own = [e for e in episodes if span["begins"] < e["steps"] <= span["steps"]]
        own = [e for e in own if e["tag"] == span["tag"]]
        assert span["mean_return"] * len(own) == pytest.approx(sum(e["mean_return"] for e in own))
        assert span["outcomes"]["loss"] == sum(e["outcome"] == "loss" for e in own)
        assert span["figures"]["dead_allies"] == sum(e["figures"]["dead_allies"] for e in own)


@pytest.mark.parametrize("save_after", [20, 50, 70])
def test_a_run_that_goes_on_has_the_spans_of_one_left_alone(tmp_path, save_after):
    run(alone := tmp_path / "alone.jsonl", 130, 200)
    state = run(path := tmp_path / "log.jsonl", 110, 200, save_after=save_after)
    run(path, 129 - save_after, 200, state)
    assert spans(path) == spans(alone)


@pytest.mark.parametrize(("first", "then"), [(None, 200), (200, None), (200, 30), (344, 344)])
def test_a_run_may_go_on_with_other_spans(tmp_path, first, then):
    """The state is saved at step 344, before the log has seen that step."""
    state = run(path := tmp_path / "log.jsonl", 110, first, save_after=85)
    run(path, 60, then, state)
    counted = sum(span["episodes"] for span in spans(path)) + len(read_log(path, type="episode"))
    assert counted == read_log(path)[-1]["episodes"]


def test_rollouts_and_a_log_that_is_opened_late_count_from_its_start(tmp_path):
    with vecenv.make(Sides, 2, workers=0) as envs:
        envs.reset()
        play(envs, 3)
        with EpisodeLog(envs, path := tmp_path / "log.jsonl", span_steps=5) as log:
            log.write(Collector(envs, envs.sample_actions).collect(10))
        with pytest.raises(vecenv.ConfigError, match="span_steps"):
            EpisodeLog(envs, path, span_steps=0)
    assert [(s["begins"], s["steps"], s["episodes"]) for s in spans(path)] == [(6, 26, 20)]


def test_the_run_command_logs_spans(tmp_path):
    line = ["run", "mpe:simple", "--steps", "100", "--workers", "0", "--log-span", "400"]
    assert "without --log" in invoke(line).output
    assert invoke([*line, "--log", str(path := tmp_path / "log.jsonl")]).exit_code == 0
    assert [span["episodes"] for span in spans(path)] == [16, 16]


def test_version_3_loads():
    assert [r["type"] for r in read_log(VERSION_3)] == ["run", *["span"] * 4, "summary"]
    curves = panels_of([str(VERSION_3)], ["return.prey"], ["tag"])[0].curves
    assert [(c.label, [*c.steps], [*c.mean]) for c in curves] == [
        (tag, [3, 9], [-0.5, -3.5]) for tag in ("no tag", "easy")
    ]


@pytest.mark.parametrize(
    "damage", [{"episodes": -1}, {"by_group": {"prey": {}}}, {"outcomes": {"win": "1"}}], ids=str
)
def test_a_damaged_span_names_its_line(tmp_path, damage):
    first, span, *_ = VERSION_3.read_text().splitlines(True)
    (path := tmp_path / "log.jsonl").write_text(first + json.dumps(json.loads(span) | damage))
    with pytest.raises(vecenv.ConfigError, match=f"line 2: {next(iter(damage))} must be"):
        read_log(path)


def test_a_plot_s_memory_does_not_grow_with_the_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr(series, "_FINEST", 16)
    peaks = []
    for count in (1000, 5000):
        opening = {"version": 1, "type": "episode", "run": "a", "env": 0, "length": 1}
        lines = [opening | {"steps": at, "returns": [at]} for at in range(count)]
        (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
        tracemalloc.start()
        (curve,) = panels_of([str(path)], points=2)[0].curves
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert [*curve.mean] == pytest.approx([count / 4, count * 3 / 4], abs=count / 30)
    assert peaks[1] < peaks[0] + 40_000


def test_a_log_can_come_through_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[VERSION_3.read_bytes()])
    writer.start()
    assert read_log(pipe) == read_log(VERSION_3)
    writer.join()
